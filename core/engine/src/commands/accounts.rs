//! Changes to accounts and QOS, and the account and QOS that a job gets.

use std::{collections::BTreeMap, sync::Arc};

use capstan_model::{
    Name, Request,
    accounting::{Accounting, Command, NORMAL},
    names,
};

use super::{Caller, RequestError};
use crate::cluster::{ActiveJob, Cluster, Transition};

/// The result of some `sacctmgr` commands that have passed their checks.
pub(crate) struct AccountingEdit {
    /// The new accounts and QOS.
    pub(crate) accounting: Accounting,
    /// The changes to usage, to be applied after them.
    pub(crate) usage_changes: Vec<Transition>,
    /// The names of what the commands touched.
    pub(crate) touched: Vec<String>,
}

/// Checks commands as a whole. An error that is about one command comes with that command's index.
pub(crate) fn edit(
    cluster: &Cluster,
    caller: &Caller,
    commands: &[Command],
) -> Result<AccountingEdit, (Option<usize>, RequestError)> {
    caller.must_be_administrator(cluster.config()).map_err(|error| (None, error))?;
    let mut accounting = (*cluster.accounting_or_default()).clone();
    let mut new_usage = Vec::new();
    let mut touched = Vec::new();
    for (nth, command) in commands.iter().enumerate() {
        match accounting.apply(command, &mut new_usage) {
            Ok(names) => touched.extend(names),
            Err(why) => return Err((Some(nth), RequestError::Invalid(why))),
        }
    }
    let invalid = |why| (None, RequestError::Invalid(why));
    accounting.check().map_err(invalid)?;
    check_jobs_keep_their_accounts(cluster, &accounting).map_err(invalid)?;
    let usage_changes = new_usage
        .into_iter()
        .map(|(user, account, slot_seconds)| Transition::SetUsage { user, account, slot_seconds })
        .collect();
    Ok(AccountingEdit { accounting, usage_changes, touched })
}

fn check_jobs_keep_their_accounts(cluster: &Cluster, next: &Accounting) -> Result<(), String> {
    for class in cluster.jobs().requests() {
        let Request { owner, account, qos, .. } = &*class.asked;
        let first_job = || {
            cluster
                .jobs()
                .iter()
                .find(|active| active.request.class == class.class)
                .map(|active| active.job.reference)
        };
        if !qos.is_empty()
            && !next.qos.contains_key(qos)
            && let Some(job) = first_job()
        {
            return Err(format!("job {job} still has QOS `{qos}`"));
        }
        if !account.is_empty()
            && next.association(&owner.name, account).is_none()
            && let Some(job) = first_job()
        {
            return Err(format!(
                "job {job} of user `{}` is still in account `{account}`",
                owner.name
            ));
        }
    }
    Ok(())
}

/// Gives the jobs that were submitted with no account or QOS the ones that they would get now.
pub(crate) fn assign_default_accounts(cluster: &Cluster) -> Vec<Transition> {
    let mut new_requests = BTreeMap::new();
    for class in cluster.jobs().requests() {
        if !class.asked.account.is_empty() && !class.asked.qos.is_empty() {
            continue;
        }
        let mut request = (*class.asked).clone();
        if resolve_account(cluster, &mut request).is_ok() && request != *class.asked {
            new_requests.insert(class.class, Arc::new(request));
        }
    }
    let mut transitions = Vec::new();
    if new_requests.is_empty() {
        return transitions;
    }
    for ActiveJob { job, request, .. } in cluster.jobs().iter() {
        if let Some(request) = new_requests.get(&request.class) {
            transitions
                .push(Transition::AssignAccount { job: job.reference, request: request.clone() });
        }
    }
    transitions
}

/// Fills in a request's account and QOS where they are empty, and checks that its owner may use them.
pub(super) fn resolve_account(
    cluster: &Cluster,
    request: &mut Request,
) -> Result<(), RequestError> {
    let uses_accounting = cluster.accounting().is_some()
        || cluster.config().general.enforces.associations
        || !request.account.is_empty()
        || !request.qos.is_empty();
    if uses_accounting {
        let accounting = cluster.accounting_or_default();
        request.account = choose_account(cluster, &accounting, request)?;
        request.qos = choose_qos(cluster, &accounting, request)?;
    }
    Ok(())
}

fn choose_account(
    cluster: &Cluster,
    accounting: &Accounting,
    request: &Request,
) -> Result<Name, RequestError> {
    let enforces = cluster.config().general.enforces;
    let user = &request.owner.name;
    let named = Name::from(request.account.to_lowercase());
    if accounting.association(user, &named).is_some() {
        return Ok(named);
    }
    let default = accounting.users.get(user).cloned().unwrap_or_default();
    if named.is_empty() && default.is_empty() && enforces.associations {
        return Err(RequestError::Denied(format!(
            "{user} is in no account; `sacctmgr add user {user} account=NAME` adds them to one"
        )));
    }
    // Where nothing is enforced, a wrong account gives way to the default, as in Slurm.
    let enforces_anything = enforces.associations || enforces.limits || enforces.qos;
    if !named.is_empty() && enforces_anything {
        return Err(RequestError::Denied(format!("{user} is not in an account called `{named}`")));
    }
    Ok(default)
}

fn choose_qos(
    cluster: &Cluster,
    accounting: &Accounting,
    request: &Request,
) -> Result<Name, RequestError> {
    let enforces = cluster.config().general.enforces;
    let user = &request.owner.name;
    let mut allowed = accounting.allowed_qos(user, &request.account);
    if allowed.is_none() && enforces.associations {
        allowed = Some([NORMAL.into()].into());
    }
    let qos = if !request.qos.is_empty() {
        request.qos.to_lowercase().into()
    } else {
        let inherited = accounting.inherited(user, &request.account, |it| it.default_qos.clone());
        let only_allowed =
            allowed.as_ref().filter(|all| all.len() == 1).and_then(|all| all.first());
        inherited.or(only_allowed.cloned()).unwrap_or_else(|| NORMAL.into())
    };
    if !accounting.qos.contains_key(&qos) {
        let hint = names::did_you_mean(&qos, accounting.qos.keys());
        return Err(RequestError::NotFound(format!("no QOS is called `{qos}`{hint}")));
    }
    if enforces.qos
        && let Some(allowed) = allowed
        && !allowed.contains(&qos)
    {
        let allowed = allowed.iter().map(|name| &**name).collect::<Vec<_>>().join(", ");
        return Err(RequestError::Denied(format!(
            "{user} may not use QOS `{qos}`, only these: {allowed}"
        )));
    }
    Ok(qos)
}
