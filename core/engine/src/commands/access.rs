//! Who may see and do what.

use capstan_config::{Config, QueueConfig};
use capstan_model::{Authority, JobSpec, Name, Owner};

use super::RequestError;

/// The user who makes a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caller {
    /// Who the kernel says the caller is.
    pub user: Owner,
    /// Whether the caller is root, or the account that runs the controller.
    pub is_operator: bool,
    /// Whether the caller started this cluster with `capstan up`, and so may submit even as root.
    pub started_cluster: bool,
}

impl Caller {
    /// Whether the caller may reconfigure the cluster, and control any job.
    pub fn is_administrator(&self, config: &Config) -> bool {
        self.is_operator || self.is_among(&config.cluster.administrators, config)
    }

    /// Refuses a caller who is not an administrator.
    pub fn must_be_administrator(&self, config: &Config) -> Result<(), RequestError> {
        if !self.is_administrator(config) {
            let name = &self.user.name;
            let message = format!("{name} is not an administrator of this cluster");
            return Err(RequestError::Denied(message));
        }
        Ok(())
    }

    /// Whether the caller may signal and change this user's jobs, and read their commands and paths.
    pub fn may_control(&self, config: &Config, owner: &Owner) -> bool {
        self.user.uid == owner.uid || self.authority_over(config, owner).is_some()
    }

    /// Whether this user's jobs appear in the caller's listings.
    pub fn may_see(&self, config: &Config, owner: &Owner) -> bool {
        config.general.users_view_all || self.may_control(config, owner)
    }

    /// Whether this queue appears in the caller's listings.
    pub fn may_see_queue(&self, config: &Config, queue: &QueueConfig) -> bool {
        config.general.users_view_all
            || config.admits(queue, &self.user)
            || self.is_administrator(config)
    }

    /// Refuses a caller who may not control this user's jobs.
    pub(super) fn must_control(&self, config: &Config, owner: &Owner) -> Result<(), RequestError> {
        if !self.may_control(config, owner) {
            return Err(RequestError::Denied("User permission denied".into()));
        }
        Ok(())
    }

    /// Refuses a change that lifts a job's priority, or undoes an administrator's lowering of it,
    /// unless the caller is an administrator.
    pub(super) fn check_priority_change(
        &self,
        config: &Config,
        old: &JobSpec,
        new: &JobSpec,
    ) -> Result<(), RequestError> {
        let is_lifted = new.nice < old.nice || new.site_factor != old.site_factor;
        if is_lifted && !self.is_administrator(config) {
            return Err(RequestError::Denied(
                "only an administrator may lower a job's nice value, or set its site factor".into(),
            ));
        }
        Ok(())
    }

    /// The caller's authority over this user's jobs, if the caller has any.
    pub(super) fn authority_over(&self, config: &Config, owner: &Owner) -> Option<Authority> {
        let mut groups = config.user_groups.values().filter(|group| group.contains(owner));
        if self.is_administrator(config) {
            Some(Authority::Cluster)
        } else if groups.any(|group| self.is_among(&group.administrators, config)) {
            Some(Authority::Group)
        } else if self.user.uid == owner.uid {
            Some(Authority::Owner)
        } else {
            None
        }
    }

    /// Whether a list of users and user groups includes the caller.
    fn is_among(&self, names: &[Name], config: &Config) -> bool {
        names.iter().any(|name| config.names_user(name, &self.user))
    }
}
