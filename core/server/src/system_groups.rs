//! User groups whose members are those of the system's.

use std::io;

use capstan_config::Config;
use capstan_model::Name;
use nix::unistd::Group;
use tonic::Status;

use crate::{
    Findings, controller::Controller, reconfigure::blocking, service::Service, setup::Setup,
};

/// Fills in the members of `@system` groups. Gives the groups that the system does not have.
pub fn look_up_groups(config: &mut Config) -> io::Result<Vec<Name>> {
    let mut missing = Vec::new();
    for group in config.user_groups.values_mut() {
        (group.system_members, group.system_gids) = Default::default();
        for name in &group.system_groups {
            match Group::from_name(name)? {
                Some(found) => {
                    group.system_gids.insert(found.gid.as_raw());
                    group.system_members.extend(found.mem.into_iter().map(Name::from));
                }
                None if missing.contains(name) => {}
                None => missing.push(name.clone()),
            }
        }
    }
    Ok(missing)
}

fn gid_count(config: &Config) -> usize {
    config.user_groups.values().map(|group| group.system_gids.len()).sum()
}

impl Service {
    /// Looks up the members of `@system` groups whenever no reconfig has for a while.
    pub(crate) async fn follow_system_groups(mut self) {
        loop {
            let interval = self.configs.borrow_and_update().general.system_group_interval;
            match tokio::time::timeout(interval, self.configs.changed()).await {
                Ok(Ok(())) => continue,
                Ok(Err(_)) => return,
                Err(_) => {}
            }
            if let Err(status) = self.renew_system_groups().await {
                tracing::warn!(
                    "the members of @system groups stay as they were: {}",
                    status.message()
                );
            }
        }
    }

    async fn renew_system_groups(&self) -> Result<(), Status> {
        let _one_at_a_time = self.listeners.lock().await;
        let stored = |controller: &mut Controller| {
            Ok((controller.store(|store| store.config())?, controller.monitors.clone()))
        };
        let ((files, earlier), sandbox) = (self.handle.call(stored).await?, self.sandbox.clone());
        let config = self.configs.borrow().clone();
        let changed = blocking(move || {
            let mut now = (*config).clone();
            let missing =
                look_up_groups(&mut now).map_err(|error| Status::unavailable(error.to_string()))?;
            // NSS often reports an outage as "not found", and members would escape their group's limits.
            if !missing.is_empty() && gid_count(&now) < gid_count(&config) {
                return Err(Status::unavailable(format!(
                    "the system does not know {}; if it has been deleted, run `csadmin reconfig`",
                    missing.join(", ")
                )));
            }
            Ok::<_, Status>(
                (now != *config)
                    .then(|| Setup::whole(files?, "", &sandbox, &earlier).ok())
                    .flatten(),
            )
        });
        let Some(mut setup) = changed.await?? else { return Ok(()) };
        setup.findings = Findings::default();
        // The files are the same, so the history gains no entry.
        self.put_in_force(setup, Some(Default::default())).await.map(drop)
    }
}
