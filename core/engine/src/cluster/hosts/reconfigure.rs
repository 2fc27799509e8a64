//! Brings the hosts into line with a new configuration. A host keeps its id for as long as it is
//! configured or has jobs.

use capstan_config::{Config, HostConfig};

use super::{Host, Hosts, host::AgentState, pool_of};
use crate::ids::HostId;

impl Hosts {
    /// Returns the hosts that are new.
    pub(in crate::cluster) fn reconfigure(&mut self, config: &Config) -> Vec<HostId> {
        self.hardware_revision += 1;
        self.growth_revision += 1;
        self.pool.set_total(pool_of(config));
        if self.max_silence != config.general.patience() {
            self.max_silence = config.general.patience();
            for index in 0..self.count() {
                self.edit(HostId::new(index), |host| host.max_silence = config.general.patience());
            }
        }

        let mut is_listed = vec![false; self.count()];
        let mut to_add = Vec::new();
        for (position, settings) in (0..).zip(&config.cluster.hosts) {
            let Some(id) = self.id(&settings.name) else {
                to_add.push((position, settings));
                continue;
            };
            is_listed[id.index()] = true;
            self.all[id.index()].position = position;
            if self[id].config != *settings || self[id].is_retired {
                self.set_config(id, settings.clone(), Some(position));
            }
        }
        for index in (0..is_listed.len()).filter(|index| !is_listed[*index]) {
            self.retire(HostId::new(index));
        }

        let mut added = Vec::new();
        for (position, settings) in to_add {
            let id = match self.unused_ids.pop() {
                Some(id) => id,
                None => self.add(Host::new(settings.clone(), None, self.max_silence)),
            };
            self.by_name.insert(settings.name.clone(), id);
            self.set_config(id, settings.clone(), Some(position));
            added.push(id);
        }
        added
    }

    fn set_config(&mut self, id: HostId, settings: HostConfig, position: Option<u32>) {
        self.edit(id, |host| {
            host.config = settings;
            host.position = position.unwrap_or(u32::MAX);
            host.is_retired = position.is_none();
            host.revision += 1;
            host.resources.set_total(host.capacity());
        });
        self.mark_freed(id);
    }

    /// Keeps a host that is not configured only for its running jobs. With none, it is gone for good.
    fn retire(&mut self, id: HostId) {
        let name = self[id].name().clone();
        if self.id(&name) != Some(id) {
            return;
        }
        if self[id].jobs.is_empty() {
            self.edit(id, |host| {
                host.agent = AgentState::default();
                host.hardware = None;
                host.closed = None;
            });
            self.by_name.remove(&name);
            self.unused_ids.push(id);
        }
        self.set_config(id, HostConfig::without_slots(name), None);
    }
}
