//! This module declares `csub`, `bsub`, `cmod` and `bmod`, which share one table of options.

use capstan_api::v1;

use super::{
    Draft, Interactive,
    table::{
        Effect::{Bytes, Flag, Recorded, Refused, Text, Warned},
        Opt, Style, Syntax, put,
    },
    values::{
        adjustment, begin, dependency, directory, gpus, label, memory_limit, milliseconds, name,
        queues, requirement, slots, warning, whole_hosts,
    },
};
use crate::control::signal_number;

const ALL: &str = "csub bsub cmod bmod";
const SUB: &str = "csub bsub";
const MOD: &str = "cmod bmod";

#[rustfmt::skip]
const OPTIONS: &[Opt<Draft>] = &[
    Opt("-q", "QUEUE", ALL, "The queue, or several to try in order", Text(queues)),
    Opt("-J", "NAME", ALL, "The name. \"name[1-100:2]%10\" is an array that runs 10 at a time", Text(name)),
    Opt("-P", "PROJECT", ALL, "The project", Text(|draft, text| put(&mut draft.options.project, text))),
    Opt("--label", "KEY=VALUE", ALL, "A value for policies to read; may be repeated", Text(label)),
    Opt("--account", "ACCOUNT", ALL, "The account to charge, if not your default one", Text(|draft, text| put(&mut draft.options.account, text))),
    Opt("--qos", "QOS", ALL, "The quality of service", Text(|draft, text| put(&mut draft.options.qos, text))),
    Opt("--nice", "N", ALL, "Take this off its priority, where the policy minds it", Text(|draft, text| put(&mut draft.options.nice, adjustment(text)?))),
    Opt("--site-factor", "N", ALL, "Add this to it; for administrators", Text(|draft, text| put(&mut draft.options.site_factor, adjustment(text)?))),
    Opt("--requeue", "", ALL, "Go back to the queue if preempted", Flag(|draft| draft.options.requeue = Some(true))),
    Opt("--no-requeue", "", ALL, "End if preempted", Flag(|draft| draft.options.requeue = Some(false))),
    Opt("-n", "SLOTS", ALL, "How many slots", Text(slots)),
    Opt("-R", "REQUIREMENT", ALL, "select[] order[] rusage[] span[]; may be repeated", Text(requirement)),
    Opt("-gpu", "GPUS", SUB, "num=N on each host, or num=N/task; gmodel= names a host's tag", Text(gpus)),
    Opt("-nnodes", "N", SUB, "That many hosts, whole where the queue takes exclusive jobs", Text(whole_hosts)),
    Opt("-m", "HOSTS", ALL, "Only these hosts, ranges or groups; + marks those preferred", Text(|draft, text| put(&mut draft.options.hosts, v1::Names { names: vec![text.into()] }))),
    Opt("-x", "", ALL, "Have the hosts to itself", Flag(|draft| draft.options.exclusive = Some(true))),
    Opt("-W", "TIME", ALL, "The run limit: minutes, h:mm, or as in 90s or 2h", Text(|draft, text| put(&mut draft.options.run_limit_ms, milliseconds(text)?))),
    Opt("-M", "SIZE", ALL, "The memory limit on each host: MB, or as in 4G", Text(memory_limit)),
    Opt("-b", "TIME", ALL, "Start no earlier than [[[year:]month:]day:]h:m, or as in +30m", Text(begin)),
    Opt("-w", "CONDITION", ALL, "Start only once this holds, as in \"done(12) && ended(prepare)\"", Text(dependency)),
    Opt("-r", "", ALL, "Run again if a host fails", Flag(|draft| draft.options.rerunnable = Some(true))),
    Opt("-rn", "", ALL, "Do not, whatever the queue says", Flag(|draft| draft.options.rerunnable = Some(false))),
    Opt("-H", "", SUB, "Hold it until it is resumed", Flag(|draft| draft.is_held = true)),
    Opt("-o", "FILE", SUB, "Append output here; %J is the id, %I the index [capstan-%J.out]", Bytes(|draft, path| draft.stdout = Some((path.into(), false)))),
    Opt("-oo", "FILE", SUB, "The same, emptying the file first", Bytes(|draft, path| draft.stdout = Some((path.into(), true)))),
    Opt("-e", "FILE", SUB, "Append standard error here, and not to the output", Bytes(|draft, path| draft.stderr = Some((path.into(), false)))),
    Opt("-eo", "FILE", SUB, "The same, emptying the file first", Bytes(|draft, path| draft.stderr = Some((path.into(), true)))),
    Opt("-i, -is", "FILE", SUB, "Read standard input from here", Bytes(|draft, path| draft.stdin = Some(path))),
    Opt("-cwd", "DIR", SUB, "Run here, and not in the current directory", Bytes(directory)),
    Opt("-env, -ENV", "LIST", SUB, "Change the environment: none, all, NAME, NAME=VALUE, ~NAME; may be repeated", Bytes(|draft, list| draft.environment.push(list))),
    Opt("-L", "SHELL", SUB, "Take the environment from this shell's login files", Bytes(|draft, shell| draft.login_shell = Some(shell))),
    Opt("-E", "COMMAND", SUB, "Run this first; if it fails the job waits and is tried again", Bytes(|draft, line| draft.pre_exec = Some(line))),
    Opt("-wa", "SIGNAL", SUB, "Send this ahead of the run limit [URG]", Text(|draft, text| signal_number(text).map(|signal| warning(draft).signal = signal))),
    Opt("-wt", "TIME", SUB, "So far ahead [1 minute]", Text(|draft, text| milliseconds(text).map(|ms| warning(draft).before_ms = ms))),
    Opt("-K", "", SUB, "Wait for the job to end, and exit with its code", Flag(|draft| draft.waits = true)),
    Opt("-I", "", SUB, "The same, with its input and output here", Flag(|draft| draft.interactive = Some(Interactive::Pipes))),
    Opt("-Ip", "", SUB, "The same, on a terminal", Flag(|draft| draft.interactive = Some(Interactive::Terminal))),
    Opt("-Is", "", SUB, "The same, and with no command your shell", Flag(|draft| draft.interactive = Some(Interactive::Shell))),
    Opt("-pack", "FILE", SUB, "Submit a job for each line, which has its options and command", Bytes(|draft, path| draft.pack = Some(path.into()))),
    Opt("--parsable", "", SUB, "Print only the job's id", Flag(|draft| draft.is_parsable = true)),
    Opt("-Rn", "", MOD, "No requirement of its own", Flag(|draft| draft.options.requirement = Some(String::new()))),
    Opt("-mn", "", MOD, "Any host of its queue", Flag(|draft| draft.options.hosts = Some(v1::Names::default()))),
    Opt("-xn", "", MOD, "Share its hosts", Flag(|draft| draft.options.exclusive = Some(false))),
    Opt("-Wn", "", MOD, "No run limit of its own", Flag(|draft| draft.options.run_limit_ms = Some(0))),
    Opt("-Mn", "", MOD, "No memory limit of its own", Flag(|draft| draft.options.memory_limit_bytes = Some(0))),
    Opt("-bn", "", MOD, "No begin time", Flag(|draft| draft.options.begin_time = Some(0.0))),
    Opt("-wn", "", MOD, "No dependency", Flag(|draft| draft.options.dependency = Some(String::new()))),
    Opt("-h, --help", "", ALL, "Print this help", Flag(|draft| draft.wants_help = true)),
    Opt("-V, --version", "", ALL, "Print the version", Flag(|draft| draft.wants_version = true)),
    Opt("-Jd", "TEXT", ALL, "A description", Recorded),
    Opt("-G", "GROUP", ALL, "A user group; fair share goes by the queue's own list", Recorded),
    Opt("-g", "GROUP", ALL, "A job group", Recorded),
    Opt("-Lp", "PROJECT", ALL, "A licence project", Recorded),
    Opt("-A", "NAME", ALL, "An application's name", Recorded),
    Opt("-We", "TIME", ALL, "An estimate of the run time", Recorded),
    Opt("-u", "ADDRESS", ALL, "Whom to mail; `mailprog` mails the owner", Recorded),
    Opt("-B", "", ALL, "Mail at the start", Recorded),
    Opt("-N", "", ALL, "Mail at the end", Recorded),
    Opt("-Ne", "", ALL, "Mail at the end, if it has failed", Recorded),
    Opt("-hl", "", ALL, "Memory limits are for each host in any case", Recorded),
    Opt("-Zs", "", ALL, "A script is copied in any case", Recorded),
    Opt("-tty", "", ALL, "For output on a terminal, which -Ip gives", Recorded),
    Opt("-a", "ARGUMENTS", ALL, "there are no submission hooks", Warned),
    Opt("-alloc_flags", "FLAGS", ALL, "hosts are not set up for a job", Warned),
    Opt("-sp", "N", ALL, "use --nice, or btop", Warned),
    Opt("-ti", "", ALL, "a job whose dependency can never be met waits, and says so", Warned),
    Opt("-ul", "", ALL, "a job has the resource limits of its host's agent", Warned),
    Opt("-U", "ID", ALL, "there are no advance reservations", Refused),
    Opt("-app, -sla, -jsdl, -json, -yaml", "NAME", ALL, "there are no profiles, service classes or job files", Refused),
    Opt("-c, -C, -D, -F, -S, -T, -p, -v", "LIMIT", ALL, "the limits are -W and -M; use ulimit in the script", Refused),
    Opt("-t", "TIME", ALL, "a job has no deadline; use -W", Refused),
    Opt("-Ep", "COMMAND", ALL, "put it in the script", Refused),
    Opt("-Q", "CODES", ALL, "an exit code does not requeue a job", Refused),
    Opt("-f, -stage, -data, -outdir", "FILES", ALL, "no files are copied, and no directory is made", Refused),
    Opt("-k, -mig", "HOW", ALL, "jobs are not checkpointed; see -wa", Refused),
    Opt("-XF, -IX, -IS, -ISp, -ISs", "", ALL, "there is no X11 or ssh forwarding; see -Is", Refused),
    Opt("-ar, -rnc", "", ALL, "a job has a fixed size", Refused),
    Opt("-ext, -extsched, -csm, -jsm, -ln_slots, -network, -clusters, -freq, -s", "VALUE", ALL, "Capstan has no counterpart", Refused),
    Opt("-di, -do, -dl, -Si, -So, -Sb", "VALUE", ALL, "start the container in the command", Refused),
];

pub(crate) const CSUB: Syntax<Draft> = Syntax {
    name: "csub",
    style: Style::Native,
    tables: &[OPTIONS],
    intro:
        "Submit a job

Usage: csub [OPTIONS] 'shell line'
       csub [OPTIONS] PROGRAM ARGUMENT...
       csub [OPTIONS] SCRIPT
       csub [OPTIONS] < SCRIPT

A script may give options in #CSUB lines before its first command. The command line overrides them.",
};

pub(crate) const BSUB: Syntax<Draft> = Syntax {
    name: "bsub",
    style: Style::Lsf,
    tables: &[OPTIONS],
    intro: "Submit a job, as in LSF

Usage: bsub [OPTIONS] WORD...
       bsub [OPTIONS] SCRIPT
       bsub [OPTIONS] < SCRIPT

The words are joined into a line for the shell. A script may give options in #BSUB lines before its
first command. The command line overrides them.",
};

pub(crate) const CMOD: Syntax<Draft> = Syntax {
    name: "cmod",
    style: Style::Native,
    tables: &[OPTIONS],
    intro: "Change what a job asked for

Usage: {name} OPTIONS JOB...

A running job can change only its queue, name, project, labels, run limit and --requeue.
-J %10 sets an array's limit.",
};

pub(crate) const BMOD: Syntax<Draft> = Syntax { name: "bmod", style: Style::Lsf, ..CMOD };

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use anyhow::Result;

    use super::*;

    fn read(line: &str) -> Result<(Draft, usize)> {
        let words: Vec<_> = shlex::split(line).unwrap().into_iter().map(OsString::from).collect();
        let mut draft = Draft::default();
        let operands = CSUB.read(&mut draft, &words)?.len();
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
            ("-ext x", "-ext is not supported"),
            ("-exp x", "no option `-exp`"),
            ("--parseable", "did you mean `--parsable`"),
            ("-Wn", "no option `-Wn`"),
            ("–n 2", "typographic dash"),
        ] {
            let error = read(line).err().unwrap().to_string();
            assert!(error.contains(message), "{line}: {error}");
        }
    }

    #[test]
    fn bsub_joins_letters_and_values_and_has_lsfs_names_for_resources() {
        let line = "-HKqnight -Jx -eo e -R'rusage[mem=2:ngpus_physical=2:tmp=1G]' -R span[block=2] -nnodes 3 -G g";
        let words: Vec<_> = shlex::split(line).unwrap().into_iter().map(OsString::from).collect();
        let mut draft = Draft::default();
        assert!(BSUB.read(&mut draft, &words).unwrap().is_empty() && draft.is_held && draft.waits);
        assert_eq!(
            (&*draft.options.queues[0], draft.options.name(), draft.stderr),
            ("night", "x", Some(("e".into(), true)))
        );
        assert_eq!(
            draft.options.requirement(),
            "select[tmp>=1G] rusage[mem=2M:gpu=2/host] span[hosts=3:block=2]"
        );
        assert_eq!((&*draft.options.labels["G"], draft.warnings.len()), ("g", 1));
    }
}
