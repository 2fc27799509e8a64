//! What comes from the declarations of the commands: help, man pages, completions and links.
//!
//! A command line is read by the bare declarations. These fuller ones are built only to be shown.

mod completions;
mod examples;
mod links;
mod man;
mod tables;

use clap::{Command, CommandFactory, Subcommand, builder::StyledStr};

pub(crate) use completions::Completions;
pub(crate) use links::Links;
pub(crate) use man::Man;

use crate::{
    Capstan,
    tools::{Dialect, Tool},
};

const ENVIRONMENT: &str = "Environment:
  CB_ENVDIR    The cluster's directory [default: ~/.local/state/capstan]
  CB_PATIENCE  How long to wait for a controller that is away [default: 60s]";

/// Where commands share a declaration: those that it does not suit, its words, and theirs.
#[rustfmt::skip]
const REWORDED: &[(&str, &str, &str)] = &[
    ("bjobs bhist bqueues bhosts", ". The b commands spell this", "; also spelt"),
    ("cqueues bqueues", "jobid stat job_name:20", "queue_name:20 njobs"),
    ("chosts bhosts", "jobid stat job_name:20", "host_name:20 status"),
    ("cinfo", "jobid stat job_name:20", "resource_name:20 type"),
    ("blaunch", "a shell line, or a program and its arguments", "the words of a shell line"),
    ("claunch", " blaunch joins its words into a line for the shell, and with no host runs that once for each of the job's slots.", ""),
];

/// The options that choose which commands to do something for.
#[derive(clap::Args)]
struct Dialects {
    /// Whose commands: the c commands, LSF's b and ls commands, or Slurm's s commands
    #[arg(long = "dialect", value_name = "NAMES", value_delimiter = ',', default_value = "native")]
    chosen: Vec<Dialect>,
}

impl Dialects {
    /// `capstan` itself is among the native ones.
    fn commands(&self) -> impl Iterator<Item = Command> {
        all().into_iter().filter(|command| self.chosen.contains(&Dialect::of(command.get_name())))
    }
}

/// Every command that has a name on a PATH, whole.
fn all() -> Vec<Command> {
    std::iter::once(capstan()).chain(tools().get_subcommands().cloned()).collect()
}

/// `capstan`, which only names the tools of LSF and Slurm.
pub(crate) fn capstan() -> Command {
    let named = |(heading, dialect)| {
        let names = Tool::names().into_iter().filter(|name| Dialect::of(name) == dialect);
        format!("{heading}:\n  {}", wrap(&names.collect::<Vec<_>>().join(" "), 2, 78))
    };
    let dialects = [("LSF's commands", Dialect::Lsf), ("Slurm's commands", Dialect::Slurm)];
    let capstan = Capstan::command().mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        let is_foreign = Tool::has_subcommand(&name) && Dialect::of(&name) != Dialect::Native;
        if is_foreign { command.hide(true) } else { command }
    });
    with_examples(capstan.after_help(dialects.map(named).join("\n\n")), "capstan")
}

/// Every tool, with those whose options are in tables.
pub(crate) fn tools() -> Command {
    let tabled = tables::commands();
    Tool::all().mut_subcommands(|declared| {
        let name = declared.get_name().to_owned();
        let tool = match tabled.iter().find(|tool| tool.get_name() == name) {
            Some(tool) => tool.clone(),
            None => reworded(declared, &name),
        };
        let tool = with_examples(tool, &name);
        let after = format!("{}\n\n{ENVIRONMENT}", text(tool.get_after_help()));
        tool.after_help(after)
    })
}

/// What follows the options in a tool's help.
pub(crate) fn afterword(name: &str) -> String {
    text(tools().find_subcommand(name).and_then(Command::get_after_help))
}

fn text(styled: Option<&StyledStr>) -> String {
    styled.map(StyledStr::to_string).unwrap_or_default()
}

/// Gives it and its subcommands their examples. `path` is the words that call it.
fn with_examples(command: Command, path: &str) -> Command {
    let own = command.get_after_help().map(StyledStr::to_string);
    let examples = examples::of(path).map(|lines| {
        lines.lines().fold(String::from("Examples:"), |all, line| format!("{all}\n  {line}"))
    });
    let sections: Vec<_> = own.into_iter().chain(examples).collect();
    command.after_help(sections.join("\n\n")).mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        with_examples(inner, &path)
    })
}

/// Makes a shared declaration speak as the tool of this name.
fn reworded(command: Command, name: &str) -> Command {
    let say = |styled: Option<&StyledStr>| {
        let own = REWORDED.iter().filter(|(tools, ..)| tools.split(' ').any(|tool| tool == name));
        let said = own.fold(styled?.to_string(), |said, (_, old, new)| said.replace(old, new));
        Some(StyledStr::from(if Dialect::of(name) == Dialect::Lsf { as_lsf(&said) } else { said }))
    };
    let (about, long_about) = (say(command.get_about()), say(command.get_long_about()));
    let command = about.into_iter().fold(command, Command::about);
    let command = long_about.into_iter().fold(command, Command::long_about);
    command.mut_subcommands(|inner| reworded(inner, name)).mut_args(|arg| {
        let (help, long_help) = (say(arg.get_help()), say(arg.get_long_help()));
        long_help
            .into_iter()
            .fold(help.into_iter().fold(arg, clap::Arg::help), clap::Arg::long_help)
    })
}

/// The text, with LSF's name for each native command that has one.
fn as_lsf(text: &str) -> String {
    let twin = |word: &str| match word {
        "cview" => Some("bpeek".into()),
        "csadmin" => Some("badmin".into()),
        _ => Some(format!("b{}", word.strip_prefix('c')?)).filter(|it| Tool::has_subcommand(it)),
    };
    let is_gap = |c: char| !c.is_ascii_alphanumeric();
    let piece = |piece: &str| {
        let (word, gap) = piece.split_at(piece.find(is_gap).unwrap_or(piece.len()));
        twin(word).unwrap_or(word.into()) + gap
    };
    text.split_inclusive(is_gap).map(piece).collect()
}

/// Breaks text that starts at the column `indent` into lines that end by `width`.
pub(crate) fn wrap(text: &str, indent: usize, width: usize) -> String {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| indent + line.len() + 1 + word.len() <= width) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.into()),
        }
    }
    lines.join(&format!("\n{:indent$}", ""))
}

/// The subcommands that are a command's own, and that a user is meant to run.
fn subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    command.get_subcommands().filter(|inner| {
        let is_tool = command.get_name() == "capstan" && Tool::has_subcommand(inner.get_name());
        !is_tool && !inner.is_hide_set() && inner.get_name() != "help"
    })
}

#[test]
fn each_rewording_still_has_its_words_to_replace() {
    let mut declared = Tool::all();
    for (tools, old, _) in REWORDED {
        for name in tools.split(' ') {
            let help = declared.find_subcommand_mut(name).unwrap().render_long_help().to_string();
            let words = help.split_whitespace().collect::<Vec<_>>().join(" ");
            assert!(words.contains(old), "{name} no longer says `{old}`");
        }
    }
}

#[test]
fn every_argument_that_is_shown_is_explained() {
    fn unexplained(command: &Command) -> Vec<String> {
        let own = command.get_arguments().filter(|it| !it.is_hide_set() && it.get_help().is_none());
        let own = own.map(clap::Arg::get_id).filter(|id| *id != tables::OPERANDS);
        let own = own.map(|id| format!("{}: {id}", command.get_name()));
        own.chain(subcommands(command).flat_map(unexplained)).collect()
    }
    assert_eq!(all().iter().flat_map(unexplained).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_commands_that_are_shown_are_declared_consistently() {
    capstan().debug_assert();
    tools().debug_assert();
}
