//! This module parses a command line by option tables, and prints the help that the tables give.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

use anyhow::{Result, anyhow, bail, ensure};
use capstan_model::names;

use super::opt::{Effect, Opt, Status, TableCommand, Value};
use crate::{
    draft::Draft,
    output::{print_lines, wrap},
};

/// The sections of a command's help: the statuses of the options that each lists, and its heading.
pub(crate) const SECTIONS: [(&[Status], &str); 2] = [
    (&[Status::Honoured], "Options"),
    (&[Status::Recorded, Status::Warned], "Only recorded, as labels"),
];

const HELP_COLUMN: usize = 30;

const HELP_WIDTH: usize = 100;

/// The typographic dashes that a word processor puts in the place of `-`.
const DASHES: [char; 6] = ['\u{2010}', '\u{2011}', '\u{2012}', '\u{2013}', '\u{2014}', '\u{2212}'];

/// What may follow an option's name in the same word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Only a number may follow, since `-ext` is more likely an option that Capstan lacks than
    /// `-e xt`.
    Native,
    /// A value or more option letters may follow, unless the whole word is an option.
    Lsf,
    /// A value or more option letters may follow, and a long name may be abbreviated.
    Gnu,
}

/// Returns the text that follows the options in the help of the named command. The executable
/// supplies this function, because only it knows every command's examples.
pub type HelpFooter = fn(&str) -> String;

/// The syntax of a command whose options are in tables, and are read into a `D`.
pub struct Syntax<D: 'static> {
    /// The command. Only the options that list it are taken from the tables.
    pub command: TableCommand,
    /// How the command's words are split into options.
    pub style: Style,
    /// The release that `--version` prints.
    pub release: &'static str,
    /// The start of the help: a summary, the usage, and details. `{name}` is the command's name.
    pub intro: &'static str,
    /// The tables of options, which several commands may share.
    pub tables: &'static [&'static [Opt<D>]],
}

impl<D: AsMut<Draft>> Syntax<D> {
    /// The name by which the command is run.
    pub fn name(&self) -> &'static str {
        self.command.name()
    }

    /// The options that the command takes, in the order of its tables.
    pub fn options(&self) -> impl Iterator<Item = &'static Opt<D>> + Clone + use<D> {
        let command = self.command;
        let all = self.tables.iter().flat_map(|table| table.iter());
        all.filter(move |option| option.commands.contains(&command))
    }

    /// The command's options that have one of these statuses.
    pub(crate) fn options_with(
        &self,
        statuses: &'static [Status],
    ) -> impl Iterator<Item = &'static Opt<D>> + use<D> {
        self.options().filter(move |option| statuses.contains(&option.status()))
    }

    fn exactly(&self, name: &[u8]) -> Option<&'static Opt<D>> {
        self.options().find(|option| option.spellings().any(|own| own.as_bytes() == name))
    }

    fn unknown(&self, name: &str) -> anyhow::Error {
        let long = self.options().flat_map(Opt::spellings).filter(|own| own.len() > 3);
        let near = names::did_you_mean(name, long);
        anyhow!("there is no option `{name}`{}; --help lists them", near.trim_end_matches('?'))
    }

    /// Finds a long option, whose name may be abbreviated in the GNU style.
    fn long(&self, name: &str) -> Result<&'static Opt<D>> {
        if let Some(option) = self.exactly(name.as_bytes()) {
            return Ok(option);
        }
        if self.style != Style::Gnu {
            return Err(self.unknown(name));
        }
        let completion = |option: &'static Opt<D>| {
            Some((option.spellings().find(|own| own.starts_with(name))?, option))
        };
        let fitting: Vec<_> = self.options().filter_map(completion).collect();
        match fitting[..] {
            [] => Err(self.unknown(name)),
            [(_, option)] => Ok(option),
            _ => {
                let spellings: Vec<_> = fitting.iter().map(|(spelling, _)| *spelling).collect();
                bail!("`{name}` could be {}", spellings.join(" or "))
            }
        }
    }

    /// Reads the options at the start of `words` into `into`, and returns the words that follow.
    pub fn read<'w>(&self, into: &mut D, mut words: &'w [OsString]) -> Result<&'w [OsString]> {
        while let [word, rest @ ..] = words {
            let bytes = word.as_bytes();
            let text = word.to_string_lossy();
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
            let option = match self.exactly(&[b'-', *letter]) {
                Some(option) if may_join => option,
                _ => return Err(self.unknown(&String::from_utf8_lossy(word))),
            };
            let joined = (!rest.is_empty() && option.value != Value::None).then_some(rest);
            apply(option, &format!("-{}", *letter as char), joined, words, into)?;
            letters = if joined.is_some() { &[] } else { rest };
        }
        Ok(())
    }

    /// Prints the help or the version, if either was asked for, and then returns the exit status.
    pub fn print_help_or_version(&self, draft: &Draft, footer: HelpFooter) -> Option<Result<u8>> {
        let version = match self.style {
            Style::Gnu => format!("slurm {}", self.release),
            _ => format!("{} {}", self.name(), self.release),
        };
        let text = if draft.wants_help {
            self.help(footer)
        } else if draft.wants_version {
            version
        } else {
            return None;
        };
        Some(print_lines(text.lines()).map(|()| 0))
    }

    /// The start of the help, with the name of the command filled in.
    pub(crate) fn intro(&self) -> String {
        self.intro.replace("{name}", self.name())
    }

    fn help(&self, footer: HelpFooter) -> String {
        let line = |Opt { names, value, help, .. }: &Opt<D>| {
            let gap = if matches!(value, Value::Optional(_)) { "" } else { " " };
            let usage = format!("  {names}{gap}{value}");
            let help = wrap(help, HELP_COLUMN, HELP_WIDTH);
            if usage.len() < HELP_COLUMN {
                format!("\n{usage:HELP_COLUMN$}{help}")
            } else {
                format!("\n{}\n{:HELP_COLUMN$}{help}", usage.trim_end(), "")
            }
        };
        let section = |(statuses, heading)| {
            let lines: String = self.options_with(statuses).map(line).collect();
            if lines.is_empty() { lines } else { format!("\n\n{heading}:{lines}") }
        };
        let sections = SECTIONS.map(section).concat();
        format!("{}{sections}\n\n{}", self.intro(), footer(self.name()))
    }
}

/// Applies one option. `name` is how the user spelt it, and `joined` is a value in the same word.
/// A required value that was not joined is taken from `words`.
fn apply<D: AsMut<Draft>>(
    option: &Opt<D>,
    name: &str,
    joined: Option<&[u8]>,
    words: &mut &[OsString],
    into: &mut D,
) -> Result<()> {
    let Opt { help, effect, .. } = option;
    ensure!(!matches!(effect, Effect::Refused), "{name} is not supported: {help}");
    ensure!(joined.is_none() || option.value != Value::None, "{name} takes no value");
    let joined = joined.map(OsStr::from_bytes);
    let value = match option.value {
        Value::Required(value_name) => {
            let may_be_blank = matches!(effect, Effect::Recorded);
            match joined.or_else(|| Some(words.split_off_first()?)) {
                Some(value) if may_be_blank || !value.as_bytes().trim_ascii().is_empty() => value,
                _ => bail!("{name} needs a value: {value_name}"),
            }
        }
        Value::None | Value::Optional(_) => joined.unwrap_or_default(),
    };
    match effect {
        Effect::Flag(apply) => apply(into),
        Effect::Bytes(apply) => apply(into, value.to_owned()),
        Effect::Text(apply) => {
            apply(into, &value.to_string_lossy()).map_err(|error| anyhow!("{name}: {error}"))?
        }
        Effect::Recorded | Effect::Warned | Effect::Refused => {
            let draft = into.as_mut();
            let key = option.spellings().last().unwrap_or(name).trim_start_matches('-');
            let value =
                if option.value == Value::None { "yes".into() } else { value.to_string_lossy() };
            draft.options.labels.insert(key.into(), value.into());
            if matches!(effect, Effect::Warned) {
                draft.warn(format!("{name} has no effect: {help}"));
            }
        }
    }
    Ok(())
}

/// The raw arguments of a command that parses them by an option table.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct RawArgs {
    /// See its own --help
    pub words: Vec<OsString>,
}
