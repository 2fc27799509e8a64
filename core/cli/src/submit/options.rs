//! This module declares `csub`, `bsub`, `cmod` and `bmod`, which share one table of options.

use capstan_api::v1;

use super::{
    Draft, Interactive,
    table::{
        Effect::{Bytes, Flag, Recorded, Refused, Text, Warned},
        Opt, Style, Syntax,
        TableCommand::{self, Bmod, Bsub, Cmod, Csub},
        Value::{self, Required},
        put,
    },
    values::{
        adjustment, begin, dependency, directory, gpus, label, memory_limit, milliseconds, name,
        queues, requirement, slots, warning, whole_hosts,
    },
};
use crate::control::signal_number;

const ALL: &[TableCommand] = &[Csub, Bsub, Cmod, Bmod];
const SUB: &[TableCommand] = &[Csub, Bsub];
const MOD: &[TableCommand] = &[Cmod, Bmod];

#[rustfmt::skip]
const OPTIONS: &[Opt<Draft>] = &[
    Opt { names: "-q", value: Required("QUEUE"), commands: ALL,
        help: "The queue, or several to try in order",
        effect: Text(queues) },
    Opt { names: "-J", value: Required("NAME"), commands: ALL,
        help: "The name. \"name[1-100:2]%10\" is an array that runs 10 at a time",
        effect: Text(name) },
    Opt { names: "-P", value: Required("PROJECT"), commands: ALL,
        help: "The project",
        effect: Text(|draft, text| put(&mut draft.options.project, text)) },
    Opt { names: "--label", value: Required("KEY=VALUE"), commands: ALL,
        help: "A value for policies to read; may be repeated",
        effect: Text(label) },
    Opt { names: "--account", value: Required("ACCOUNT"), commands: ALL,
        help: "The account to charge, if not your default one",
        effect: Text(|draft, text| put(&mut draft.options.account, text)) },
    Opt { names: "--qos", value: Required("QOS"), commands: ALL,
        help: "The quality of service",
        effect: Text(|draft, text| put(&mut draft.options.qos, text)) },
    Opt { names: "--nice", value: Required("N"), commands: ALL,
        help: "Take this off its priority, where the policy minds it",
        effect: Text(|draft, text| put(&mut draft.options.nice, adjustment(text)?)) },
    Opt { names: "--site-factor", value: Required("N"), commands: ALL,
        help: "Add this to it; for administrators",
        effect: Text(|draft, text| put(&mut draft.options.site_factor, adjustment(text)?)) },
    Opt { names: "--requeue", value: Value::None, commands: ALL,
        help: "Go back to the queue if preempted",
        effect: Flag(|draft| draft.options.requeue = Some(true)) },
    Opt { names: "--no-requeue", value: Value::None, commands: ALL,
        help: "End if preempted",
        effect: Flag(|draft| draft.options.requeue = Some(false)) },
    Opt { names: "-n", value: Required("SLOTS"), commands: ALL,
        help: "How many slots",
        effect: Text(slots) },
    Opt { names: "-R", value: Required("REQUIREMENT"), commands: ALL,
        help: "select[] order[] rusage[] span[]; may be repeated",
        effect: Text(requirement) },
    Opt { names: "-gpu", value: Required("GPUS"), commands: SUB,
        help: "num=N on each host, or num=N/task; gmodel= names a host's tag",
        effect: Text(gpus) },
    Opt { names: "-nnodes", value: Required("N"), commands: SUB,
        help: "That many hosts, whole where the queue takes exclusive jobs",
        effect: Text(whole_hosts) },
    Opt { names: "-m", value: Required("HOSTS"), commands: ALL,
        help: "Only these hosts, ranges or groups; + marks those preferred",
        effect: Text(|draft, text| put(&mut draft.options.hosts, v1::Names { names: vec![text.into()] })) },
    Opt { names: "-x", value: Value::None, commands: ALL,
        help: "Have the hosts to itself",
        effect: Flag(|draft| draft.options.exclusive = Some(true)) },
    Opt { names: "-W", value: Required("TIME"), commands: ALL,
        help: "The run limit: minutes, h:mm, or as in 90s or 2h",
        effect: Text(|draft, text| put(&mut draft.options.run_limit_ms, milliseconds(text)?)) },
    Opt { names: "-M", value: Required("SIZE"), commands: ALL,
        help: "The memory limit on each host: MB, or as in 4G",
        effect: Text(memory_limit) },
    Opt { names: "-b", value: Required("TIME"), commands: ALL,
        help: "Start no earlier than [[[year:]month:]day:]h:m, or as in +30m",
        effect: Text(begin) },
    Opt { names: "-w", value: Required("CONDITION"), commands: ALL,
        help: "Start only once this holds, as in \"done(12) && ended(prepare)\"",
        effect: Text(dependency) },
    Opt { names: "-r", value: Value::None, commands: ALL,
        help: "Run again if a host fails",
        effect: Flag(|draft| draft.options.rerunnable = Some(true)) },
    Opt { names: "-rn", value: Value::None, commands: ALL,
        help: "Do not, whatever the queue says",
        effect: Flag(|draft| draft.options.rerunnable = Some(false)) },
    Opt { names: "-H", value: Value::None, commands: SUB,
        help: "Hold it until it is resumed",
        effect: Flag(|draft| draft.is_held = true) },
    Opt { names: "-o", value: Required("FILE"), commands: SUB,
        help: "Append output here; %J is the id, %I the index [capstan-%J.out]",
        effect: Bytes(|draft, path| draft.stdout = Some((path.into(), false))) },
    Opt { names: "-oo", value: Required("FILE"), commands: SUB,
        help: "The same, emptying the file first",
        effect: Bytes(|draft, path| draft.stdout = Some((path.into(), true))) },
    Opt { names: "-e", value: Required("FILE"), commands: SUB,
        help: "Append standard error here, and not to the output",
        effect: Bytes(|draft, path| draft.stderr = Some((path.into(), false))) },
    Opt { names: "-eo", value: Required("FILE"), commands: SUB,
        help: "The same, emptying the file first",
        effect: Bytes(|draft, path| draft.stderr = Some((path.into(), true))) },
    Opt { names: "-i, -is", value: Required("FILE"), commands: SUB,
        help: "Read standard input from here",
        effect: Bytes(|draft, path| draft.stdin = Some(path)) },
    Opt { names: "-cwd", value: Required("DIR"), commands: SUB,
        help: "Run here, and not in the current directory",
        effect: Bytes(directory) },
    Opt { names: "-env, -ENV", value: Required("LIST"), commands: SUB,
        help: "Change the environment: none, all, NAME, NAME=VALUE, ~NAME; may be repeated",
        effect: Bytes(|draft, list| draft.environment.push(list)) },
    Opt { names: "-L", value: Required("SHELL"), commands: SUB,
        help: "Take the environment from this shell's login files",
        effect: Bytes(|draft, shell| draft.login_shell = Some(shell)) },
    Opt { names: "-E", value: Required("COMMAND"), commands: SUB,
        help: "Run this first; if it fails the job waits and is tried again",
        effect: Bytes(|draft, line| draft.pre_exec = Some(line)) },
    Opt { names: "-wa", value: Required("SIGNAL"), commands: SUB,
        help: "Send this ahead of the run limit [URG]",
        effect: Text(|draft, text| signal_number(text).map(|signal| warning(draft).signal = signal)) },
    Opt { names: "-wt", value: Required("TIME"), commands: SUB,
        help: "So far ahead [1 minute]",
        effect: Text(|draft, text| milliseconds(text).map(|ms| warning(draft).before_ms = ms)) },
    Opt { names: "-K", value: Value::None, commands: SUB,
        help: "Wait for the job to end, and exit with its code",
        effect: Flag(|draft| draft.waits = true) },
    Opt { names: "-I", value: Value::None, commands: SUB,
        help: "The same, with its input and output here",
        effect: Flag(|draft| draft.interactive = Some(Interactive::Pipes)) },
    Opt { names: "-Ip", value: Value::None, commands: SUB,
        help: "The same, on a terminal",
        effect: Flag(|draft| draft.interactive = Some(Interactive::Terminal)) },
    Opt { names: "-Is", value: Value::None, commands: SUB,
        help: "The same, and with no command your shell",
        effect: Flag(|draft| draft.interactive = Some(Interactive::Shell)) },
    Opt { names: "-pack", value: Required("FILE"), commands: SUB,
        help: "Submit a job for each line, which has its options and command",
        effect: Bytes(|draft, path| draft.pack = Some(path.into())) },
    Opt { names: "--parsable", value: Value::None, commands: SUB,
        help: "Print only the job's id",
        effect: Flag(|draft| draft.is_parsable = true) },
    Opt { names: "-Rn", value: Value::None, commands: MOD,
        help: "No requirement of its own",
        effect: Flag(|draft| draft.options.requirement = Some(String::new())) },
    Opt { names: "-mn", value: Value::None, commands: MOD,
        help: "Any host of its queue",
        effect: Flag(|draft| draft.options.hosts = Some(v1::Names::default())) },
    Opt { names: "-xn", value: Value::None, commands: MOD,
        help: "Share its hosts",
        effect: Flag(|draft| draft.options.exclusive = Some(false)) },
    Opt { names: "-Wn", value: Value::None, commands: MOD,
        help: "No run limit of its own",
        effect: Flag(|draft| draft.options.run_limit_ms = Some(0)) },
    Opt { names: "-Mn", value: Value::None, commands: MOD,
        help: "No memory limit of its own",
        effect: Flag(|draft| draft.options.memory_limit_bytes = Some(0)) },
    Opt { names: "-bn", value: Value::None, commands: MOD,
        help: "No begin time",
        effect: Flag(|draft| draft.options.begin_time = Some(0.0)) },
    Opt { names: "-wn", value: Value::None, commands: MOD,
        help: "No dependency",
        effect: Flag(|draft| draft.options.dependency = Some(String::new())) },
    Opt { names: "-h, --help", value: Value::None, commands: ALL,
        help: "Print this help",
        effect: Flag(|draft| draft.wants_help = true) },
    Opt { names: "-V, --version", value: Value::None, commands: ALL,
        help: "Print the version",
        effect: Flag(|draft| draft.wants_version = true) },
    Opt { names: "-Jd", value: Required("TEXT"), commands: ALL, effect: Recorded,
        help: "A description" },
    Opt { names: "-G", value: Required("GROUP"), commands: ALL, effect: Recorded,
        help: "A user group; fair share goes by the queue's own list" },
    Opt { names: "-g", value: Required("GROUP"), commands: ALL, effect: Recorded,
        help: "A job group" },
    Opt { names: "-Lp", value: Required("PROJECT"), commands: ALL, effect: Recorded,
        help: "A licence project" },
    Opt { names: "-A", value: Required("NAME"), commands: ALL, effect: Recorded,
        help: "An application's name" },
    Opt { names: "-We", value: Required("TIME"), commands: ALL, effect: Recorded,
        help: "An estimate of the run time" },
    Opt { names: "-u", value: Required("ADDRESS"), commands: ALL, effect: Recorded,
        help: "Whom to mail; `mailprog` mails the owner" },
    Opt { names: "-B", value: Value::None, commands: ALL, effect: Recorded,
        help: "Mail at the start" },
    Opt { names: "-N", value: Value::None, commands: ALL, effect: Recorded,
        help: "Mail at the end" },
    Opt { names: "-Ne", value: Value::None, commands: ALL, effect: Recorded,
        help: "Mail at the end, if it has failed" },
    Opt { names: "-hl", value: Value::None, commands: ALL, effect: Recorded,
        help: "Memory limits are for each host in any case" },
    Opt { names: "-Zs", value: Value::None, commands: ALL, effect: Recorded,
        help: "A script is copied in any case" },
    Opt { names: "-tty", value: Value::None, commands: ALL, effect: Recorded,
        help: "For output on a terminal, which -Ip gives" },
    Opt { names: "-a", value: Required("ARGUMENTS"), commands: ALL, effect: Warned,
        help: "there are no submission hooks" },
    Opt { names: "-alloc_flags", value: Required("FLAGS"), commands: ALL, effect: Warned,
        help: "hosts are not set up for a job" },
    Opt { names: "-sp", value: Required("N"), commands: ALL, effect: Warned,
        help: "use --nice, or btop" },
    Opt { names: "-ti", value: Value::None, commands: ALL, effect: Warned,
        help: "a job whose dependency can never be met waits, and says so" },
    Opt { names: "-ul", value: Value::None, commands: ALL, effect: Warned,
        help: "a job has the resource limits of its host's agent" },
    Opt { names: "-U", value: Required("ID"), commands: ALL, effect: Refused,
        help: "there are no advance reservations" },
    Opt { names: "-app, -sla, -jsdl, -json, -yaml", value: Required("NAME"), commands: ALL, effect: Refused,
        help: "there are no profiles, service classes or job files" },
    Opt { names: "-c, -C, -D, -F, -S, -T, -p, -v", value: Required("LIMIT"), commands: ALL, effect: Refused,
        help: "the limits are -W and -M; use ulimit in the script" },
    Opt { names: "-t", value: Required("TIME"), commands: ALL, effect: Refused,
        help: "a job has no deadline; use -W" },
    Opt { names: "-Ep", value: Required("COMMAND"), commands: ALL, effect: Refused,
        help: "put it in the script" },
    Opt { names: "-Q", value: Required("CODES"), commands: ALL, effect: Refused,
        help: "an exit code does not requeue a job" },
    Opt { names: "-f, -stage, -data, -outdir", value: Required("FILES"), commands: ALL, effect: Refused,
        help: "no files are copied, and no directory is made" },
    Opt { names: "-k, -mig", value: Required("HOW"), commands: ALL, effect: Refused,
        help: "jobs are not checkpointed; see -wa" },
    Opt { names: "-XF, -IX, -IS, -ISp, -ISs", value: Value::None, commands: ALL, effect: Refused,
        help: "there is no X11 or ssh forwarding; see -Is" },
    Opt { names: "-ar, -rnc", value: Value::None, commands: ALL, effect: Refused,
        help: "a job has a fixed size" },
    Opt { names: "-ext, -extsched, -csm, -jsm, -ln_slots, -network, -clusters, -freq, -s", value: Required("VALUE"), commands: ALL, effect: Refused,
        help: "Capstan has no counterpart" },
    Opt { names: "-di, -do, -dl, -Si, -So, -Sb", value: Required("VALUE"), commands: ALL, effect: Refused,
        help: "start the container in the command" },
];

pub(crate) const CSUB: Syntax<Draft> = Syntax {
    command: Csub,
    style: Style::Native,
    release: env!("CARGO_PKG_VERSION"),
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
    command: Bsub,
    style: Style::Lsf,
    release: env!("CARGO_PKG_VERSION"),
    tables: &[OPTIONS],
    intro: "Submit a job, as in LSF

Usage: bsub [OPTIONS] WORD...
       bsub [OPTIONS] SCRIPT
       bsub [OPTIONS] < SCRIPT

The words are joined into a line for the shell. A script may give options in #BSUB lines before its
first command. The command line overrides them.",
};

pub(crate) const CMOD: Syntax<Draft> = Syntax {
    command: Cmod,
    style: Style::Native,
    release: env!("CARGO_PKG_VERSION"),
    tables: &[OPTIONS],
    intro: "Change what a job asked for

Usage: {name} OPTIONS JOB...

A running job can change only its queue, name, project, labels, run limit and --requeue.
-J %10 sets an array's limit.",
};

pub(crate) const BMOD: Syntax<Draft> = Syntax { command: Bmod, style: Style::Lsf, ..CMOD };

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
