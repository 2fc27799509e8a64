//! Keeps a user under their name when a host can give only their uid.
//!
//! A host whose directory service is away may quietly name a user by their uid, as does a host that
//! has no such account. Limits, shares and permissions go by name, so the user would escape them.

use std::{collections::HashMap, time::Duration};

use capstan_engine::Engine;
use capstan_model::{Name, Owner, Timestamp};

/// How long a uid's name, or the fact that it has no name, is trusted before the active jobs are
/// searched again.
const KEPT_FOR: Duration = Duration::from_secs(3600);

/// The name that each uid last had, and when.
#[derive(Default)]
pub(super) struct UserNames(HashMap<u32, (Timestamp, Name)>);

impl UserNames {
    /// Gives a nameless caller the name of their recent calls or of their active jobs, if there is any.
    pub(super) fn restore(&mut self, user: &mut Owner, engine: &Engine, now: Timestamp) {
        let number = Name::from(user.uid.to_string());
        if user.name == number {
            let recent = self.0.get(&user.uid).filter(|(at, _)| now.since(*at) < KEPT_FOR);
            if let Some((_, name)) = recent {
                user.name = name.clone();
                return;
            }
            let mut owners = engine.active_jobs(None).rev().map(|job| &job.request.owner);
            if let Some(named) = owners.find(|owner| owner.uid == user.uid && owner.name != number)
            {
                user.name = named.name.clone();
            }
        }
        self.0.insert(user.uid, (now, user.name.clone()));
    }
}
