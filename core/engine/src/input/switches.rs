//! Closing and opening hosts and queues.

use capstan_model::{Name, Record, Switch};

use super::{Caller, RequestError};
use crate::Engine;

impl Engine {
    /// QueueIterator a switch on, with a comment, or off. For hosts, `names` is a list of hosts as in a
    /// queue; for queues it is their names, or `all`. Gives the names that it was turned for.
    pub fn switch(
        &mut self,
        caller: &Caller,
        switch: Switch,
        names: &[&str],
        comment: Option<String>,
    ) -> Result<Vec<Name>, RequestError> {
        caller.must_be_administrator(&self.config)?;
        let queue_name = |id: usize| self.queues[id].config.name.clone();
        let names: Vec<Name> = match (switch, names) {
            (_, []) => return Err(RequestError::Invalid("name at least one, or `all`".into())),
            (Switch::HostClosed, _) => {
                self.config.host_set(names).map_err(RequestError::NotFound)?.into_keys().collect()
            }
            (_, ["all"]) => (0..self.queues.len()).map(queue_name).collect(),
            _ => names
                .iter()
                .map(|name| self.known_queue(name).map(queue_name))
                .collect::<Result<_, _>>()?,
        };
        names.iter().for_each(|name| self.turn(switch, name, comment.clone()));
        Ok(names)
    }

    pub(super) fn turn(&mut self, switch: Switch, name: &Name, comment: Option<String>) {
        self.apply_switch(switch, name, comment.clone());
        self.outbox.record(Record::Switch(switch, name.clone(), comment));
    }

    pub(crate) fn apply_switch(&mut self, switch: Switch, name: &Name, comment: Option<String>) {
        match comment.clone() {
            Some(comment) => self.switches.insert((switch, name.clone()), comment),
            None => self.switches.remove(&(switch, name.clone())),
        };
        match (switch, self.hosts.id(name), self.known_queue(name)) {
            (Switch::HostClosed, Some(id), _) => self.hosts.edit(id, |host| host.closed = comment),
            (Switch::QueueClosed, _, Ok(id)) => self.queues[id].closed = comment,
            (Switch::QueueInactive, _, Ok(id)) => {
                self.queues[id].inactive = comment;
                self.waiting.retry_limited();
            }
            _ => {}
        }
    }
}
