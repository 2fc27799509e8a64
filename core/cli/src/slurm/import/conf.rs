//! The syntax of slurm.conf.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use capstan_model::parse_slurm_duration;

use super::read_text;

const MAX_INCLUDE_DEPTH: usize = 16;

/// One `KEY=VALUE`.
#[derive(Clone)]
pub(super) struct Item {
    pub(super) key: String,
    pub(super) value: String,
    pub(super) place: String,
}

impl Item {
    pub(super) fn invalid(&self, why: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{}: {}: {why}", self.place, self.key)
    }

    pub(super) fn number(&self) -> Result<u64> {
        self.value
            .parse()
            .map_err(|_| self.invalid(format!("`{}` is not a whole number", self.value)))
    }

    pub(super) fn is_unlimited(&self) -> bool {
        ["infinite", "unlimited", "none", "-1"].contains(&&*self.value.to_ascii_lowercase())
    }

    /// Seconds, or `None` for no limit.
    pub(super) fn time(&self) -> Result<Option<u64>> {
        (!self.is_unlimited())
            .then(|| {
                parse_slurm_duration(&self.value)
                    .map(|span| span.as_secs())
                    .map_err(|why| self.invalid(why))
            })
            .transpose()
    }

    pub(super) fn is_yes(&self) -> bool {
        ["yes", "y", "true", "1", "up", "all", "any"].contains(&&*self.value.to_ascii_lowercase())
    }

    /// Its value as a list, in lower case.
    pub(super) fn words(&self) -> Vec<String> {
        self.value
            .split(',')
            .map(|word| word.trim().to_ascii_lowercase())
            .filter(|word| !word.is_empty())
            .collect()
    }
}

/// The items of one node, partition or the cluster. What is never taken is what the import leaves out.
#[derive(Clone, Default)]
pub(super) struct Items(pub(super) Vec<Item>);

impl Items {
    /// The last of a key, in any letter case.
    pub(super) fn take(&mut self, key: &str) -> Option<Item> {
        self.0.extract_if(.., |item| item.key.eq_ignore_ascii_case(key)).last()
    }

    pub(super) fn number(&mut self, key: &str) -> Result<Option<u64>> {
        self.take(key).map(|item| item.number()).transpose()
    }
}

/// A whole file. A node or partition has its name first, and the values of `DEFAULT` lines before its own.
#[derive(Default)]
pub(super) struct Conf {
    pub(super) cluster: Items,
    pub(super) nodes: Vec<(Item, Items)>,
    pub(super) node_sets: Vec<(Item, Items)>,
    pub(super) partitions: Vec<(Item, Items)>,
    defaults: [Items; 2],
}

/// Lines with comments removed and continuations joined, each with the number that it starts at.
fn logical_lines(text: &str) -> Vec<(String, usize)> {
    let (mut lines, mut continues) = (Vec::<(String, usize)>::new(), false);
    for (line, number) in text.lines().zip(1..) {
        let comment = line
            .match_indices('#')
            .find(|(at, _)| !line[..*at].ends_with('\\'))
            .map_or(line.len(), |(at, _)| at);
        let code = line[..comment].trim_end().replace("\\#", "#");
        let bare = code.strip_suffix('\\');
        match lines.last_mut().filter(|_| continues) {
            // A list that is broken after a comma goes on in the same word.
            Some((open, _)) if open.ends_with(',') => *open += bare.unwrap_or(&code).trim_start(),
            Some((open, _)) => *open += bare.unwrap_or(&code),
            None => lines.push((bare.unwrap_or(&code).into(), number)),
        }
        continues = bare.is_some();
    }
    lines
}

fn items(mut line: &str, place: &str) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    while !line.trim().is_empty() {
        let pair = line.split_once('=').filter(|(key, _)| key.split_whitespace().count() == 1);
        let (key, rest) =
            pair.with_context(|| format!("{place}: `{:.60}` is not KEY=VALUE", line.trim()))?;
        let is_empty = rest.starts_with(char::is_whitespace)
            && rest.split_whitespace().next().is_none_or(|word| word.contains('='));
        let value;
        (value, line) = match rest.trim_start().strip_prefix('"') {
            _ if is_empty => ("", rest),
            Some(quoted) => {
                quoted.split_once('"').with_context(|| format!("{place}: a quote is not closed"))?
            }
            None => {
                rest.trim_start().split_once(char::is_whitespace).unwrap_or((rest.trim_start(), ""))
            }
        };
        items.push(Item { key: key.trim().into(), value: value.into(), place: place.into() });
    }
    Ok(items)
}

impl Conf {
    pub(super) fn read(&mut self, path: &Path, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_INCLUDE_DEPTH, "{} includes itself", path.display());
        for (line, number) in logical_lines(&read_text(path)?) {
            let place = format!("{}, line {number}", path.display());
            if let Some((_, file)) = line
                .trim()
                .split_once(char::is_whitespace)
                .filter(|(word, _)| word.eq_ignore_ascii_case("include"))
            {
                let cluster = self
                    .cluster
                    .clone()
                    .take("ClusterName")
                    .map(|item| item.value)
                    .unwrap_or_default();
                let named =
                    path.with_file_name(file.trim().trim_matches('"').replace("%c", &cluster));
                // A copy of a site's files still names them where they stood.
                let beside = named
                    .file_name()
                    .map(|name| path.with_file_name(name))
                    .filter(|beside| !named.exists() && beside.exists());
                self.read(&beside.unwrap_or(named), depth + 1)
                    .map_err(|error| if depth == 0 { error.context(place) } else { error })?;
            } else if let [first, rest @ ..] = &items(&line, &place)?[..] {
                self.add(first.clone(), rest.to_vec());
            }
        }
        Ok(())
    }

    fn add(&mut self, first: Item, rest: Vec<Item>) {
        let (list, defaults) = match &*first.key.to_ascii_lowercase() {
            "nodename" => (&mut self.nodes, &mut self.defaults[0]),
            "partitionname" => (&mut self.partitions, &mut self.defaults[1]),
            "nodeset" => return self.node_sets.push((first, Items(rest))),
            _ => return self.cluster.0.extend([first].into_iter().chain(rest)),
        };
        if first.value.eq_ignore_ascii_case("default") {
            defaults.0.extend(rest)
        } else {
            list.push((first, Items([defaults.0.clone(), rest].concat())))
        }
    }
}
