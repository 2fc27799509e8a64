//! Resolves a list of hosts to the hosts that it stands for.

use std::collections::BTreeMap;

use capstan_model::{Name, names, text::MAX_MISTAKES};

use crate::{Cluster, Config, reader::Field};

/// Words with a meaning of their own in a list of hosts.
pub(crate) const KEYWORDS: [&str; 3] = ["all", "others", "none"];

/// To look for a near miss costs this many times as much, for each host, as to list that host.
const SUGGESTION_COST: usize = 10;

/// Hosts, each with its `+` level of preference; an unmarked host has 0.
pub type HostSet = BTreeMap<Name, u32>;

impl Config {
    /// Resolves a list of hosts, ranges, groups, `all`, `others`, `none`, `~name` and `name+N`.
    pub fn host_set(&self, words: &[&str]) -> Result<HostSet, String> {
        self.host_set_counting(words, &mut 0)
    }

    /// As [`Self::host_set`]. Adds to `work` the names that it went through, even if it fails.
    pub fn host_set_counting(&self, words: &[&str], work: &mut usize) -> Result<HostSet, String> {
        host_set(words, &self.cluster, &self.host_groups, 1, work)
            .map_err(|mut all| all.remove(0).1)
    }
}

/// The hosts that a field lists; `None` if it lists nothing.
pub(crate) fn listed_hosts(
    field: &Field<'_>,
    cluster: &Cluster,
    groups: &BTreeMap<Name, HostSet>,
) -> Option<HostSet> {
    let (items, words): (Vec<_>, Vec<_>) = field.placed_words().into_iter().unzip();
    if words.is_empty() || !field.may_expand(0) {
        return None;
    }
    let mut work = 0;
    let set = host_set(&words, cluster, groups, MAX_MISTAKES, &mut work);
    field.may_expand(work);
    set.map_err(|all| all.into_iter().for_each(|(nth, why)| items[nth].error(why))).ok()
}

/// Its errors are the position of each word that is wrong, and why.
fn host_set(
    words: &[&str],
    cluster: &Cluster,
    groups: &BTreeMap<Name, HostSet>,
    most_wrong: usize,
    work: &mut usize,
) -> Result<HostSet, Vec<(usize, String)>> {
    let all = &cluster.host_names;
    // A keyword may be in any letter case, unless a host or a group is called just that.
    let is_keyword = |word: &str, keyword: &str| {
        let is_name = || groups.contains_key(word) || all.contains(word);
        word.eq_ignore_ascii_case(keyword) && !is_name()
    };
    let mut count = 0;
    let mut resolve = |word: &str| -> Result<Vec<Name>, String> {
        let mut hosts = Vec::new();
        let range = names::expand_range(word).map_err(|error| error.to_string())?;
        *work += range.len();
        for name in range {
            let (name, before) = (Name::from(name), hosts.len());
            match groups.get(&name) {
                Some(group) => hosts.extend(group.keys().cloned()),
                None if all.contains(&name) => hosts.push(name),
                None if is_keyword(&name, "all") => hosts.extend(all.iter().cloned()),
                None if is_keyword(&name, "none") => {}
                None => {
                    *work += SUGGESTION_COST * all.len();
                    let near = names::did_you_mean(&name, groups.keys().chain(all));
                    return Err(format!("no host or host group is called `{name}`{near}"));
                }
            }
            // A name counts even if it stands for no host, as an empty group's does.
            let added = (hosts.len() - before).max(1);
            *work += added - 1;
            count += added;
            if count > names::MAX_LIST {
                return Err(format!("the list of hosts stands for more than {}", names::MAX_LIST));
            }
        }
        Ok(hosts)
    };

    // A list that only takes away starts from the whole cluster.
    let mut others = words.iter().all(|word| word.starts_with('~')).then_some(0);
    let (mut set, mut removed) = (HostSet::new(), Vec::new());
    let mut take = |word: &str| {
        let (word, level) = match word.rsplit_once('+') {
            None => (word, Ok(0)),
            Some((word, "")) => (word, Ok(1)),
            Some((name, level)) => {
                (name, level.parse().map_err(|_| format!("in `{word}`, `+` takes a whole number")))
            }
        };
        let level = level?;
        match word.strip_prefix('~') {
            Some(word) => removed.extend(resolve(word)?),
            None if is_keyword(word, "others") => others = Some(level),
            None => resolve(word)?.into_iter().for_each(|host| {
                set.entry(host).and_modify(|old| *old = level.max(*old)).or_insert(level);
            }),
        }
        Ok(())
    };
    let wrong = words.iter().enumerate().filter_map(|(nth, word)| Some((nth, take(word).err()?)));
    let wrong: Vec<_> = wrong.take(most_wrong).collect();
    if !wrong.is_empty() {
        return Err(wrong);
    } else if let Some(level) = others {
        *work += all.len();
        all.iter().for_each(|host| _ = set.entry(host.clone()).or_insert(level));
    }
    removed.iter().for_each(|host| _ = set.remove(host));
    Ok(set)
}
