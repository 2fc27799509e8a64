//! Resolves a list of hosts, such as `c[01-10] gpus+2 others ~login`, to the hosts that it means.
//!
//! A word is a host, a range, a host group, `all`, `none` or `others`. The prefix `~` excludes a
//! word's hosts, and the suffix `+N` gives them preference level N; a bare `+` is level 1.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{Name, names, text::MAX_MISTAKES};

use crate::{Cluster, reader::Field};

/// The words that have a special meaning in a list of hosts.
pub(crate) const KEYWORDS: [&str; 3] = ["all", "others", "none"];

/// The work that is counted for each host of the cluster when a misspelt name needs a "did you
/// mean" suggestion. Listing a host counts as 1.
const SUGGESTION_COST: usize = 10;

/// A set of hosts, each with its preference level. A host without a `+` has level 0.
pub type HostSet = BTreeMap<Name, u32>;

/// A word of a list that could not be resolved.
pub(crate) struct BadWord {
    index: usize,
    pub(crate) message: String,
}

/// Reads the hosts that a field lists. Returns `None` if the field lists nothing or has a mistake.
pub(crate) fn listed_hosts(
    field: &Field<'_>,
    cluster: &Cluster,
    groups: &BTreeMap<Name, HostSet>,
) -> Option<HostSet> {
    let (items, words): (Vec<_>, Vec<_>) = field.words_with_items().into_iter().unzip();
    if words.is_empty() || field.is_over_expansion_limit() {
        return None;
    }
    let mut work = 0;
    let resolved = resolve(&words, cluster, groups, MAX_MISTAKES, &mut work);
    field.count_expansion(work);
    match resolved {
        Ok(hosts) => Some(hosts),
        Err(bad_words) => {
            for word in bad_words {
                items[word.index].error(word.message);
            }
            None
        }
    }
}

/// Resolves a list, or returns its bad words, stopping after `max_errors` of them. Either way, adds
/// the number of names visited to `work`.
pub(crate) fn resolve(
    words: &[&str],
    cluster: &Cluster,
    groups: &BTreeMap<Name, HostSet>,
    max_errors: usize,
    work: &mut usize,
) -> Result<HostSet, Vec<BadWord>> {
    // A list that only excludes hosts starts from the whole cluster.
    let only_excludes = words.iter().all(|word| word.starts_with('~'));
    let mut resolver = Resolver {
        all_hosts: &cluster.host_names,
        groups,
        work,
        expanded_names: 0,
        included: HostSet::new(),
        excluded: Vec::new(),
        others_level: only_excludes.then_some(0),
    };
    let mut bad_words = Vec::new();
    for (index, word) in words.iter().enumerate() {
        if let Err(message) = resolver.add_word(word) {
            bad_words.push(BadWord { index, message });
            if bad_words.len() == max_errors {
                break;
            }
        }
    }
    if bad_words.is_empty() { Ok(resolver.finish()) } else { Err(bad_words) }
}

/// The state of a list that is being resolved, word by word.
struct Resolver<'a> {
    all_hosts: &'a BTreeSet<Name>,
    groups: &'a BTreeMap<Name, HostSet>,
    work: &'a mut usize,
    /// How many names the words so far stand for, counting repeats.
    expanded_names: usize,
    included: HostSet,
    excluded: Vec<Name>,
    /// The level of the hosts that no word names, or `None` if the list leaves those hosts out.
    others_level: Option<u32>,
}

impl Resolver<'_> {
    fn add_word(&mut self, word: &str) -> Result<(), String> {
        let (word, level) = split_level(word)?;
        if let Some(word) = word.strip_prefix('~') {
            let hosts = self.expand(word)?;
            self.excluded.extend(hosts);
        } else if self.is_keyword(word, "others") {
            self.others_level = Some(level);
        } else {
            for host in self.expand(word)? {
                let highest_level = self.included.entry(host).or_default();
                *highest_level = level.max(*highest_level);
            }
        }
        Ok(())
    }

    /// A keyword may be in any letter case, unless a host or a group has exactly that name.
    fn is_keyword(&self, word: &str, keyword: &str) -> bool {
        word.eq_ignore_ascii_case(keyword)
            && !self.groups.contains_key(word)
            && !self.all_hosts.contains(word)
    }

    /// Expands a word, without its `~` and `+`, to hosts.
    fn expand(&mut self, word: &str) -> Result<Vec<Name>, String> {
        let range = names::expand_range(word).map_err(|error| error.to_string())?;
        *self.work += range.len();
        let mut hosts = Vec::new();
        for name in range {
            let name = Name::from(name);
            let len_before = hosts.len();
            if let Some(group) = self.groups.get(&name) {
                hosts.extend(group.keys().cloned());
            } else if self.all_hosts.contains(&name) {
                hosts.push(name);
            } else if self.is_keyword(&name, "all") {
                hosts.extend(self.all_hosts.iter().cloned());
            } else if !self.is_keyword(&name, "none") {
                *self.work += SUGGESTION_COST * self.all_hosts.len();
                let suggestion =
                    names::did_you_mean(&name, self.groups.keys().chain(self.all_hosts));
                return Err(format!("no host or host group is called `{name}`{suggestion}"));
            }
            // A name counts once even if it stands for no host, as the name of an empty group does.
            let added = (hosts.len() - len_before).max(1);
            // The name itself was already counted as work, with its range.
            *self.work += added - 1;
            self.expanded_names += added;
            if self.expanded_names > names::MAX_LIST {
                return Err(format!("the list of hosts stands for more than {}", names::MAX_LIST));
            }
        }
        Ok(hosts)
    }

    /// Applies `others` and the exclusions last, so that their place in the list does not matter.
    fn finish(self) -> HostSet {
        let mut hosts = self.included;
        if let Some(level) = self.others_level {
            *self.work += self.all_hosts.len();
            for host in self.all_hosts {
                hosts.entry(host.clone()).or_insert(level);
            }
        }
        for host in &self.excluded {
            hosts.remove(host);
        }
        hosts
    }
}

/// Splits `name+N` into the name and its preference level.
fn split_level(word: &str) -> Result<(&str, u32), String> {
    match word.rsplit_once('+') {
        None => Ok((word, 0)),
        Some((name, "")) => Ok((name, 1)),
        Some((name, level)) => match level.parse() {
            Ok(level) => Ok((name, level)),
            Err(_) => Err(format!("in `{word}`, `+` takes a whole number")),
        },
    }
}
