//! Host groups, user groups, and the lists of hosts that name them.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{Name, Owner, names};

use crate::{
    Cluster, HostSet,
    host_list::{KEYWORDS, listed_hosts},
    reader::Field,
};

/// A named set of users.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct UserGroup {
    /// The members that the file lists, those of groups that it lists included.
    pub members: BTreeSet<Name>,
    /// The system's groups whose members belong too. The controller looks them up.
    pub system_groups: BTreeSet<Name>,
    /// The members that it found.
    pub system_members: BTreeSet<Name>,
    /// The ids that it found. A user whose primary group is one of them is listed nowhere else.
    pub system_gids: BTreeSet<u32>,
    /// The most slots that each member may hold in the cluster.
    pub user_max_slots: Option<u32>,
    /// Users who may control the members' jobs.
    pub administrators: Vec<Name>,
}

impl UserGroup {
    /// Whether the user is a member.
    pub fn contains(&self, user: &Owner) -> bool {
        self.members.contains(&user.name)
            || self.members.contains("all")
            || self.system_members.contains(&user.name)
            || self.system_gids.contains(&user.gid)
    }
}

/// Orders groups so that each comes after those it names, and reports any that name each other.
fn dependencies_first<'a, T>(mut groups: Vec<(Name, Field<'a>, T)>) -> Vec<(Name, Field<'a>, T)> {
    let mut ordered = Vec::new();
    while !groups.is_empty() {
        let waiting: BTreeSet<Name> = groups.iter().map(|(name, ..)| name.clone()).collect();
        let is_ready = |(name, members, _): &mut (Name, Field<'a>, T)| {
            let mut named = members.words().into_iter().map(|word| word.trim_start_matches('~'));
            !named.any(|word| word != &**name && waiting.contains(word))
        };
        let before = ordered.len();
        ordered.extend(groups.extract_if(.., is_ready));
        if ordered.len() == before {
            let (name, members, _) = groups.remove(0);
            members.error(format!("group `{name}` leads back to itself through other groups"));
        }
    }
    ordered
}

pub(crate) fn read_host_groups(field: &Field<'_>, cluster: &Cluster) -> BTreeMap<Name, HostSet> {
    let mut listed: Vec<(Name, Field<'_>, ())> = Vec::new();
    for item in field.items() {
        let mut section = item.section();
        let name = section.name("host group", |name| listed.iter().any(|(n, ..)| **n == *name));
        let members = section.get("members");
        section.get("description").phrase();
        section.finish(&[]);
        let Some(name) = name else { continue };
        if KEYWORDS.contains(&&*name) || cluster.host_names.contains(&name) {
            item.error(format!("`{name}` already stands for a host or hosts; rename the group"));
        }
        listed.push((name, members, ()));
    }
    let mut groups = BTreeMap::new();
    for (name, members, ()) in dependencies_first(listed) {
        let hosts = listed_hosts(&members, cluster, &groups);
        groups.insert(name, hosts.unwrap_or_default());
    }
    groups
}

/// Any word could be a login, so one that was mistyped would lock someone out in silence.
pub(crate) fn check_user(field: &Field<'_>, word: &str, groups: &BTreeMap<Name, UserGroup>) {
    let is_stray = |c: &char| !c.is_alphanumeric() && (!c.is_ascii() || ";|'\"".contains(*c));
    let is_member = groups.values().any(|group| group.members.contains(word));
    if let Some(mark) = word.chars().find(is_stray) {
        field.error(format!(
            "`{word}` has a `{mark}` in it; put plain spaces or commas between names"
        ));
    } else if !groups.contains_key(word) && !is_member {
        let digitless = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
        let alike = groups.keys().filter(|group| digitless(group) != digitless(word));
        let near = names::did_you_mean(word, alike);
        (!near.is_empty()).then(|| field.warn(format!("`{word}` is taken for a user{near}")));
    }
}

/// The users and user groups that a field lists.
pub(crate) fn listed_users(field: &Field<'_>, groups: &BTreeMap<Name, UserGroup>) -> Vec<Name> {
    let checked = |(item, word): (Field<'_>, &str)| {
        check_user(&item, word, groups);
        word.into()
    };
    field.placed_words().into_iter().map(checked).collect()
}

pub(crate) fn read_user_groups(field: &Field<'_>) -> BTreeMap<Name, UserGroup> {
    let mut listed: Vec<(Name, Field<'_>, UserGroup)> = Vec::new();
    for item in field.items() {
        let mut section = item.section();
        let name = section.name("user group", |name| listed.iter().any(|(n, ..)| **n == *name));
        let members = section.get("members");
        let group = UserGroup {
            user_max_slots: section.get("usermaxslots").number(),
            administrators: listed_users(&section.get("administrator"), &BTreeMap::new()),
            ..UserGroup::default()
        };
        section.get("description").phrase();
        section.finish(&[]);
        listed.extend(name.map(|name| (name, members, group)));
    }
    let mut groups = BTreeMap::<Name, UserGroup>::new();
    for (name, members, mut group) in dependencies_first(listed) {
        for (item, word) in members.placed_words() {
            if word.eq_ignore_ascii_case("@system") {
                group.system_groups.insert(name.clone());
            } else if word.starts_with(['@', '~']) {
                item.error(format!("`{word}` is not a user, a user group or `@system`"));
            } else if let Some(inner) = groups.get(word) {
                if !item.may_expand(inner.members.len() + inner.system_groups.len()) {
                    break;
                }
                group.members.extend(inner.members.iter().cloned());
                group.system_groups.extend(inner.system_groups.iter().cloned());
            } else if word.eq_ignore_ascii_case("all") {
                group.members.insert("all".into());
            } else {
                check_user(&item, word, &BTreeMap::new());
                group.members.insert(word.into());
            }
        }
        groups.insert(name, group);
    }
    groups
}
