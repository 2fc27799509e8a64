//! The syntax of slurm.conf.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use capstan_model::text::{self, Place};

use super::items::{Item, Items, Report};
use crate::slurm::read_text;

const MAX_INCLUDE_DEPTH: usize = 16;

/// A node, node set or partition: its name, and the values of `DEFAULT` lines before its own.
pub(super) type Entry<'a> = (Item<'a>, Items<'a>);

/// A whole file, with those that it includes.
#[derive(Default)]
pub(super) struct Conf<'a> {
    pub(super) cluster: Vec<Item<'a>>,
    pub(super) nodes: Vec<Entry<'a>>,
    pub(super) node_sets: Vec<Entry<'a>>,
    pub(super) partitions: Vec<Entry<'a>>,
    defaults: [Vec<Item<'a>>; 2],
    /// The files that are being read.
    open: Vec<PathBuf>,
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

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()))
}

/// The key that the text begins with, and what follows its `=`.
fn key(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let (key, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_')?);
    Some((key, rest.trim_start().strip_prefix('=')?)).filter(|_| !key.is_empty())
}

/// The value that the text begins with, and what follows it.
fn value<'t>(of: &str, text: &'t str) -> Result<(String, &'t str), String> {
    if let Some(quote) = text.trim_start().chars().next().filter(|c| ['"', '\''].contains(c)) {
        let closed = text.trim_start()[1..].split_once(quote);
        let (value, rest) = closed.ok_or(format!("{of}: a quote is not closed"))?;
        return Ok((value.trim().into(), rest));
    }
    // Some lists are of pairs, which look like keys.
    let has_pairs =
        ["parameters", "tres", "weights"].iter().any(|end| of.to_lowercase().ends_with(end));
    if text.starts_with(char::is_whitespace) && key(text).is_some() && !has_pairs {
        return Ok((String::new(), text));
    }
    let (first, mut rest) = first_word(text);
    let mut value = first.to_owned();
    loop {
        let (word, after) = first_word(rest);
        let has_comma = value.ends_with(',') || word.starts_with(',');
        // Any other word could be a key that lacks its `=`, but a node that is not defined will show.
        let goes_on = match key(rest) {
            Some(_) => has_comma && has_pairs,
            None => has_comma || of.eq_ignore_ascii_case("nodes"),
        };
        if word.is_empty() || !goes_on {
            return Ok((value, rest));
        }
        value.extend([if has_comma { "" } else { "," }, word]);
        rest = after;
    }
}

fn items<'a>(mut line: &str, place: &Place, report: &'a Report) -> Vec<Item<'a>> {
    let mut items = Vec::new();
    while !line.trim().is_empty() {
        let Some((key, rest)) = key(line) else {
            let start = line;
            while !line.trim().is_empty() && key(line).is_none() {
                line = first_word(line).1;
            }
            let stray = start[..start.len() - line.len()].trim();
            let hint =
                if items.is_empty() { "" } else { "; a list takes commas, and text takes quotes" };
            match text::is_garbled(stray) {
                true => report.mistake(place, text::NOT_UTF8),
                false => report.mistake(place, format!("`{stray:.60}` is not KEY=VALUE{hint}")),
            }
            continue;
        };
        let Some((value, rest)) = report.mistakes.borrow_mut().check(place, value(key, rest))
        else {
            break;
        };
        items.push(Item { key: key.into(), value, place: place.clone(), report });
        line = rest;
    }
    items
}

impl<'a> Conf<'a> {
    /// Fails only if this very file cannot be read. The mistakes in it go to the report.
    pub(super) fn read(&mut self, path: &Path, report: &'a Report) -> Result<()> {
        let (text, real) = (read_text(path)?, path.canonicalize()?);
        ensure!(!self.open.contains(&real), "{} includes itself", path.display());
        ensure!(self.open.len() <= MAX_INCLUDE_DEPTH, "includes are over {MAX_INCLUDE_DEPTH} deep");
        self.open.push(real);
        let file = Place::file(path.display());
        for (line, number) in logical_lines(&text) {
            let place = file.at(number);
            match first_word(&line) {
                (word, name) if word.eq_ignore_ascii_case("include") => {
                    if let Err(error) = self.read(&self.included(path, name), report) {
                        report.mistake(&place, format!("{error:#}"));
                    }
                }
                _ => self.add(items(&line, &place, report)),
            }
        }
        self.open.pop();
        Ok(())
    }

    fn included(&self, from: &Path, name: &str) -> PathBuf {
        let cluster = self.cluster.iter().rfind(|item| item.is("ClusterName"));
        let name = name.trim().trim_matches(['"', '\'']);
        let named = from.with_file_name(name.replace("%c", cluster.map_or("", |it| &it.value)));
        // A copy of a site's files still names them where they stood.
        let beside = named.file_name().map(|name| from.with_file_name(name));
        beside.filter(|beside| !named.exists() && beside.exists()).unwrap_or(named)
    }

    fn add(&mut self, mut items: Vec<Item<'a>>) {
        let Some(first) = items.first().cloned() else { return };
        let starts = |key: &&str| text::is_slip(&first.key, key);
        let Some(kind) = ["NodeName", "PartitionName", "NodeSet"].into_iter().find(starts) else {
            return self.cluster.extend(items);
        };
        if !first.is(kind) {
            first.check::<()>(Err(format!("unknown key; did you mean `{kind}`?")));
        }
        items.remove(0);
        let (list, defaults) = match kind {
            "NodeName" => (&mut self.nodes, &mut self.defaults[0]),
            "PartitionName" => (&mut self.partitions, &mut self.defaults[1]),
            _ => return self.node_sets.push((first, Items::new(items))),
        };
        if first.says(&["default"]) {
            defaults.extend(items)
        } else {
            list.push((first, Items::new([defaults.clone(), items].concat())))
        }
    }
}
