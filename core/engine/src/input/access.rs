//! Who may do what.

use capstan_config::{Config, QueueConfig};
use capstan_model::{Authority, JobSpec, Name, Owner};

use super::RequestError;

/// Whoever makes a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caller {
    /// Who the kernel says they are.
    pub user: Owner,
    /// Whether that is root, or the account that runs the controller.
    pub is_operator: bool,
    /// Whether they started this cluster with `capstan up`, and so may submit even as root.
    pub started_cluster: bool,
}

impl Caller {
    fn is_among(&self, names: &[Name], config: &Config) -> bool {
        names.iter().any(|name| config.names_user(name, &self.user))
    }

    /// Whether they may reconfigure the cluster, and control any job.
    pub fn is_administrator(&self, config: &Config) -> bool {
        self.is_operator || self.is_among(&config.cluster.administrators, config)
    }

    /// Refuses anyone else.
    pub fn must_be_administrator(&self, config: &Config) -> Result<(), RequestError> {
        let denied = || {
            RequestError::Denied(format!(
                "{} is not an administrator of this cluster",
                self.user.name
            ))
        };
        self.is_administrator(config).then_some(()).ok_or_else(denied)
    }

    /// Only an administrator may lift a job's priority, or undo another's lowering of it.
    pub(super) fn may_adjust(
        &self,
        config: &Config,
        old: &JobSpec,
        new: &JobSpec,
    ) -> Result<(), RequestError> {
        let is_lifted = new.nice < old.nice || new.site_factor != old.site_factor;
        let denied = || {
            RequestError::Denied(
                "only an administrator may lower a job's nice value, or set its site factor".into(),
            )
        };
        (!is_lifted || self.is_administrator(config)).then_some(()).ok_or_else(denied)
    }

    /// Their say over this user's jobs, if they have any.
    pub(super) fn authority_over(&self, config: &Config, owner: &Owner) -> Option<Authority> {
        let mut groups = config.user_groups.values().filter(|group| group.contains(owner));
        if self.is_administrator(config) {
            Some(Authority::Cluster)
        } else if groups.any(|group| self.is_among(&group.administrators, config)) {
            Some(Authority::Group)
        } else {
            (self.user.uid == owner.uid).then_some(Authority::Owner)
        }
    }

    /// Whether they may signal and change this user's jobs, and read their commands and paths.
    pub fn may_control(&self, config: &Config, owner: &Owner) -> bool {
        self.user.uid == owner.uid || self.authority_over(config, owner).is_some()
    }

    /// Whether this user's jobs are in their listings.
    pub fn may_see(&self, config: &Config, owner: &Owner) -> bool {
        config.general.users_view_all || self.may_control(config, owner)
    }

    /// Whether this queue is in their listings.
    pub fn may_see_queue(&self, config: &Config, queue: &QueueConfig) -> bool {
        config.general.users_view_all
            || config.admits(queue, &self.user)
            || self.is_administrator(config)
    }
}
