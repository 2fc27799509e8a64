//! Looks up the members of the user groups that cb.yaml takes from the system, with `@system`.

use std::io;

use capstan_config::Config;
use capstan_model::Name;
use nix::unistd::Group;

use crate::error::{OperationError, Result};

/// Fills in the members of `@system` groups. Returns the groups that the system does not have.
pub fn look_up_groups(config: &mut Config) -> io::Result<Vec<Name>> {
    let mut missing = Vec::new();
    for group in config.user_groups.values_mut() {
        group.system_members.clear();
        group.system_gids.clear();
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

/// Whether the system's groups now have other members than `config` holds. This may wait on a
/// directory server.
pub(super) fn have_changed(config: &Config) -> Result<bool> {
    let mut fresh = config.clone();
    let missing = look_up_groups(&mut fresh)
        .map_err(|error| OperationError::Unavailable(error.to_string()))?;
    // NSS often reports an outage as "not found", and members would then escape their group's limits.
    if !missing.is_empty() && gid_count(&fresh) < gid_count(config) {
        return Err(OperationError::Unavailable(format!(
            "the system does not know {}; if it has been deleted, run `csadmin reconfig`",
            missing.join(", ")
        )));
    }
    Ok(fresh != *config)
}
