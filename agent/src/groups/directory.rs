//! Asks the system for a user's groups, and tells an outage of the directory service from an
//! answer.
//!
//! NSS seldom reports an outage. `getpwuid` often says that there is no such user, and
//! `getgrouplist` leaves out the groups of a source that is down. Each answer is therefore compared
//! with earlier ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::CString,
    fs,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use capstan_api::peer::{REMEMBERED_FOR, absent_if_not_found};
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};

/// How long a launch waits for the directory service.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// No group has this id, so looking it up goes through every source.
const UNUSED_GID: u32 = u32::MAX - 7;
/// The sources in `nsswitch.conf` that need no other machine.
const LOCAL_SOURCES: [&str; 7] =
    ["files", "compat", "systemd", "mymachines", "db", "altfiles", "extrausers"];

/// A job's owner, as the submission host named them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Owner {
    pub(super) name: String,
    pub(super) uid: u32,
    pub(super) gid: u32,
}

/// What earlier lookups found about a user.
#[derive(Clone)]
struct Seen {
    /// When the user was last found.
    at: Instant,
    /// When the user was last found in each group, by gid.
    groups: BTreeMap<u32, Instant>,
}

/// Looks up groups, and remembers the answers in order to recognise an outage.
pub(super) struct Directory {
    /// Earlier answers, by uid.
    seen: Mutex<BTreeMap<u32, Seen>>,
}

impl Default for Directory {
    /// The accounts of `/etc/passwd` count as seen from the start.
    fn default() -> Self {
        let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
        let uids = passwd.lines().filter_map(|line| line.split(':').nth(2)?.parse().ok());
        let seen = uids.map(|uid| (uid, Seen { at: Instant::now(), groups: BTreeMap::new() }));
        Self { seen: Mutex::new(seen.collect()) }
    }
}

impl Directory {
    /// Returns all the groups for a job of `owner`, or why they are not known. During an outage the
    /// call blocks, and retries for up to [`LOOKUP_TIMEOUT`].
    pub(super) fn groups_with_retries(&self, owner: &Owner) -> Result<Vec<u32>, String> {
        let began = Instant::now();
        let mut found = self.groups(owner);
        if let Err(why) = &found {
            tracing::warn!("new jobs of user {} wait for their groups: {why}", owner.name);
        }
        while found.is_err() && began.elapsed() < LOOKUP_TIMEOUT {
            std::thread::sleep(RETRY_INTERVAL);
            found = self.groups(owner);
        }
        found.map_err(|why| format!("the groups of user {} cannot be looked up: {why}", owner.name))
    }

    fn groups(&self, owner: &Owner) -> Result<Vec<u32>, String> {
        let failed = |errno: nix::Error| format!("the directory service fails ({})", errno.desc());
        let seen = || self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = seen().get(&owner.uid).cloned();
        let earlier = earlier.filter(|earlier| earlier.at.elapsed() < REMEMBERED_FOR);
        let found = absent_if_not_found(User::from_uid(Uid::from_raw(owner.uid)));
        let Some(user) = found.map_err(failed)? else {
            return without_account(owner, earlier.is_some());
        };
        // After `newgrp` the job's gid differs from the login group, and the job must have both.
        let name = CString::new(user.name).map_err(|error| error.to_string())?;
        let listed = getgrouplist(&name, user.gid).map_err(failed)?;
        let exists = |gid| {
            absent_if_not_found(Group::from_gid(Gid::from_raw(gid))).map(|group| group.is_some())
        };
        // Unlike `getgrouplist`, looking up a group does report a source that fails.
        exists(UNUSED_GID).map_err(failed)?;

        let now = Instant::now();
        let mut groups: BTreeMap<_, _> = listed.iter().map(|gid| (gid.as_raw(), now)).collect();
        for (gid, at) in earlier.map(|earlier| earlier.groups).unwrap_or_default() {
            // If a group is no longer listed but still exists, the user has been removed from it. A
            // group that has vanished may be deleted or only unreachable. Jobs keep such a group,
            // because waiting for a deleted group would stop the jobs of all its members.
            if !groups.contains_key(&gid)
                && at.elapsed() < REMEMBERED_FOR
                && !exists(gid).map_err(failed)?
            {
                tracing::warn!(
                    "jobs of user {} keep group {gid}, which has vanished, in case the directory service is away",
                    owner.name
                );
                groups.insert(gid, at);
            }
        }
        let all: BTreeSet<_> = groups.keys().copied().chain([owner.gid]).collect();
        seen().insert(owner.uid, Seen { at: now, groups });
        Ok(all.into_iter().collect())
    }
}

/// Decides whether "no such user" is an outage. A user who truly has no account on this host, as in
/// a container, gets only the job's own group.
fn without_account(owner: &Owner, was_seen: bool) -> Result<Vec<u32>, String> {
    let has_name = owner.name != owner.uid.to_string();
    let nsswitch = fs::read_to_string("/etc/nsswitch.conf").unwrap_or_default();
    // The `compat` source asks NIS only for lines that start with a plus.
    let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let uses_nis = passwd.lines().any(|line| line.starts_with('+'));
    if was_seen || (has_name && (uses_nis || uses_directory_service(&nsswitch))) {
        return Err(format!(
            "the host does not know uid {}; its directory service may be away",
            owner.uid
        ));
    }
    Ok(vec![owner.gid])
}

/// Whether an `nsswitch.conf` looks for users anywhere but on this machine.
fn uses_directory_service(nsswitch: &str) -> bool {
    let is_action = |word: &str| word.contains(['[', ']', '=']);
    let is_remote = |word: &str| !is_action(word) && !LOCAL_SOURCES.contains(&word);
    for line in nsswitch.lines() {
        let uncommented = line.split('#').next().unwrap_or_default();
        if let Some(sources) = uncommented.trim().strip_prefix("passwd:")
            && sources.split_whitespace().any(is_remote)
        {
            return true;
        }
    }
    false
}

#[test]
fn only_a_remote_source_of_users_is_a_directory_service() {
    assert!(uses_directory_service("group: files\npasswd:\tfiles [NOTFOUND=continue] sss\n"));
    assert!(!uses_directory_service("passwd: files [ SUCCESS=merge ] systemd # ldap\nhosts: dns"));
    assert!(!uses_directory_service(""));
}
