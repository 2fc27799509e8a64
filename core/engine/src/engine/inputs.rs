//! What users, administrators and agents tell the engine.

use std::sync::Arc;

use capstan_model::{
    Attempt, Job, JobSelector, Load, Name, Outcome, Record, Sample, Switch, Timestamp,
    accounting::Command,
};

use super::Engine;
use crate::{
    cluster::{History, Transition},
    commands::{
        Accepted, Action, Caller, Registration, RequestError, Submission, accounts, agents,
        control, endings, enforcement,
        revive::{self, Revival},
        submit, switches,
    },
    outbox::Outbox,
};

/// Users' and administrators' commands.
impl Engine {
    /// Adds a job or an array to those of its queues that take it.
    pub fn submit(
        &mut self,
        caller: &Caller,
        submission: Submission,
        now: Timestamp,
    ) -> Result<Accepted, RequestError> {
        let (accepted, transition) = submit::submit(&self.cluster, caller, submission, now)?;
        self.apply(transition, now);
        Ok(accepted)
    }

    /// Acts on the selected jobs that have not ended. Elements of an array for which the action
    /// makes no sense are skipped, and the action is refused only if that is all of them.
    pub fn control(
        &mut self,
        caller: &Caller,
        selector: &JobSelector,
        action: &Action,
        now: Timestamp,
    ) -> Result<(), RequestError> {
        let mut has_acted = false;
        let mut last_error = None;
        for selection in control::select(&self.cluster, caller, selector)? {
            let Self { cluster, scheduler, policies, .. } = self;
            let outbox = Outbox::default();
            let context = control::Context { cluster, scheduler, policies, caller, now, outbox };
            match control::act(context, selection, action) {
                Ok(approved) => {
                    self.apply_approved(approved, now);
                    has_acted = true;
                }
                Err(error) => last_error = Some(error),
            }
        }
        match last_error {
            Some(error) if !has_acted => Err(error.about(selector)),
            _ => Ok(()),
        }
    }

    /// Puts a job that has ended back in its queue. The caller has read `ended` from the store.
    pub fn revive(
        &mut self,
        caller: &Caller,
        ended: Job,
        held: bool,
        only_requeueable: bool,
        history: History,
        now: Timestamp,
    ) -> Result<(), RequestError> {
        let revival = Revival { ended, held, only_requeueable, history };
        self.apply_approved(revive::revive(&self.cluster, caller, revival, now)?, now);
        Ok(())
    }

    /// Turns a switch on, with a comment, or off, and returns the hosts or queues that it was turned
    /// for. For hosts, `names` is a host list as in a queue. For queues it is their names, or `all`.
    pub fn switch(
        &mut self,
        caller: &Caller,
        switch: Switch,
        names: &[&str],
        comment: Option<String>,
    ) -> Result<Vec<Name>, RequestError> {
        let names = switches::targets(&self.cluster, caller, switch, names)?;
        for name in names.iter().cloned() {
            let transition = Transition::SetSwitch { switch, name, comment: comment.clone() };
            self.apply(transition, self.ticker.last_tick());
        }
        Ok(names)
    }

    /// Carries out `sacctmgr` commands: all of them, or none. Returns the names of what they touched.
    /// An error that is about one command comes with that command's index.
    pub fn edit_accounting(
        &mut self,
        caller: &Caller,
        commands: &[Command],
        now: Timestamp,
    ) -> Result<Vec<String>, (Option<usize>, RequestError)> {
        let edit = accounts::edit(&self.cluster, caller, commands)?;
        let accounting = Some(Arc::new(edit.accounting.clone()));
        let stale = self.reconfigure(self.config().clone(), accounting, None, now);
        self.outbox.store(Record::Accounting(Box::new(edit.accounting)));
        self.apply_all(edit.usage_changes, now);
        self.apply_all(accounts::assign_default_accounts(&self.cluster), now);
        self.score_again(&stale, now);
        Ok(edit.touched)
    }

    /// Ends every running job, and starts no more. Pending jobs stay stored as they are.
    pub fn wind_down(&mut self, hurried: bool, now: Timestamp) {
        self.apply_all(switches::wind_down(&self.cluster, hurried), now);
    }
}

/// Agents' news.
impl Engine {
    /// An agent has connected. The attempts that it knows are reconciled with the engine's.
    pub fn host_joined(
        &mut self,
        name: &str,
        registration: Registration,
        now: Timestamp,
    ) -> Result<(), RequestError> {
        let host = agents::known_host(&self.cluster, name)?;
        let Registration { hardware, load, supervisor, attempts } = registration;
        self.apply(Transition::RegisterHost { host, hardware, load, supervisor }, now);
        let lost = agents::reconcile(&self.cluster, &mut self.outbox, host, &attempts, now);
        self.apply_all(lost, now);
        Ok(())
    }

    /// An agent's connection has closed. The host's jobs go on.
    pub fn host_left(&mut self, name: &str) {
        if let Some(host) = self.cluster.hosts().id(name) {
            self.apply(Transition::DisconnectHost(host), self.ticker.last_tick());
        }
    }

    /// An agent has sent its regular report, with a sample of every attempt that has not ended
    /// there. Once the orders that follow from the report are sent, the host's leases may be renewed.
    pub fn host_reported(&mut self, name: &str, load: Load, samples: Vec<Sample>, now: Timestamp) {
        let Some(host) = self.cluster.hosts().id(name) else { return };
        let reported = agents::report(&self.cluster, &mut self.outbox, host, load, samples);
        self.apply_all(reported, now);
        let enforced = enforcement::enforce_limits(&self.cluster, &mut self.outbox, host, now);
        self.apply_all(enforced, now);
    }

    /// An attempt's last process on one host is gone. A report of any other attempt is ignored.
    pub fn attempt_ended(
        &mut self,
        host: &str,
        attempt: Attempt,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(host) = self.cluster.hosts().id(host) else { return };
        let left =
            endings::leave_host(&self.cluster, &mut self.outbox, host, attempt, outcome, now);
        self.apply_all(left, now);
    }
}
