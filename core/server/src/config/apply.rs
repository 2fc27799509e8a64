//! Tries a compiled configuration on the engine, and puts it in force. This is the part of a reconfig
//! that runs on the transaction core.

use std::sync::Arc;

use capstan_api::v1;
use capstan_engine::{Change, Engine, Reconfig, Refresh, Refreshed, policy::PolicySet};
use capstan_model::{JobRef, Name};
use capstan_sandbox::Monitor;

use super::{ConfigAction, PolicyMonitors, Setup, changes};
use crate::{
    error::{Findings, Result},
    sync::drop_in_background,
    txn::Transaction,
};

impl From<Findings> for v1::ReconfigureReply {
    fn from(Findings { errors, warnings }: Findings) -> Self {
        Self { errors, warnings, ..Self::default() }
    }
}

/// A dry run lists at most this many decisions of each kind, and only counts the rest.
const MAX_DECISIONS_OF_A_KIND: u64 = 1000;

fn decision(job: JobRef, change: Change) -> v1::Decision {
    let listed =
        |jobs: Vec<JobRef>| jobs.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let (change, text) = match change {
        Change::Starts(hosts) => ("start", format!("would start on {}", hosts.join(" "))),
        Change::Preempts(jobs) => {
            ("preempt", format!("would start once these had left: {}", listed(jobs)))
        }
        Change::Suspended(by) => {
            ("suspend", format!("would be displaced by job {by}, and suspended"))
        }
        Change::Requeued(by) => {
            ("requeue", format!("would be displaced by job {by}, and requeued"))
        }
        Change::Cancelled(by) => ("cancel", format!("would be displaced by job {by}, and ended")),
        Change::Resumes => ("resume", "would resume".into()),
        Change::Stranded(why) => ("strand", format!("could no longer start: {why}")),
        Change::Moves(old, new) => ("move", format!("would move from place {old} to {new}")),
    };
    v1::Decision { job: job.to_string(), change: change.into(), text }
}

/// Warns of the queues and hosts that a configuration has removed while they have jobs.
fn removal_warnings(engine: &Engine) -> Vec<String> {
    let mut warnings = Vec::new();
    for queue in engine.queues() {
        if queue.config.is_none() {
            warnings.push(format!("queue `{}` is gone but has jobs: those that run will finish, and the rest wait until it is back or `cswitch` moves them", queue.name));
        }
    }
    for host in engine.retired_hosts() {
        warnings.push(format!("host `{host}` is gone but has running jobs, which will finish"));
    }
    warnings
}

/// Says why each policy that is new in `tried` failed on the pending jobs. Shadows may fail freely.
fn trial_faults(in_force: &[Arc<Monitor>], tried: &[Arc<Monitor>]) -> Vec<String> {
    let mut faults = Vec::new();
    for monitor in tried {
        if monitor.is_shadow() || in_force.iter().any(|old| Arc::ptr_eq(old, monitor)) {
            continue;
        }
        let health = monitor.health();
        if !health.is_broken
            && let Some((_, why)) = health.last_fault
        {
            let hint = match health.fault_file {
                Some(path) => format!("; `capstan policy replay {}` shows it", path.display()),
                None => String::new(),
            };
            faults.push(format!(
                "{monitor} failed when it was tried on the waiting jobs: {why}{hint}"
            ));
        }
    }
    faults
}

/// Adds to a dry run's reply what the `next` engine would decide differently.
fn add_preview(txn: &mut Transaction, next: Engine, reply: &mut v1::ReconfigureReply) {
    let now = txn.now();
    for (job, change) in txn.engine_mut().preview(next, now) {
        let decision = decision(job, change);
        let count = reply.decision_counts.entry(decision.change.clone()).or_default();
        *count += 1;
        if *count <= MAX_DECISIONS_OF_A_KIND {
            reply.decisions.push(decision);
        }
    }
}

/// Who applies a configuration, and by what action.
pub(super) struct Applier {
    pub(super) user: Name,
    pub(super) action: ConfigAction,
}

/// Tries a configuration on a second engine, and says what that would do. All other work stops
/// meanwhile, for a time that grows with the number of jobs.
pub(super) fn dry_run(
    txn: &mut Transaction,
    live_monitors: &PolicyMonitors,
    setup: Setup,
    policies: Vec<PolicySet>,
) -> Result<v1::ReconfigureReply> {
    let Setup { config, monitors, findings, .. } = setup;
    let mut reply = v1::ReconfigureReply::from(findings);
    let now = txn.now();
    txn.engine_mut().advance(now);
    reply.serial = txn.read_store(|store| store.config_serial())?;
    let next = txn.engine().reconfigured(config, policies, now);
    add_warnings(&next, &mut reply);
    add_preview(txn, next, &mut reply);
    Ok(with_policy_results(reply, live_monitors, &monitors))
}

/// Puts a configuration in force, unless a new policy has failed on the present jobs. If many jobs then
/// have to be scored again, this also returns that work.
pub(super) fn apply(
    txn: &mut Transaction,
    live_monitors: &PolicyMonitors,
    setup: Setup,
    (mut reconfig, mut scores): (Reconfig, Refreshed),
    Applier { user, action }: Applier,
) -> Result<(v1::ReconfigureReply, Option<Refresh>)> {
    let Setup { files, config, monitors, findings, .. } = setup;
    let now = txn.now();
    txn.engine_mut().advance(now);
    // A `sacctmgr` edit or a new engine has come in between, so the scores are of no use.
    if !txn.engine().awaits(&scores) {
        let (begun_again, refresh) =
            txn.engine_mut().begin_reconfig(config, reconfig.policies(), now);
        (reconfig, scores) = (begun_again, refresh.finish());
    }
    let mut reply = with_policy_results(findings.into(), live_monitors, &monitors);
    if !reply.errors.is_empty() {
        txn.engine_mut().abandon_refresh(now);
        drop_in_background((reconfig, scores));
        return Ok((reply, None));
    }

    let provenance = changes::provenance(user, action, &monitors, now);
    reply.serial = txn.write_store(|store| store.put_config(&files, &provenance))?;
    drop_in_background(txn.engine_mut().finish_reconfig(reconfig, scores, now));
    txn.disconnect_removed_hosts();
    live_monitors.replace(monitors);
    add_warnings(txn.engine(), &mut reply);
    Ok((reply, txn.engine_mut().begin_refresh(now)))
}

fn add_warnings(resulting: &Engine, reply: &mut v1::ReconfigureReply) {
    reply.warnings.extend(removal_warnings(resulting));
    reply.warnings.extend(resulting.missing_names());
}

/// Adds the changes of policies to a reply. If a new policy has failed, the reply is only a refusal.
fn with_policy_results(
    mut reply: v1::ReconfigureReply,
    live_monitors: &PolicyMonitors,
    tried: &[Arc<Monitor>],
) -> v1::ReconfigureReply {
    let old_monitors = live_monitors.in_force();
    reply.errors.extend(trial_faults(&old_monitors, tried));
    if !reply.errors.is_empty() {
        return Findings { errors: reply.errors, warnings: reply.warnings }.into();
    }
    let before = changes::applied_policies(&old_monitors);
    let after = changes::applied_policies(tried);
    reply.changes =
        changes::policy_changes(&before, &after).iter().map(ToString::to_string).collect();
    reply
}
