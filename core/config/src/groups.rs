//! Reads the `hostgroups` and `usergroups` sections, and lists of users.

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
    /// The users that the file lists, directly or through other groups.
    pub members: BTreeSet<Name>,
    /// The operating system's groups whose members also belong. The controller looks them up.
    pub system_groups: BTreeSet<Name>,
    /// The members that the controller found in `system_groups`.
    pub system_members: BTreeSet<Name>,
    /// The ids of `system_groups`. The system does not list a user as a member of the user's
    /// primary group, so such a user is recognized by group id.
    pub system_gids: BTreeSet<u32>,
    /// The most slots that each member may hold in the cluster.
    pub user_max_slots: Option<u32>,
    /// The users who may control the members' jobs.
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

/// A group whose members are not resolved yet, because they may name other groups.
struct UnresolvedGroup<'a, Settings> {
    name: Name,
    members: Field<'a>,
    /// The values of the group's other keys.
    settings: Settings,
}

impl<Settings> UnresolvedGroup<'_, Settings> {
    /// Whether the members name any of `groups`, other than this group itself.
    fn names_any_of(&self, groups: &BTreeSet<Name>) -> bool {
        let mut names = self.members.words().into_iter().map(|word| word.trim_start_matches('~'));
        names.any(|name| name != &*self.name && groups.contains(name))
    }
}

/// Sorts groups so that each comes after the groups that it names. Groups that name each other
/// have no such order, so the first unsorted group is reported and dropped until the rest do.
fn dependencies_first<Settings>(
    mut unsorted: Vec<UnresolvedGroup<'_, Settings>>,
) -> Vec<UnresolvedGroup<'_, Settings>> {
    let mut sorted = Vec::new();
    while !unsorted.is_empty() {
        let unsorted_names = unsorted.iter().map(|group| group.name.clone()).collect();
        let ready: Vec<_> =
            unsorted.extract_if(.., |group| !group.names_any_of(&unsorted_names)).collect();
        if ready.is_empty() {
            let UnresolvedGroup { name, members, .. } = unsorted.remove(0);
            members.error(format!("group `{name}` leads back to itself through other groups"));
        }
        sorted.extend(ready);
    }
    sorted
}

pub(crate) fn read_host_groups(field: &Field<'_>, cluster: &Cluster) -> BTreeMap<Name, HostSet> {
    let mut unresolved: Vec<UnresolvedGroup<'_, ()>> = Vec::new();
    for item in field.items() {
        let mut section = item.section();
        let is_taken = |name: &str| unresolved.iter().any(|group| *group.name == *name);
        let name = section.name("host group", is_taken);
        let members = section.get("members");
        // A description is for readers of the file, so it is validated and then ignored.
        section.get("description").phrase();
        section.finish(&[]);
        let Some(name) = name else { continue };
        if KEYWORDS.contains(&&*name) || cluster.host_names.contains(&name) {
            item.error(format!("`{name}` already stands for a host or hosts; rename the group"));
        }
        unresolved.push(UnresolvedGroup { name, members, settings: () });
    }
    let mut groups = BTreeMap::new();
    for group in dependencies_first(unresolved) {
        let hosts = listed_hosts(&group.members, cluster, &groups);
        groups.insert(group.name, hosts.unwrap_or_default());
    }
    groups
}

pub(crate) fn read_user_groups(field: &Field<'_>) -> BTreeMap<Name, UserGroup> {
    let mut unresolved: Vec<UnresolvedGroup<'_, UserGroup>> = Vec::new();
    for item in field.items() {
        let mut section = item.section();
        let is_taken = |name: &str| unresolved.iter().any(|group| *group.name == *name);
        let name = section.name("user group", is_taken);
        let members = section.get("members");
        let settings = UserGroup {
            user_max_slots: section.get("usermaxslots").number(),
            administrators: listed_users(&section.get("administrator"), &BTreeMap::new()),
            ..UserGroup::default()
        };
        section.get("description").phrase();
        section.finish(&[]);
        if let Some(name) = name {
            unresolved.push(UnresolvedGroup { name, members, settings });
        }
    }
    let mut groups = BTreeMap::new();
    for group in dependencies_first(unresolved) {
        groups.insert(group.name.clone(), resolve_user_group(group, &groups));
    }
    groups
}

/// Fills in a user group's members. `resolved` already holds every group that the members name.
fn resolve_user_group(
    unresolved: UnresolvedGroup<'_, UserGroup>,
    resolved: &BTreeMap<Name, UserGroup>,
) -> UserGroup {
    let mut group = unresolved.settings;
    for (item, word) in unresolved.members.words_with_items() {
        if word.eq_ignore_ascii_case("@system") {
            group.system_groups.insert(unresolved.name.clone());
        } else if word.starts_with(['@', '~']) {
            item.error(format!("`{word}` is not a user, a user group or `@system`"));
        } else if let Some(inner) = resolved.get(word) {
            item.count_expansion(inner.members.len() + inner.system_groups.len());
            if item.is_over_expansion_limit() {
                break;
            }
            group.members.extend(inner.members.iter().cloned());
            group.system_groups.extend(inner.system_groups.iter().cloned());
        } else if word.eq_ignore_ascii_case("all") {
            group.members.insert("all".into());
        } else {
            check_user_name(&item, word, &BTreeMap::new());
            group.members.insert(word.into());
        }
    }
    group
}

/// Reads the users and user groups that a field lists.
pub(crate) fn listed_users(field: &Field<'_>, groups: &BTreeMap<Name, UserGroup>) -> Vec<Name> {
    let mut users = Vec::new();
    for (item, word) in field.words_with_items() {
        check_user_name(&item, word, groups);
        users.push(word.into());
    }
    users
}

/// Reports a name that has stray punctuation, and warns of a name that looks like a misspelt group.
/// Any word could be a login, so without this check a typing mistake would silently lock users out.
pub(crate) fn check_user_name(field: &Field<'_>, word: &str, groups: &BTreeMap<Name, UserGroup>) {
    let is_stray = |c: &char| !c.is_alphanumeric() && (!c.is_ascii() || ";|'\"".contains(*c));
    if let Some(mark) = word.chars().find(is_stray) {
        field.error(format!(
            "`{word}` has a `{mark}` in it; put plain spaces or commas between names"
        ));
        return;
    }
    if groups.contains_key(word) || groups.values().any(|group| group.members.contains(word)) {
        return;
    }
    // Names that differ only in their digits, such as `lab` and `lab2`, are likely both meant.
    let without_digits = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    let candidates = groups.keys().filter(|group| without_digits(group) != without_digits(word));
    let suggestion = names::did_you_mean(word, candidates);
    if !suggestion.is_empty() {
        field.warn(format!("`{word}` is taken for a user{suggestion}"));
    }
}
