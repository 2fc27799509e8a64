//! This module parses the syntax of slurm.conf.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use capstan_model::text::{self, Place};

use super::items::{Item, Items, Report};
use crate::text_file::read_text;

const MAX_INCLUDE_DEPTH: usize = 16;

/// A node, node set or partition: the item that names it, and its other items, which follow those
/// of earlier `DEFAULT` lines.
pub(super) type Entry<'a> = (Item<'a>, Items<'a>);

/// A whole slurm.conf, with the files that it includes.
#[derive(Default)]
pub(super) struct Conf<'a> {
    pub(super) cluster: Vec<Item<'a>>,
    pub(super) nodes: Vec<Entry<'a>>,
    pub(super) node_sets: Vec<Entry<'a>>,
    pub(super) partitions: Vec<Entry<'a>>,
    node_defaults: Vec<Item<'a>>,
    partition_defaults: Vec<Item<'a>>,
    /// The files that are being read, by which a loop of includes is detected.
    open: Vec<PathBuf>,
}

/// Removes comments and joins continued lines. Each line is returned with the number at which it
/// starts.
fn logical_lines(text: &str) -> Vec<(String, usize)> {
    let mut lines = Vec::<(String, usize)>::new();
    let mut continues = false;
    for (line, number) in text.lines().zip(1..) {
        let comment = line
            .match_indices('#')
            .find(|(at, _)| !line[..*at].ends_with('\\'))
            .map_or(line.len(), |(at, _)| at);
        let code = line[..comment].trim_end().replace("\\#", "#");
        let bare = code.strip_suffix('\\');
        let content = bare.unwrap_or(&code);
        match lines.last_mut() {
            // A list that is broken after a comma goes on in the same word.
            Some((open, _)) if continues && open.ends_with(',') => *open += content.trim_start(),
            Some((open, _)) if continues => *open += content,
            _ => lines.push((content.into(), number)),
        }
        continues = bare.is_some();
    }
    lines
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()))
}

/// Splits off the key that the text begins with, and returns it with what follows its `=`.
fn key(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let (key, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_')?);
    if key.is_empty() {
        return None;
    }
    Some((key, rest.trim_start().strip_prefix('=')?))
}

/// Splits off the value that the text begins with, and returns it with what follows it. `of` is the
/// value's key.
fn value<'t>(of: &str, text: &'t str) -> Result<(String, &'t str), String> {
    if let Some(quote) = text.trim_start().chars().next().filter(|c| ['"', '\''].contains(c)) {
        let closed = text.trim_start()[1..].split_once(quote);
        let (value, rest) = closed.ok_or(format!("{of}: a quote is not closed"))?;
        return Ok((value.trim().into(), rest));
    }
    // Some keys take lists of `NAME=VALUE` pairs, and such a pair looks like the next key.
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
        // A bare word continues the value only after a comma, or in `Nodes`. Elsewhere it could be
        // a key that lacks its `=`; in `Nodes` such a mistake shows up as an undefined node.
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
            if text::is_garbled(stray) {
                report.mistake(place, text::NOT_UTF8);
            } else {
                report.mistake(place, format!("`{stray:.60}` is not KEY=VALUE{hint}"));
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
    /// Reads a file and those that it includes. Fails only if this file itself cannot be read; the
    /// mistakes in it go to the report.
    pub(super) fn read(&mut self, path: &Path, report: &'a Report) -> Result<()> {
        let text = read_text(path)?;
        let real = path.canonicalize()?;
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
        // A copy of a site's files still includes them by their original paths, so a missing file
        // is also looked for beside the including file.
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
            "NodeName" => (&mut self.nodes, &mut self.node_defaults),
            "PartitionName" => (&mut self.partitions, &mut self.partition_defaults),
            _ => return self.node_sets.push((first, Items::new(items))),
        };
        if first.says(&["default"]) {
            defaults.extend(items)
        } else {
            list.push((first, Items::new([defaults.clone(), items].concat())))
        }
    }
}
