//! The options of `csub` and `cmod`, declared once. Their parsing and their help come from the table.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use capstan_api::v1;
use capstan_model::{
    Dependency, Indices, Requirement, Size, Target, TimeUnit, names, parse_duration,
};

/// Which command is reading.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Submit,
    Modify,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interactive {
    Pipes,
    Terminal,
    Shell,
}

/// What the options have said so far. A later one overrides an earlier.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) options: v1::JobOptions,
    pub(super) indices: String,
    pub(super) is_held: bool,
    pub(super) interactive: Option<Interactive>,
    /// Each with whether to overwrite it.
    pub(super) stdout: Option<(PathBuf, bool)>,
    pub(super) stderr: Option<(PathBuf, bool)>,
    pub(super) stdin: Option<OsString>,
    pub(super) cwd: Option<PathBuf>,
    pub(super) pre_exec: Option<OsString>,
    pub(super) login_shell: Option<OsString>,
    pub(super) environment: Option<OsString>,
    pub(super) waits: bool,
    pub(super) is_parsable: bool,
    pub(super) pack: Option<PathBuf>,
    pub(super) warnings: Vec<String>,
    wants_help: bool,
    wants_version: bool,
}

/// An option's names; its value's, or nothing for a flag; who takes it; its help; and its effect.
struct Opt(&'static str, &'static str, &'static [Use], &'static str, Effect);

enum Effect {
    Flag(fn(&mut Draft)),
    /// A path or a command, which may be any bytes.
    Bytes(fn(&mut Draft, OsString)),
    Text(fn(&mut Draft, &str) -> Result<()>),
}

use Effect::{Bytes, Flag, Text};

const BOTH: &[Use] = &[Use::Submit, Use::Modify];
const CSUB: &[Use] = &[Use::Submit];
const CMOD: &[Use] = &[Use::Modify];

#[rustfmt::skip]
const OPTIONS: &[Opt] = &[
    Opt("-q", "QUEUE", BOTH, "The queue, or several to try in order", Text(queues)),
    Opt("-J", "NAME", BOTH, "The name. \"name[1-100:2]%10\" is an array that runs 10 at a time", Text(name)),
    Opt("-P", "PROJECT", BOTH, "The project", Text(project)),
    Opt("--label", "KEY=VALUE", BOTH, "A value for policies to read; may be repeated", Text(label)),
    Opt("--account", "ACCOUNT", BOTH, "The account to charge, if not your default one", Text(account)),
    Opt("--qos", "QOS", BOTH, "The quality of service", Text(qos)),
    Opt("--nice", "N", BOTH, "Take this off its priority, where the policy minds it", Text(nice)),
    Opt("--site-factor", "N", BOTH, "Add this to it; for administrators", Text(site_factor)),
    Opt("--requeue", "", BOTH, "Go back to the queue if preempted", Flag(|draft| draft.options.requeue = Some(true))),
    Opt("--no-requeue", "", BOTH, "End if preempted", Flag(|draft| draft.options.requeue = Some(false))),
    Opt("-n", "SLOTS", BOTH, "How many slots", Text(slots)),
    Opt("-R", "REQUIREMENT", BOTH, "select[] order[] rusage[] span[]; may be repeated", Text(requirement)),
    Opt("-m", "HOSTS", BOTH, "Only these hosts, ranges or groups; + marks those preferred", Text(hosts)),
    Opt("-x", "", BOTH, "Have the hosts to itself", Flag(|draft| draft.options.exclusive = Some(true))),
    Opt("-W", "TIME", BOTH, "The run limit: minutes, h:mm, or as in 90s or 2h", Text(run_limit)),
    Opt("-M", "SIZE", BOTH, "The memory limit on each host: MB, or as in 4G", Text(memory_limit)),
    Opt("-b", "TIME", BOTH, "Start no earlier than [[[year:]month:]day:]h:m, or as in +30m", Text(begin)),
    Opt("-w", "CONDITION", BOTH, "Start only once this holds, as in \"done(12) && ended(prepare)\"", Text(dependency)),
    Opt("-r", "", BOTH, "Run again if a host fails", Flag(|draft| draft.options.rerunnable = Some(true))),
    Opt("-rn", "", BOTH, "Do not, whatever the queue says", Flag(|draft| draft.options.rerunnable = Some(false))),
    Opt("-H", "", CSUB, "Hold it until cresume", Flag(|draft| draft.is_held = true)),
    Opt("-o", "FILE", CSUB, "Append output here; %J is the id, %I the index [capstan-%J.out]", Bytes(|draft, path| draft.stdout = Some((path.into(), false)))),
    Opt("-oo", "FILE", CSUB, "The same, emptying the file first", Bytes(|draft, path| draft.stdout = Some((path.into(), true)))),
    Opt("-e", "FILE", CSUB, "Append standard error here, and not to the output", Bytes(|draft, path| draft.stderr = Some((path.into(), false)))),
    Opt("-eo", "FILE", CSUB, "The same, emptying the file first", Bytes(|draft, path| draft.stderr = Some((path.into(), true)))),
    Opt("-i", "FILE", CSUB, "Read standard input from here", Bytes(|draft, path| draft.stdin = Some(path))),
    Opt("-cwd", "DIR", CSUB, "Run here, and not in the current directory", Bytes(|draft, path| draft.cwd = Some(path.into()))),
    Opt("-env, -ENV", "LIST", CSUB, "Change the environment: none, all, NAME, NAME=VALUE, ~NAME", Bytes(|draft, list| draft.environment = Some(list))),
    Opt("-L", "SHELL", CSUB, "Take the environment from this shell's login files", Bytes(|draft, shell| draft.login_shell = Some(shell))),
    Opt("-E", "COMMAND", CSUB, "Run this first; if it fails the job waits and is tried again", Bytes(|draft, line| draft.pre_exec = Some(line))),
    Opt("-K", "", CSUB, "Wait for the job to end, and exit with its code", Flag(|draft| draft.waits = true)),
    Opt("-I", "", CSUB, "The same, with its input and output here", Flag(|draft| draft.interactive = Some(Interactive::Pipes))),
    Opt("-Ip", "", CSUB, "The same, on a terminal", Flag(|draft| draft.interactive = Some(Interactive::Terminal))),
    Opt("-Is", "", CSUB, "The same, and with no command your shell", Flag(|draft| draft.interactive = Some(Interactive::Shell))),
    Opt("-pack", "FILE", CSUB, "Submit a job for each line, which has its options and command", Bytes(|draft, path| draft.pack = Some(path.into()))),
    Opt("--parsable", "", CSUB, "Print only the job's id", Flag(|draft| draft.is_parsable = true)),
    Opt("-Rn", "", CMOD, "No requirement of its own", Flag(|draft| draft.options.requirement = Some(String::new()))),
    Opt("-mn", "", CMOD, "Any host of its queue", Flag(|draft| draft.options.hosts = Some(v1::Names::default()))),
    Opt("-xn", "", CMOD, "Share its hosts", Flag(|draft| draft.options.exclusive = Some(false))),
    Opt("-Wn", "", CMOD, "No run limit of its own", Flag(|draft| draft.options.run_limit_ms = Some(0))),
    Opt("-Mn", "", CMOD, "No memory limit of its own", Flag(|draft| draft.options.memory_limit_bytes = Some(0))),
    Opt("-bn", "", CMOD, "No begin time", Flag(|draft| draft.options.begin_time = Some(0.0))),
    Opt("-wn", "", CMOD, "No dependency", Flag(|draft| draft.options.dependency = Some(String::new()))),
    Opt("-h, --help", "", BOTH, "Print this help", Flag(|draft| draft.wants_help = true)),
    Opt("-V, --version", "", BOTH, "Print the version", Flag(|draft| draft.wants_version = true)),
];

const CSUB_INTRO: &str = "Submit a job

Usage: csub [OPTIONS] 'shell line'
       csub [OPTIONS] PROGRAM ARGUMENT...
       csub [OPTIONS] SCRIPT
       csub [OPTIONS] < SCRIPT

A script may give options in #CSUB lines before its first command. The command line overrides them.";

const CMOD_INTRO: &str = "Change what a job asked for

Usage: cmod OPTIONS JOB...

A running job can change only its queue, name, project, labels, run limit and --requeue. -J %10 sets an array's limit.";

fn queues(draft: &mut Draft, text: &str) -> Result<()> {
    draft.options.queues = names::split_list(text).map(String::from).collect();
    Ok(())
}

fn project(draft: &mut Draft, text: &str) -> Result<()> {
    draft.options.project = Some(text.into());
    Ok(())
}

fn account(draft: &mut Draft, text: &str) -> Result<()> {
    draft.options.account = Some(text.into());
    Ok(())
}

fn qos(draft: &mut Draft, text: &str) -> Result<()> {
    draft.options.qos = Some(text.into());
    Ok(())
}

fn adjustment(text: &str) -> Result<Option<i32>> {
    text.trim()
        .parse()
        .ok()
        .map(Some)
        .with_context(|| format!("`{text}` is not a whole number in range"))
}

fn nice(draft: &mut Draft, text: &str) -> Result<()> {
    adjustment(text).map(|nice| draft.options.nice = nice)
}

fn site_factor(draft: &mut Draft, text: &str) -> Result<()> {
    adjustment(text).map(|factor| draft.options.site_factor = factor)
}

fn hosts(draft: &mut Draft, text: &str) -> Result<()> {
    draft.options.hosts = Some(v1::Names { names: vec![text.into()] });
    Ok(())
}

/// Brackets that hold anything but numbers, as in `build[x86]`, are part of the name.
fn name(draft: &mut Draft, text: &str) -> Result<()> {
    let (rest, limit) = match text.rsplit_once('%') {
        Some((rest, limit)) if rest.is_empty() || rest.ends_with(']') => (
            rest,
            Some(
                limit
                    .parse()
                    .ok()
                    .filter(|limit| *limit > 0)
                    .context("after % comes how many may run at once, from 1")?,
            ),
        ),
        _ => (text, None),
    };
    let array = rest.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
    let (name, indices) = array
        .filter(|(_, list)| list.trim_start().starts_with(|c: char| c.is_ascii_digit()))
        .unwrap_or((rest, ""));
    draft.indices =
        if indices.is_empty() { String::new() } else { indices.parse::<Indices>()?.to_string() };
    (draft.options.name, draft.options.array_limit) =
        (Some(name.into()).filter(|_| !name.is_empty()), limit);
    Ok(())
}

fn label(draft: &mut Draft, text: &str) -> Result<()> {
    let (key, value) = text.split_once('=').context("write KEY=VALUE")?;
    draft.options.labels.insert(key.into(), value.into());
    Ok(())
}

fn slots(draft: &mut Draft, text: &str) -> Result<()> {
    let number = |word: &str| {
        word.trim()
            .parse::<u32>()
            .ok()
            .filter(|n| *n > 0)
            .with_context(|| format!("`{text}` is not a number of slots, from 1"))
    };
    let (least, most) = text.split_once(',').unwrap_or((text, text));
    let (least, most) = (number(least)?, number(most)?);
    ensure!(least <= most, "the smaller number comes first");
    draft.warnings.extend(
        (least < most)
            .then(|| format!("-n {text}: a job has a fixed number of slots, so it gets {least}")),
    );
    draft.options.slots = Some(least);
    Ok(())
}

fn requirement(draft: &mut Draft, text: &str) -> Result<()> {
    let earlier: Requirement = draft.options.requirement().parse()?;
    draft.options.requirement = Some(text.parse::<Requirement>()?.over(&earlier).to_string());
    Ok(())
}

fn run_limit(draft: &mut Draft, text: &str) -> Result<()> {
    let limit = capstan_api::millis(parse_duration(text, TimeUnit::Minutes)?);
    draft.options.run_limit_ms =
        Some(Some(limit).filter(|ms| *ms > 0).context("it must be more than 0")?);
    Ok(())
}

fn memory_limit(draft: &mut Draft, text: &str) -> Result<()> {
    let limit = text.parse::<Size>()?.0;
    draft.options.memory_limit_bytes =
        Some(Some(limit).filter(|bytes| *bytes >= Size::MB).context("it must be at least 1M")?);
    Ok(())
}

fn begin(draft: &mut Draft, text: &str) -> Result<()> {
    draft.options.begin_time =
        Some(super::begin::parse(text, &jiff::ZonedDateTime::now())?.as_millisecond() as f64 / 1e3);
    Ok(())
}

fn dependency(draft: &mut Draft, text: &str) -> Result<()> {
    draft.options.dependency = Some(text.parse::<Dependency<Target>>().map(|_| text.into())?);
    Ok(())
}

/// A word's option and the value joined to it, as in `--label=a=b` or `-n4`. Only a number may be
/// joined to a letter: `-ext` is more likely an option that Capstan lacks than `-e xt`.
fn split_word(word: &[u8]) -> (&[u8], Option<&[u8]>) {
    match (word, word.iter().position(|byte| *byte == b'=')) {
        ([b'-', b'-', ..], Some(at)) => (&word[..at], Some(&word[at + 1..])),
        ([b'-', _, digit, ..], _) if digit.is_ascii_digit() => (&word[..2], Some(&word[2..])),
        _ => (word, None),
    }
}

impl Draft {
    /// Takes the options at the start of `words`, and gives the words that follow them.
    pub(super) fn read<'w>(
        &mut self,
        mut words: &'w [OsString],
        by: Use,
    ) -> Result<&'w [OsString]> {
        while let [word, rest @ ..] = words {
            if word == "--" {
                return Ok(rest);
            } else if word.to_string_lossy().starts_with([
                '\u{2010}', '\u{2011}', '\u{2012}', '\u{2013}', '\u{2014}', '\u{2212}',
            ]) {
                bail!("`{}` starts with a typographic dash; write a plain -", word.display());
            } else if !word.as_bytes().starts_with(b"-") {
                break;
            }
            let (name, joined) = split_word(word.as_bytes());
            let name = String::from_utf8_lossy(name);
            let offered = || OPTIONS.iter().filter(|option| option.2.contains(&by));
            let Some(Opt(_, value_name, .., effect)) =
                offered().find(|option| option.0.split(", ").any(|own| own == name))
            else {
                let long =
                    offered().flat_map(|option| option.0.split(", ")).filter(|own| own.len() > 3);
                bail!(
                    "there is no option `{name}`{}; --help lists them",
                    names::did_you_mean(&name, long).trim_end_matches('?')
                );
            };
            words = rest;
            let mut value = || {
                let value =
                    joined.map(OsStr::from_bytes).or_else(|| Some(words.split_off_first()?));
                value
                    .filter(|value| !value.as_bytes().trim_ascii().is_empty())
                    .with_context(|| format!("{name} needs a value: {value_name}"))
            };
            match effect {
                Flag(_) if joined.is_some() => bail!("{name} takes no value"),
                Flag(apply) => apply(self),
                Bytes(apply) => apply(self, value()?.to_owned()),
                Text(apply) => apply(self, &value()?.to_string_lossy())
                    .map_err(|error| anyhow!("{name}: {error}"))?,
            }
        }
        Ok(words)
    }

    /// The help or the version, if one was asked for.
    pub(super) fn information(&self, of: Use) -> Option<String> {
        let (command, intro) =
            if of == Use::Submit { ("csub", CSUB_INTRO) } else { ("cmod", CMOD_INTRO) };
        let line = |Opt(names, value, _, help, _): &Opt| {
            format!("\n  {:<19}{help}", format!("{names} {value}"))
        };
        let options: String =
            OPTIONS.iter().filter(|option| option.2.contains(&of)).map(line).collect();
        let version =
            self.wants_version.then(|| format!("{command} {}", env!("CARGO_PKG_VERSION")));
        self.wants_help.then(|| format!("{intro}\n\nOptions:{options}")).or(version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<(Draft, usize)> {
        let (words, mut draft): (Vec<_>, _) = (
            shlex::split(line).unwrap().into_iter().map(OsString::from).collect(),
            Draft::default(),
        );
        let operands = draft.read(&words, Use::Submit)?.len();
        Ok((draft, operands))
    }

    #[test]
    fn options_end_at_the_command() {
        let (draft, operands) =
            read("-n4 -W 1:30 -R 'a||b' -R 'rusage[mem=1G]' --label=k=v=w ls -n 9").unwrap();
        assert_eq!(
            (draft.options.slots, draft.options.run_limit_ms, operands),
            (Some(4), Some(5_400_000), 3)
        );
        assert_eq!(draft.options.requirement(), "select[a||b] rusage[mem=1G]");
        assert_eq!(draft.options.labels["k"], "v=w");
    }

    #[test]
    fn a_name_is_an_array_only_if_it_has_numbers_in_brackets() {
        let parts = |name: &str| {
            read(&format!("-J '{name}'"))
                .map(|(draft, _)| (draft.options.name, draft.indices, draft.options.array_limit))
                .unwrap()
        };
        assert_eq!(parts("a[1-9:2]%3"), (Some("a".into()), "1-9:2".into(), Some(3)));
        assert_eq!(parts("build[x86]"), (Some("build[x86]".into()), String::new(), None));
        assert_eq!(parts("50%done"), (Some("50%done".into()), String::new(), None));
    }

    #[test]
    fn a_mistake_names_its_option() {
        for (line, message) in [
            ("-n", "-n needs a value"),
            ("-o ''", "-o needs a value"),
            ("-n 0", "-n: `0` is not a number of slots"),
            ("-W soon", "-W: `soon` is not a duration"),
            ("-J 'a[5-1]'", "goes upwards"),
            ("-ext x", "no option `-ext`"),
            ("--parseable", "did you mean `--parsable`"),
            ("-Wn", "no option `-Wn`"),
            ("–n 2", "typographic dash"),
        ] {
            let error = read(line).err().unwrap().to_string();
            assert!(error.contains(message), "{line}: {error}");
        }
    }

    #[test]
    fn the_manual_has_every_option() {
        let manual = include_str!("../../../../docs/commands.md");
        for name in OPTIONS.iter().flat_map(|option| option.0.split(", ").next()) {
            assert!(
                [" ", "`"].iter().any(|after| manual.contains(&format!("`{name}{after}"))),
                "{name}"
            );
        }
    }
}
