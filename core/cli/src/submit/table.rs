//! Options declared as data, and the reader of a command line. Help and the manual come from the same tables.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use capstan_model::names;

use super::Draft;
use crate::help;

/// How the options that help lists have their statuses begin, and the heading of each.
pub(crate) const SECTIONS: [(&str, &str); 2] =
    [("honoured", "Options"), ("recorded", "Only recorded, as labels")];
const HELP_COLUMN: usize = 30;
const HELP_WIDTH: usize = 100;
const DASHES: [char; 6] = ['\u{2010}', '\u{2011}', '\u{2012}', '\u{2013}', '\u{2014}', '\u{2212}'];

/// An option's names; its value's, which is empty for a flag and in brackets if it may be left out;
/// the commands that take it; its help; and its effect.
pub(crate) struct Opt<D>(
    pub(crate) &'static str,
    pub(crate) &'static str,
    pub(crate) &'static str,
    pub(crate) &'static str,
    pub(crate) Effect<D>,
);

pub(crate) enum Effect<D> {
    Flag(fn(&mut D)),
    /// A path or a command, which may be any bytes.
    Bytes(fn(&mut D, OsString)),
    Text(fn(&mut D, &str) -> Result<()>),
    /// It is harmless, and becomes a label of the job's under its last name. Its names must therefore
    /// be spellings of one option.
    Recorded,
    /// The same, though it would change the job elsewhere. Its help is given as a warning.
    Warned,
    /// Its help says why.
    Refused,
}

/// What may follow an option's name in the same word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// Only a number: `-ext` is more likely an option that Capstan lacks than `-e xt`.
    Native,
    /// A value or more letters, unless the whole word is an option.
    Lsf,
    /// The same, and a long name may be cut short.
    Gnu,
}

/// A command whose options are in tables, and are read into a `D`.
pub(crate) struct Syntax<D: 'static> {
    pub(crate) name: &'static str,
    pub(crate) style: Style,
    pub(crate) intro: &'static str,
    pub(crate) tables: &'static [&'static [Opt<D>]],
}

/// For an option that only keeps its value.
pub(crate) fn put<T>(place: &mut Option<T>, value: impl Into<T>) -> Result<()> {
    *place = Some(value.into());
    Ok(())
}

impl<D> Opt<D> {
    fn names(&self) -> impl Iterator<Item = &'static str> + use<D> {
        self.0.split(", ")
    }

    pub(crate) fn status(&self) -> &'static str {
        match self.4 {
            Effect::Recorded => "recorded",
            Effect::Warned => "recorded, with a warning",
            Effect::Refused => "refused",
            _ => "honoured",
        }
    }
}

impl<D: AsMut<Draft>> Syntax<D> {
    pub(crate) fn options(&self) -> impl Iterator<Item = &'static Opt<D>> + Clone + use<D> {
        let name = self.name;
        let all = self.tables.iter().flat_map(|table| table.iter());
        all.filter(move |option| option.2.split(' ').any(|taker| taker == name))
    }

    pub(crate) fn options_that_are(
        &self,
        status: &'static str,
    ) -> impl Iterator<Item = &'static Opt<D>> + use<D> {
        self.options().filter(move |option| option.status().starts_with(status))
    }

    fn exactly(&self, name: &[u8]) -> Option<&'static Opt<D>> {
        self.options().find(|option| option.names().any(|own| own.as_bytes() == name))
    }

    fn unknown(&self, name: &str) -> anyhow::Error {
        let long = self.options().flat_map(Opt::names).filter(|own| own.len() > 3);
        let near = names::did_you_mean(name, long);
        anyhow!("there is no option `{name}`{}; --help lists them", near.trim_end_matches('?'))
    }

    fn long(&self, name: &str) -> Result<&'static Opt<D>> {
        let longer = |option: &'static Opt<D>| {
            Some((option.names().find(|own| own.starts_with(name))?, option))
        };
        let fitting: Vec<_> =
            self.options().filter(|_| self.style == Style::Gnu).filter_map(longer).collect();
        match (self.exactly(name.as_bytes()), &fitting[..]) {
            (Some(option), _) | (None, &[(_, option)]) => Ok(option),
            (None, []) => Err(self.unknown(name)),
            _ => bail!(
                "`{name}` could be {}",
                fitting.iter().map(|it| it.0).collect::<Vec<_>>().join(" or ")
            ),
        }
    }

    /// Takes the options at the start of `words`, and gives the words that follow them.
    pub(crate) fn read<'w>(
        &self,
        into: &mut D,
        mut words: &'w [OsString],
    ) -> Result<&'w [OsString]> {
        while let [word, rest @ ..] = words {
            let (bytes, text) = (word.as_bytes(), word.to_string_lossy());
            let (name, value) = match bytes.iter().position(|byte| *byte == b'=') {
                Some(at) => (String::from_utf8_lossy(&bytes[..at]), Some(&bytes[at + 1..])),
                None => (text.clone(), None),
            };
            if word == "--" {
                return Ok(rest);
            } else if name.strip_prefix('-').unwrap_or(&name).starts_with(DASHES)
                || (name.starts_with("--") && name.contains(DASHES))
            {
                bail!("`{text}` has a typographic dash; write a plain -");
            } else if !text.starts_with('-') || word == "-" {
                break;
            }
            words = rest;
            match self.exactly(bytes) {
                Some(option) => apply(option, &name, None, &mut words, into)?,
                None if text.starts_with("--") => {
                    apply(self.long(&name)?, &name, value, &mut words, into)?
                }
                None => self.read_letters(bytes, &mut words, into)?,
            }
        }
        Ok(words)
    }

    /// Reads a word such as `-n4` or `-Hvp1`.
    fn read_letters(&self, word: &[u8], words: &mut &[OsString], into: &mut D) -> Result<()> {
        let may_join = self.style != Style::Native || word.get(2).is_some_and(u8::is_ascii_digit);
        let mut letters = &word[1..];
        while let [letter, rest @ ..] = letters {
            let option = self.exactly(&[b'-', *letter]).filter(|_| may_join);
            let option = option.ok_or_else(|| self.unknown(&String::from_utf8_lossy(word)))?;
            let joined = Some(rest).filter(|rest| !rest.is_empty() && !option.1.is_empty());
            apply(option, &format!("-{}", *letter as char), joined, words, into)?;
            letters = if joined.is_some() { &[] } else { rest };
        }
        Ok(())
    }

    /// Prints the help or the version, if one was asked for.
    pub(crate) fn print_help_or_version(&self, draft: &Draft) -> Option<Result<u8>> {
        let version = match self.style {
            Style::Gnu => format!("slurm {}", crate::slurm::RELEASE),
            _ => format!("{} {}", self.name, env!("CARGO_PKG_VERSION")),
        };
        let text =
            draft.wants_help.then(|| self.help()).or(draft.wants_version.then_some(version))?;
        Some(crate::output::print_lines(text.lines()).map(|()| 0))
    }

    pub(crate) fn intro(&self) -> String {
        self.intro.replace("{name}", self.name)
    }

    fn help(&self) -> String {
        let line = |Opt(names, value, _, help, _): &Opt<D>| {
            let gap = if value.starts_with('[') { "" } else { " " };
            let usage = format!("  {names}{gap}{value}");
            let help = help::wrap(help, HELP_COLUMN, HELP_WIDTH);
            match usage.len() < HELP_COLUMN {
                true => format!("\n{usage:HELP_COLUMN$}{help}"),
                false => format!("\n{}\n{:HELP_COLUMN$}{help}", usage.trim_end(), ""),
            }
        };
        let section = |(status, heading)| {
            let lines: String = self.options_that_are(status).map(line).collect();
            if lines.is_empty() { lines } else { format!("\n\n{heading}:{lines}") }
        };
        let sections = SECTIONS.map(section).concat();
        format!("{}{sections}\n\n{}", self.intro(), help::footer(self.name))
    }
}

fn apply<D: AsMut<Draft>>(
    option: &Opt<D>,
    name: &str,
    joined: Option<&[u8]>,
    words: &mut &[OsString],
    into: &mut D,
) -> Result<()> {
    let Opt(_, value_name, _, help, effect) = option;
    let (joined, needs_value) =
        (joined.map(OsStr::from_bytes), !value_name.is_empty() && !value_name.starts_with('['));
    ensure!(!matches!(effect, Effect::Refused), "{name} is not supported: {help}");
    ensure!(joined.is_none() || !value_name.is_empty(), "{name} takes no value");
    let value = match needs_value {
        true => joined
            .or_else(|| Some(words.split_off_first()?))
            .filter(|value| {
                !value.as_bytes().trim_ascii().is_empty() || matches!(effect, Effect::Recorded)
            })
            .with_context(|| format!("{name} needs a value: {value_name}"))?,
        false => joined.unwrap_or_default(),
    };
    match effect {
        Effect::Flag(apply) => apply(into),
        Effect::Bytes(apply) => apply(into, value.to_owned()),
        Effect::Text(apply) => {
            apply(into, &value.to_string_lossy()).map_err(|error| anyhow!("{name}: {error}"))?
        }
        Effect::Recorded | Effect::Warned | Effect::Refused => {
            let (draft, key) =
                (into.as_mut(), option.names().last().unwrap_or(name).trim_start_matches('-'));
            let value = if value_name.is_empty() { "yes".into() } else { value.to_string_lossy() };
            draft.options.labels.insert(key.into(), value.into());
            matches!(effect, Effect::Warned)
                .then(|| draft.warn(format!("{name} has no effect: {help}")));
        }
    }
    Ok(())
}
