//! Changes to accounts and QOS, and the account and QOS that a job gets.

use std::{collections::BTreeSet, sync::Arc};

use capstan_config::Resource;
use capstan_model::{
    Job, Name, Record, Request, Timestamp,
    accounting::{Accounting, Command, NORMAL, measure},
    names,
};

use super::{Caller, RequestError};
use crate::{Engine, policy::Policies};

impl Engine {
    /// The accounts and QOS, or those of a new cluster if they have never been changed.
    pub fn accounting(&self) -> Arc<Accounting> {
        self.accounting.clone().unwrap_or_default()
    }

    /// Carries out commands, all or none. Gives the names of what each touched; an error has the
    /// number of its command, if it is of one. The engine's output must have been taken.
    pub fn edit_accounting(
        &mut self,
        caller: &Caller,
        commands: &[Command],
        now: Timestamp,
    ) -> Result<Vec<String>, (Option<usize>, RequestError)> {
        caller.must_be_administrator(&self.config).map_err(|refusal| (None, refusal))?;
        let (mut next, mut usage, mut touched) =
            ((*self.accounting()).clone(), Vec::new(), Vec::new());
        for (nth, command) in commands.iter().enumerate() {
            touched.extend(
                next.apply(command, &mut usage)
                    .map_err(|why| (Some(nth), RequestError::Invalid(why)))?,
            );
        }
        next.check()
            .and_then(|()| self.check_jobs_keep(&next))
            .map_err(|why| (None, RequestError::Invalid(why)))?;
        let policies: Vec<Policies> =
            self.queues.iter().map(|queue| queue.deciders.fork()).collect();
        *self = self.rebuilt(self.config.clone(), policies, Some(next.clone()), now);
        self.outbox.record(Record::Accounting(Box::new(next)));
        usage.into_iter().for_each(|(user, account, slot_seconds)| {
            self.ledger.set_usage(user, &account, slot_seconds, now)
        });
        self.assign_default_accounts(now);
        self.open_generations(now);
        Ok(touched)
    }

    /// Gives the jobs that came when there was no account or QOS for them the ones that they would get now.
    fn assign_default_accounts(&mut self, now: Timestamp) {
        let admitted = |job: &Job| {
            let mut request = Some(&*job.request)
                .filter(|it| it.account.is_empty() || it.qos.is_empty())?
                .clone();
            (self.admit(&mut request).is_ok() && request != *job.request)
                .then_some((job.reference, request))
        };
        for (job, request) in self.live_jobs(None).filter_map(admitted).collect::<Vec<_>>() {
            self.take(job, now)
                .into_iter()
                .for_each(|job| self.put(Job { request: request.clone().into(), ..job }, now));
        }
    }

    /// The QOS that queues name, and the resources that limits name, which do not exist.
    pub fn missing_names(&self) -> BTreeSet<String> {
        let all = self.accounting();
        let of_queues = self.config.queues.iter().filter_map(|queue| {
            let qos = queue.qos.as_ref().filter(|qos| !all.qos.contains_key(*qos))?;
            Some(format!(
                "queue `{}` has no limits of QOS `{qos}` until there is such a QOS",
                queue.name
            ))
        });
        let family = |resource: &Resource| {
            if matches!(resource, Resource::Pool(_)) { "license" } else { "gres" }
        };
        let known = self
            .config
            .cluster
            .resources
            .iter()
            .map(|(name, it)| format!("{}/{name}", family(it)).to_lowercase());
        let known: Vec<_> = known.chain([measure::GPU.into()]).collect();
        let caps =
            all.qos.values().map(|qos| &qos.caps).chain(all.associations().map(|it| &it.caps));
        let unknown = caps.flat_map(|caps| caps.values()).flat_map(|limits| limits.keys());
        let unknown = unknown
            .filter(|name| name.contains('/') && !known.iter().any(|known| **known == ***name));
        let of_limits = unknown.map(|name| {
            format!(
                "a limit counts `{name}`, which cb.yaml does not have{}",
                names::did_you_mean(name, &known)
            )
        });
        of_queues.chain(of_limits).collect()
    }

    fn check_jobs_keep(&self, next: &Accounting) -> Result<(), String> {
        self.live_jobs(None).try_for_each(|job| match &*job.request {
            Request { qos, .. } if !qos.is_empty() && !next.qos.contains_key(qos) => {
                Err(format!("job {} still has QOS `{qos}`", job.reference))
            }
            Request { account, owner, .. }
                if !account.is_empty() && next.association(&owner.name, account).is_none() =>
            {
                Err(format!(
                    "job {} of user `{}` is still in account `{account}`",
                    job.reference, owner.name
                ))
            }
            _ => Ok(()),
        })
    }

    /// Fills in a request's account and QOS where they are empty, and checks that its owner may have them.
    pub(super) fn admit(&self, request: &mut Request) -> Result<(), RequestError> {
        let (enforces, user) = (self.config.general.enforces, &request.owner.name);
        if self.accounting.is_none()
            && request.account.is_empty()
            && request.qos.is_empty()
            && !enforces.associations
        {
            return Ok(());
        }
        let all = self.accounting();
        let (named, default) = (
            Name::from(request.account.to_lowercase()),
            all.users.get(user).cloned().unwrap_or_default(),
        );
        let is_lax = !(enforces.associations || enforces.limits || enforces.qos);
        request.account = match all.association(user, &named) {
            Some(_) => named,
            None if named.is_empty() && default.is_empty() && enforces.associations => {
                return Err(RequestError::Denied(format!(
                    "{user} is in no account; `sacctmgr add user {user} account=NAME` adds them to one"
                )));
            }
            None if named.is_empty() || is_lax => default,
            None => {
                return Err(RequestError::Denied(format!(
                    "{user} is not in an account called `{named}`"
                )));
            }
        };
        let allowed = all
            .allowed_qos(user, &request.account)
            .or(enforces.associations.then(|| [NORMAL.into()].into()));
        let only = || allowed.as_ref().filter(|allowed| allowed.len() == 1)?.first().cloned();
        let default = || {
            all.inherited(user, &request.account, |it| it.default_qos.clone())
                .or_else(only)
                .unwrap_or(NORMAL.into())
        };
        let qos =
            if request.qos.is_empty() { default() } else { request.qos.to_lowercase().into() };
        if !all.qos.contains_key(&qos) {
            return Err(RequestError::NotFound(format!(
                "no QOS is called `{qos}`{}",
                names::did_you_mean(&qos, all.qos.keys())
            )));
        } else if let Some(allowed) =
            allowed.filter(|allowed| enforces.qos && !allowed.contains(&qos))
        {
            let allowed = allowed.iter().map(|name| &**name).collect::<Vec<_>>().join(", ");
            return Err(RequestError::Denied(format!(
                "{user} may not use QOS `{qos}`, only these: {allowed}"
            )));
        }
        request.qos = qos;
        Ok(())
    }
}
