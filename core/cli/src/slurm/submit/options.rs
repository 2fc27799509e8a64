//! This module declares `sbatch`, `srun` and `salloc`, which share two tables of options.

use super::{
    Submission,
    export::export,
    shape::{MemoryUnit, constraint, licences, node_list},
    values::{array, dependency, one_of, warning},
};
use crate::{
    slurm::time::{limit_ms, parse_instant},
    submit::{
        RawArgs,
        table::{
            Effect::{Bytes, Flag, Recorded, Refused, Text, Warned},
            Opt, Style, Syntax, put,
        },
        values::{adjustment, count, queues},
    },
};

const ALL: &str = "sbatch srun salloc";
const BATCH: &str = "sbatch";
const RUN: &str = "srun";
const FILES: &str = "sbatch srun";

#[rustfmt::skip]
const HONOURED: &[Opt<Submission>] = &[
    Opt("-J, --job-name", "NAME", ALL, "The name", Text(|it, text| put(&mut it.draft.options.name, text))),
    Opt("-p, --partition", "NAMES", ALL, "The queue, or several to try in order", Text(|it, text| queues(&mut it.draft, text))),
    Opt("-A, --account", "NAME", ALL, "The account to charge", Text(|it, text| put(&mut it.draft.options.account, text))),
    Opt("-q, --qos", "NAME", ALL, "The quality of service", Text(|it, text| put(&mut it.draft.options.qos, text))),
    Opt("-M, --cluster, --clusters", "NAMES", ALL, "This cluster's name, or all", Text(|it, text| put(&mut it.clusters, text))),
    Opt("-t, --time", "TIME", ALL, "The run limit: minutes, m:s, h:m:s or d-h:m:s, rounded up to minutes; or as in 90s", Text(|it, text| put(&mut it.draft.options.run_limit_ms, limit_ms(text)?))),
    Opt("-N, --nodes", "N", ALL, "That many hosts; MIN-MAX gets the fewest that will do", Text(|it, text| it.shape.set_nodes(text))),
    Opt("-n, --tasks, --ntasks", "N", ALL, "That many tasks", Text(|it, text| put(&mut it.shape.tasks, count(text, "tasks")?))),
    Opt("--tasks-per-node, --ntasks-per-node", "N", ALL, "That many on each host", Text(|it, text| put(&mut it.shape.tasks_per_node, count(text, "tasks")?))),
    Opt("--ntasks-per-gpu", "N", ALL, "That many for each GPU", Text(|it, text| put(&mut it.shape.tasks_per_gpu, count(text, "tasks")?))),
    Opt("-c, --cpus-per-task", "N", ALL, "The slots of each task", Text(|it, text| put(&mut it.shape.cpus_per_task, count(text, "CPUs")?))),
    Opt("--cpus-per-gpu", "N", ALL, "The slots for each GPU", Text(|it, text| put(&mut it.shape.cpus_per_gpu, count(text, "CPUs")?))),
    Opt("--mem", "SIZE", ALL, "The memory to reserve on each host, which is also the limit; 0 asks for whole hosts", Text(|it, text| it.shape.set_memory(text, MemoryUnit::Node))),
    Opt("--mem-per-cpu", "SIZE", ALL, "The same for each slot", Text(|it, text| it.shape.set_memory(text, MemoryUnit::Cpu))),
    Opt("--mem-per-gpu", "SIZE", ALL, "The same for each GPU", Text(|it, text| it.shape.set_memory(text, MemoryUnit::Gpu))),
    Opt("--gres", "LIST", ALL, "gpu:[TYPE:]N or NAME:N on each host. A type is a host's tag", Text(|it, text| it.shape.set_gres(text))),
    Opt("-G, --gpus", "TYPE:N", ALL, "GPUs in all; the type may be left out", Text(|it, text| it.shape.read_gpus(text).map(|gpus| it.shape.gpus = gpus))),
    Opt("--gpus-per-node", "TYPE:N", ALL, "GPUs on each host", Text(|it, text| it.shape.set_gpus_per_node(text))),
    Opt("--gpus-per-task", "TYPE:N", ALL, "GPUs for each task, which is shown only its own", Text(|it, text| it.shape.read_gpus(text).map(|gpus| it.shape.gpus_per_task = gpus))),
    Opt("-C, --constraint", "TAGS", ALL, "Hosts with these tags, joined by &, | and parentheses", Text(|it, text| put(&mut it.shape.constraint, constraint(text)?))),
    Opt("-L, --licenses", "LIST", ALL, "NAME[:N] of the cluster's resources", Text(|it, text| licences(text).map(|all| it.shape.licences = all))),
    Opt("--tmp", "SIZE", ALL, "Hosts with a temporary disk of that size", Text(|it, text| put(&mut it.shape.tmp, text.parse::<capstan_model::Size>()?))),
    Opt("-w, --nodelist", "NODES", ALL, "These hosts, or with --nodes that many of them", Text(|it, text| node_list(text).map(|all| it.shape.wanted_nodes = all))),
    Opt("-x, --exclude", "NODES", ALL, "Not these", Text(|it, text| node_list(text).map(|all| it.shape.excluded_nodes = all))),
    Opt("--exclusive", "[=user]", ALL, "Have the hosts to itself. In a job, srun keeps its slots to itself in any case", Text(|it, text| one_of(text, &["", "user", "mcs", "topo"]).map(|_| it.draft.options.exclusive = Some(true)))),
    Opt("-b, --begin", "TIME", ALL, "Start no earlier than 16:00, 2027-01-31T20:00, now+1hour or the like", Text(|it, text| put(&mut it.draft.options.begin_time, parse_instant(text, &jiff::ZonedDateTime::now(), false)?))),
    Opt("-d, --dependency", "LIST", ALL, "after, afterok, afterany, afternotok or aftercorr, then :ID...; or singleton", Text(dependency)),
    Opt("-H, --hold", "", ALL, "Hold it until it is released", Flag(|it| it.draft.is_held = true)),
    Opt("--nice", "[=N]", ALL, "Take this off its priority, where the policy minds it [100]", Text(|it, text| put(&mut it.draft.options.nice, if text.is_empty() { 100 } else { adjustment(text)? }))),
    Opt("--signal", "B:SIG@SECONDS", ALL, "Signal srun's tasks, or with B: the script's shell, so long before the run limit [60]", Text(warning)),
    Opt("-D, --workdir, --chdir", "DIR", ALL, "Run here", Bytes(|it, path| it.draft.cwd = Some(path.into()))),
    Opt("-a, --array", "INDICES", BATCH, "An array, as in 0-99:2,200%10", Text(array)),
    Opt("--wrap", "LINE", BATCH, "Run this shell line in place of a script", Bytes(|it, line| it.wrap = Some(line))),
    Opt("--requeue", "", BATCH, "Run again if it is preempted or a host fails", Flag(|it| { it.draft.options.requeue = Some(true); it.draft.options.rerunnable = Some(true); })),
    Opt("--no-requeue", "", BATCH, "Do not", Flag(|it| { it.draft.options.requeue = Some(false); it.draft.options.rerunnable = None; })),
    Opt("--get-user-env", "[=HOW]", BATCH, "Add what your login files set", Flag(|it| it.reads_login_files = true)),
    Opt("-W, --wait", "", BATCH, "Wait for the job to end, and exit with its code", Flag(|it| it.draft.waits = true)),
    Opt("--parsable", "", BATCH, "Print only the job's id", Flag(|it| it.draft.is_parsable = true)),
    Opt("--ignore-pbs", "", BATCH, "#PBS and #BSUB lines are not read in any case", Flag(|_| ())),
    Opt("-o, --output", "FILE", FILES, "Write output here, with %j %A %a %x %u %N, and for srun %t %n %s filled in", Bytes(|it, path| it.output = Some(path))),
    Opt("-e, --error", "FILE", FILES, "Write standard error here, and not with the output", Bytes(|it, path| it.error = Some(path))),
    Opt("-i, --input", "FILE", FILES, "Read standard input from here; for srun also all, none or a task's number", Bytes(|it, path| it.input = Some(path))),
    Opt("--open-mode", "MODE", FILES, "truncate or append. An srun does as its job does", Text(|it, text| one_of(text, &["truncate", "append"]).map(|mode| it.appends = Some(mode == 1)))),
    Opt("--export", "LIST", FILES, "ALL, NONE, NAME and NAME=VALUE. Without ALL, only these, SLURM_*, HOME, USER, LOGNAME and TERM, to which sbatch adds your login environment", Bytes(export)),
    Opt("-I, --immediate", "[=SECONDS]", "srun salloc", "Give up if it cannot start within that time [1]", Text(|it, text| put(&mut it.immediate_s, if text.is_empty() { 1 } else { count(text, "seconds")? }))),
    Opt("--jobid", "ID", RUN, "Run in this job of yours", Text(|it, text| put(&mut it.step.job, crate::slurm::job::selector(text)?))),
    Opt("-l, --label", "", RUN, "Start each line with its task's number", Flag(|it| it.step.labels_lines = true)),
    Opt("-u, --unbuffered", "", RUN, "Pass output on without waiting for the end of a line", Flag(|it| it.step.is_unbuffered = true)),
    Opt("--pty", "", RUN, "Give the first task a terminal", Flag(|it| it.step.has_terminal = true)),
    Opt("-K, --kill-on-bad-exit", "[=0|1]", RUN, "End all tasks if one fails", Text(|it, text| one_of(text, &["", "1", "0"]).map(|nth| it.step.ends_on_failure = nth < 2))),
    Opt("-W, --wait", "SECONDS", RUN, "End the other tasks so long after the first has ended; 0 waits for all", Text(|it, text| put(&mut it.step.wait_s, if text == "0" { 0 } else { count(text, "seconds")? }))),
    Opt("-m, --distribution", "HOW", ALL, "block or cyclic: how tasks are numbered over hosts", Text(|it, text| one_of(text.split([':', ',']).next().unwrap_or(text), &["block", "*", "cyclic"]).map(|nth| it.step.is_cyclic = nth == 2))),
    Opt("-r, --relative", "N", RUN, "Start at this one of the job's hosts, counted from 0", Text(|it, text| put(&mut it.step.first_host, text.parse::<usize>()?))),
    Opt("--overlap", "", RUN, "Share slots with the job's other sruns, and do not wait for them", Flag(|it| it.step.overlaps = true)),
    Opt("-O, --overcommit", "", RUN, "In a job, run more tasks than it has slots", Flag(|it| it.step.overcommits = true)),
    Opt("--exact", "", RUN, "Take only the slots that its tasks need, as without it", Flag(|_| ())),
    Opt("--mpi", "none", RUN, "There is no PMI; start MPI programs with mpiexec", Text(|_, text| one_of(text, &["none"]).map(drop))),
    Opt("-Q, --quiet", "", ALL, "Say only what goes wrong", Flag(|it| it.is_quiet = true)),
    Opt("-h, --usage, --help", "", ALL, "Print this help", Flag(|it| it.draft.wants_help = true)),
    Opt("-V, --version", "", ALL, "Print the release of Slurm that this follows", Flag(|it| it.draft.wants_version = true)),
];

#[rustfmt::skip]
const OTHERS: &[Opt<Submission>] = &[
    Opt("--comment", "TEXT", ALL, "A comment", Recorded),
    Opt("--wckey", "KEY", ALL, "A key for accounting", Recorded),
    Opt("--mail-type", "EVENTS", ALL, "When to mail; `mailprog` mails every end", Recorded),
    Opt("--mail-user", "ADDRESS", ALL, "Whom to mail; `mailprog` mails the owner", Recorded),
    Opt("--cpu_bind, --cpu-bind", "HOW", ALL, "A job is bound to its processors as a whole, by `cgroup: cpu`", Recorded),
    Opt("--mem_bind, --mem-bind", "HOW", ALL, "Memory is not bound", Recorded),
    Opt("--time-min", "TIME", ALL, "A run limit is never lowered", Recorded),
    Opt("--prefer", "TAGS", ALL, "Tags that it would like", Recorded),
    Opt("--switches", "N", ALL, "The network that it would like", Recorded),
    Opt("--acctg-freq", "LIST", ALL, "Usage is sampled every `load_interval`", Recorded),
    Opt("--wait-all-nodes", "0|1", ALL, "A job starts only on hosts that are up", Recorded),
    Opt("-s, --oversubscribe", "", ALL, "Slots are shared as the queue's `oversubscribe` says", Recorded),
    Opt("--use-min-nodes", "", ALL, "A job gets its fewest nodes in any case", Recorded),
    Opt("-v, --verbose", "", ALL, "There is no more to say", Recorded),
    Opt("--external-launcher", "", RUN, "Tasks may use all that their job has, and get srun's variables and signals", Recorded),
    Opt("--whole", "", RUN, "Tasks may use all that their job has, and get srun's variables and signals", Recorded),
    Opt("--preserve-env", "", RUN, "Tasks may use all that their job has, and get srun's variables and signals", Recorded),
    Opt("--disable-status", "", RUN, "Tasks may use all that their job has, and get srun's variables and signals", Recorded),
    Opt("--quit-on-interrupt", "", RUN, "Tasks may use all that their job has, and get srun's variables and signals", Recorded),
    Opt("--hint", "HINT", ALL, "`define_ncpus` says whether a slot is a core or a thread", Warned),
    Opt("--threads-per-core", "N", ALL, "`define_ncpus` says whether a slot is a core or a thread", Warned),
    Opt("--ntasks-per-core", "N", ALL, "`define_ncpus` says whether a slot is a core or a thread", Warned),
    Opt("--gpu-bind", "HOW", ALL, "a task is shown all of its job's GPUs on its host, or those of --gpus-per-task", Warned),
    Opt("--gres-flags", "HOW", ALL, "a task is shown all of its job's GPUs on its host, or those of --gpus-per-task", Warned),
    Opt("--propagate", "[=LIMITS]", ALL, "a job has the resource limits of its host's agent", Warned),
    Opt("--kill-on-invalid-dep", "yes|no", BATCH, "a job whose dependency can never be met waits, and says so", Warned),
    Opt("-k, --no-kill", "[=off]", ALL, "a job ends when one of its hosts is lost", Warned),
    Opt("--reservation", "NAME", ALL, "there are no advance reservations", Refused),
    Opt("--deadline", "TIME", ALL, "a job has no deadline; use --time", Refused),
    Opt("--priority", "N", ALL, "use --nice, or scontrol top", Refused),
    Opt("--test-only", "", ALL, "submit with --hold, or ask cjobs --why", Refused),
    Opt("--mincpus", "N", ALL, "use --cpus-per-task or --ntasks-per-node", Refused),
    Opt("-O, --overcommit", "", "sbatch salloc", "ask for the slots that it needs, and give this to srun", Refused),
    Opt("-B, --extra-node-info, --sockets-per-node, --cores-per-socket, --ntasks-per-socket, --gpus-per-socket, -S, --core-spec, --thread-spec", "N", ALL, "sockets are not scheduled", Refused),
    Opt("--contiguous, --spread-job, --network", "", ALL, "the network's layout is not known", Refused),
    Opt("-F, --nodefile", "FILE", ALL, "give the file's path to --nodelist", Refused),
    Opt("--export-file", "FILE", BATCH, "use --export", Refused),
    Opt("--uid, --gid", "ID", ALL, "a job runs as its submitter", Refused),
    Opt("--bb, --bbf, --container, --cpu-freq, --gpu-freq, --power, --profile, --reboot, --x11, --mcs-label, --batch", "VALUE", ALL, "Capstan has no counterpart", Refused),
    Opt("--multi-prog, --bcast, --prolog, --epilog, --task-prolog, --task-epilog, --het-group, --resv-ports", "VALUE", RUN, "Capstan has no counterpart", Refused),
    Opt("--no-shell", "", "salloc", "submit `sleep infinity` with sbatch, and use srun --jobid", Refused),
];

pub(crate) const SBATCH: Syntax<Submission> = Syntax {
    name: "sbatch",
    style: Style::Gnu,
    tables: &[HONOURED, OTHERS],
    intro: "Submit a script, as in Slurm

Usage: sbatch [OPTIONS] SCRIPT [ARGUMENT...]
       sbatch [OPTIONS] < SCRIPT
       sbatch [OPTIONS] --wrap 'shell line'

A script may give options in #SBATCH lines before its first command. Variables such as
SBATCH_PARTITION override them, and the command line overrides both.",
};

pub(crate) const SRUN: Syntax<Submission> = Syntax {
    name: "srun",
    intro: "Run a program as the tasks of a job, as in Slurm

Usage: srun [OPTIONS] PROGRAM [ARGUMENT...]

Inside a job it takes that job's slots, and waits if other sruns have them. Outside, it submits a
job and waits for that.",
    ..SBATCH
};

pub(crate) const SALLOC: Syntax<Submission> = Syntax {
    name: "salloc",
    intro: "Submit a job, and run your shell or a program here while it lasts, as in Slurm

Usage: salloc [OPTIONS] [PROGRAM [ARGUMENT...]]

An srun in it runs on the job's hosts.",
    ..SBATCH
};

impl RawArgs {
    pub(crate) fn slurm_declarations() -> [clap::Command; 3] {
        [&SBATCH, &SRUN, &SALLOC].map(Syntax::declaration)
    }
}
