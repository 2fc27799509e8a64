//! Changing the configuration, as a transaction: any failure leaves everything as it was.

use std::sync::Arc;

use capstan_api::v1;
use capstan_engine::{Change, Engine, Refreshed, Swap, policy::Policies};
use capstan_model::{JobRef, Name};
use capstan_sandbox::Monitor;
use tonic::Status;

use crate::{
    Findings,
    controller::{Controller, discard},
    history,
    listener::Bound,
    service::Service,
    setup::Setup,
};

impl From<Findings> for v1::ReconfigureReply {
    fn from(Findings { errors, warnings }: Findings) -> Self {
        Self { errors, warnings, ..Self::default() }
    }
}

const DECISIONS_OF_EACH: u64 = 1000;

fn decision((job, change): (JobRef, Change)) -> v1::Decision {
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

/// What the new configuration has removed from under jobs.
fn strays(engine: &Engine) -> impl Iterator<Item = String> {
    let queues = engine.queues().into_iter().filter(|queue| queue.config.is_none()).map(|queue| {
        format!("queue `{}` is gone but has jobs: those that run will finish, and the rest wait until it is back or `cswitch` moves them", queue.name)
    });
    queues.chain(
        engine
            .retired_hosts()
            .map(|host| format!("host `{host}` is gone but has running jobs, which will finish")),
    )
}

/// Who applies a configuration, and how; `None` for a dry run.
type Applier = Option<(Name, String)>;

/// What takes the engine to a new configuration.
enum Step {
    /// Another engine is made, which stops all other work for as long as there are jobs.
    Rebuild(Vec<Policies>),
    /// Only policies change, and the jobs have been scored under them meanwhile.
    Swap(Swap, Refreshed),
}

impl Controller {
    /// Why the policies among these that are new have failed, if any has.
    fn trial_faults(&self, monitors: &[Arc<Monitor>]) -> Vec<String> {
        let is_new = |new: &&Arc<Monitor>| {
            !new.is_shadow() && !self.monitors.iter().any(|old| Arc::ptr_eq(old, new))
        };
        let fault = |new: &Arc<Monitor>| {
            let health = new.health();
            let (_, why) = health.last_fault.filter(|_| !health.is_broken)?;
            let saved = health
                .fault_file
                .map(|path| format!("; `capstan policy replay {}` shows it", path.display()));
            Some(format!(
                "{new} failed when it was tried on the waiting jobs: {why}{}",
                saved.unwrap_or_default()
            ))
        };
        monitors.iter().filter(is_new).filter_map(fault).collect()
    }

    /// Tries a configuration on the jobs in hand, and puts it in force if no new policy fails.
    fn apply(
        &mut self,
        setup: Setup,
        step: Step,
        applier: Applier,
    ) -> Result<v1::ReconfigureReply, Status> {
        let Setup { files, config, monitors, findings, .. } = setup;
        let (mut reply, now) = (v1::ReconfigureReply::from(findings), self.now);
        self.engine.advance(now);
        reply.serial = self.store(|store| store.config_serial())?;
        let (swap, policies) = match step {
            Step::Swap(swap, scores) if self.engine.awaits(&scores) => (Some((swap, scores)), None),
            // The engine that began it has been replaced.
            Step::Swap(swap, _) => (None, Some(swap.policies())),
            Step::Rebuild(policies) => (None, Some(policies)),
        };
        let mut next = policies.map(|policies| self.engine.reconfigured(config, policies, now));
        let judged = next.as_ref().unwrap_or(&self.engine);
        reply.warnings.extend(strays(judged).chain(judged.missing_names()));
        if let Some(next) = next.take_if(|_| applier.is_none()) {
            for decision in self.engine.preview(next, now).into_iter().map(decision) {
                let count = reply.decision_counts.entry(decision.change.clone()).or_default();
                *count += 1;
                reply.decisions.extend((*count <= DECISIONS_OF_EACH).then_some(decision));
            }
        }
        reply.errors.extend(self.trial_faults(&monitors));
        if !reply.errors.is_empty() {
            swap.iter().for_each(|_| self.engine.abandon_refresh(now));
            discard((swap, next));
            return Ok(Findings { errors: reply.errors, warnings: reply.warnings }.into());
        }
        reply.changes =
            history::swaps(&history::applied(&self.monitors), &history::applied(&monitors));
        if let Some((user, action)) = applier {
            let provenance = history::provenance(user, action, &monitors, now);
            reply.serial = self.store(|store| store.put_config(&files, &provenance))?;
            swap.into_iter()
                .for_each(|(swap, scores)| discard(self.engine.finish_swap(swap, scores, now)));
            next.into_iter().for_each(|next| self.adopt(next));
            self.monitors = monitors;
        }
        Ok(reply)
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))
}

impl Service {
    /// Applies cb.yaml, or an earlier configuration. It is read and compiled here, while the engine goes on with its work.
    pub(crate) async fn apply(
        self,
        user: Name,
        request: v1::ReconfigureRequest,
    ) -> Result<v1::ReconfigureReply, Status> {
        // Holding the listeners also keeps to one change at a time.
        let mut listeners = self.listeners.lock().await;
        let stored = move |controller: &mut Controller| {
            let past =
                request.rollback.then(|| controller.past_config(request.serial, 1)).transpose()?;
            let present =
                controller.store(|store| store.config_history(1))?.pop().map(|(.., text)| text);
            // A dry run has monitors of its own, so that it leaves no mark on the live ones.
            Ok((
                past,
                present,
                if request.dry_run { Vec::new() } else { controller.monitors.clone() },
            ))
        };
        let (past, present, earlier) = self.handle.call(stored).await?;
        let action =
            past.as_ref().map_or("reconfig".into(), |(serial, _)| format!("rollback to {serial}"));
        let (path, sandbox) = (self.dir.config(), self.sandbox.clone());
        let prepare = move || {
            let setup = match past {
                Some((serial, files)) => {
                    Setup::whole(files, &format!("configuration {serial}"), &sandbox, &earlier)?
                }
                None => Setup::from_file(&path, &sandbox, &earlier)?,
            };
            Ok::<_, Findings>((
                history::settings(&present.unwrap_or_default(), &setup.files.text),
                setup,
            ))
        };
        let (settings, mut setup) = match blocking(prepare).await? {
            Ok(prepared) => prepared,
            Err(findings) => return Ok(findings.into()),
        };
        let cluster = &setup.config.cluster;
        if self.store_url.is_some() && cluster.listen.is_none() && listeners.address().is_some() {
            let why = "the configuration has no `listen`, which standbys need; add it to cb.yaml, and run `csadmin reconfig`";
            return Ok(Findings::error(why.into()).into());
        } else if !request.rollback
            && cluster.store.is_some()
            && cluster.store.as_deref() != self.store_url.as_deref()
        {
            let why = "`store` is not the one in use, and is read only when a controller starts; `csadmin migrate` moves a cluster from SQLite";
            setup.findings.warnings.push(why.into());
        }
        let bind = || Bound::take(&setup.config.cluster, Some(&self.configs.borrow().cluster));
        let bound = match if request.dry_run { Ok(Bound::default()) } else { bind() } {
            Ok(bound) => bound,
            Err(error) => return Ok(Findings::error(error).into()),
        };
        let applier = (!request.dry_run).then_some((user, action));
        let mut reply = self.put_in_force(setup, applier).await?;
        if reply.errors.is_empty() {
            reply.settings = settings;
            (!request.dry_run)
                .then(|| tracing::info!("configuration {} is in force", reply.serial));
            let authority = match bound.has_hosts() {
                true => Some(self.handle.call(Controller::authority).await?),
                false => None,
            };
            reply.warnings.extend(listeners.serve(bound, authority, &self).err());
        }
        Ok(reply)
    }

    pub(crate) async fn put_in_force(
        &self,
        mut setup: Setup,
        applier: Applier,
    ) -> Result<v1::ReconfigureReply, Status> {
        let (policies, config) = (std::mem::take(&mut setup.policies), setup.config.clone());
        let present = self.configs.borrow().clone();
        let step = if applier.is_some() && config.differs_only_in_policies(&present) {
            let begin = |controller: &mut Controller| {
                controller.engine.advance(controller.now);
                Ok(controller.engine.begin_swap(config, policies, controller.now))
            };
            let (swap, refresh) = self.handle.call(begin).await?;
            Step::Swap(swap, blocking(|| refresh.finish()).await?)
        } else {
            Step::Rebuild(policies)
        };
        self.handle.call(|controller| controller.apply(setup, step, applier)).await
    }
}
