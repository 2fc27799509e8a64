//! The tasks of one `srun`: what each is given, and watching them until they have ended.

use std::{ffi::OsString, fs::File, os::unix::ffi::OsStringExt, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use capstan_api::v1;
use capstan_model::{Placeholders, names, set_variable};
use nix::libc::{SIGINT, SIGKILL, SIGTERM, SIGWINCH};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    claims::Claim,
    input::broadcast,
    layout,
    streams::{Files, Printer, Sink, Stream},
};
use crate::{
    client::Client,
    output,
    slurm::{
        job::Job,
        submit::{Asked, file_pattern},
    },
    task::Conversation,
    terminal,
};

/// How long tasks that `srun` ends have between TERM and KILL.
const KILL_WAIT: Duration = Duration::from_secs(5);
/// The exit code of a task whose job ended before that was heard.
const CUT_SHORT: u8 = 128 + SIGTERM as u8;

pub(super) struct Step<'a> {
    pub(super) client: &'a Client,
    pub(super) job: &'a Job,
    pub(super) asked: &'a Asked,
    pub(super) claim: Claim,
    pub(super) gpus_each: u32,
    /// `None` where the job's own limit is the step's.
    pub(super) limit: Option<Duration>,
}

/// A task's number, the place of its host in the step, and its own place on that host.
#[derive(Clone, Copy)]
struct Task(usize, usize, u32);

impl Step<'_> {
    fn host(&self, node: usize) -> &str {
        &self.job.info.hosts[self.claim.layout[node].0]
    }

    /// The variables that are the same for every task.
    fn describe(&self, variables: &mut Vec<Vec<u8>>, tasks: usize) {
        let Claim { step, layout, .. } = &self.claim;
        let hosts: Vec<_> = (0..layout.len()).map(|node| self.host(node)).collect();
        let counts: Vec<_> = layout.iter().map(|(_, tasks)| *tasks).collect();
        self.job
            .info
            .slurm_variables
            .iter()
            .for_each(|(name, value)| set_variable(variables, name, value));
        let own = [
            ("STEP_ID STEPID", step.to_string()),
            ("NTASKS NPROCS STEP_NUM_TASKS", tasks.to_string()),
            ("NNODES STEP_NUM_NODES", layout.len().to_string()),
            ("STEP_NODELIST", names::fold_ranges(&hosts)),
            ("TASKS_PER_NODE STEP_TASKS_PER_NODE", names::fold_counts(&counts)),
        ];
        for (names, value) in own
            .into_iter()
            .chain(self.asked.shape.cpus_per_task.map(|cpus| ("CPUS_PER_TASK", cpus.to_string())))
        {
            names
                .split(' ')
                .for_each(|name| set_variable(variables, &format!("SLURM_{name}"), &value));
        }
    }

    fn start(
        &self,
        Task(number, node, local): Task,
        all: &[Task],
        mut payload: v1::Payload,
    ) -> v1::Start {
        let seat = &self.job.info.allocation[self.claim.layout[node].0];
        let neighbours: Vec<_> =
            all.iter().filter(|task| task.1 == node).map(|task| task.0.to_string()).collect();
        let own = [
            ("SLURM_PROCID", number.to_string()),
            ("SLURM_NODEID", node.to_string()),
            ("SLURM_LOCALID", local.to_string()),
            ("SLURM_GTIDS", neighbours.join(",")),
            ("SLURM_CPUS_ON_NODE", seat.usable_slots.to_string()),
            ("SLURM_TOPOLOGY_ADDR", seat.host.clone()),
            ("SLURM_TOPOLOGY_ADDR_PATTERN", "node".into()),
            ("SLURM_UMASK", format!("{:04o}", payload.umask)),
            ("SLURMD_NODENAME", seat.host.clone()),
        ];
        let gpus_here =
            (!seat.gpus.is_empty()).then(|| ("SLURM_GPUS_ON_NODE", seat.gpus.len().to_string()));
        own.into_iter()
            .chain(gpus_here)
            .for_each(|(name, value)| set_variable(&mut payload.environment, name, value));
        let gpus = match self.gpus_each as usize {
            // No GPU has this place.
            0 if self.asked.shape.wants_no_gpus => vec![u32::MAX],
            0 => self.claim.gpus[node].clone(),
            each => self.claim.gpus[node][each * local as usize..][..each].into(),
        };
        v1::Start {
            payload: Some(payload),
            window: (self.asked.step.has_terminal && number == 0).then(terminal::size),
            gpus,
        }
    }

    fn path(&self, pattern: &OsString, Task(number, node, _): Task) -> PathBuf {
        let info = &self.job.info;
        let own = |letter, width| match letter {
            b't' => Some(format!("{number:0width$}")),
            b'n' => Some(format!("{node:0width$}")),
            b's' => Some(format!("{:0width$}", self.claim.step)),
            b'J' => Some(format!("{}.{}", info.number, self.claim.step)),
            _ => None,
        };
        let marks = Placeholders { host: Some(self.host(node)), ..info.into() };
        let path = OsString::from_vec(marks.fill(&file_pattern(
            pattern,
            &info.name,
            info.index.is_some(),
            own,
        )));
        self.asked.draft.cwd.clone().unwrap_or_default().join(path)
    }

    fn streams(&self, tasks: &[Task]) -> Result<Vec<[Stream; 2]>> {
        let (Asked { output, error, appends, step, .. }, mut files) =
            (self.asked, Files::default());
        let width = (tasks.len() - 1).to_string().len();
        let of_task = |task: &Task| {
            let mut sink = |pattern: Option<&OsString>, usual| match pattern {
                Some(pattern) if pattern == "none" => files.open("/dev/null".into(), true),
                Some(pattern) if pattern != "all" => {
                    files.open(self.path(pattern, *task), *appends == Some(true))
                }
                _ => Ok(usual),
            };
            let sinks = [
                sink(output.as_ref(), Sink::Stdout)?,
                sink(error.as_ref().or(output.as_ref()), Sink::Stderr)?,
            ];
            let keeps_lines_whole = tasks.len() > 1 && !step.is_unbuffered && !step.has_terminal;
            let label = step
                .labels_lines
                .then(|| format!("{:width$}: ", task.0))
                .or(keeps_lines_whole.then(String::new));
            Ok(sinks.map(|sink| Stream::new(sink, label.clone())))
        };
        tasks.iter().map(of_task).collect()
    }

    /// Starts reading the input of those tasks that have any.
    fn feed(&self, tasks: &[Task], mut feeds: Vec<mpsc::Sender<Vec<u8>>>) -> Result<()> {
        let usual = if self.asked.step.has_terminal { "0" } else { "all" }.into();
        let source = self.asked.input.as_ref().unwrap_or(&usual);
        match source.to_str().map(|word| (word, word.parse::<usize>())) {
            Some(("none", _)) => {}
            Some(("all", _)) => broadcast(terminal::Input, feeds),
            Some((_, Ok(task))) if task < feeds.len() => {
                broadcast(terminal::Input, vec![feeds.swap_remove(task)])
            }
            _ => {
                let mut readers = std::collections::BTreeMap::<_, Vec<_>>::new();
                tasks.iter().zip(feeds).for_each(|(task, feed)| {
                    readers.entry(self.path(source, *task)).or_default().push(feed)
                });
                for (path, feeds) in readers {
                    broadcast(
                        File::open(&path)
                            .with_context(|| format!("cannot read {}", path.display()))?,
                        feeds,
                    );
                }
            }
        }
        Ok(())
    }

    /// Whether a TERM that came here has gone to every process of the job, and so to the tasks already.
    async fn is_job_ending(&self) -> bool {
        let asking = tokio::time::timeout(
            Duration::from_secs(1),
            self.client.jobs_named(vec![self.job.selector()], false),
        );
        let Ok(Ok(reply)) = asking.await else { return false };
        reply.jobs.iter().any(|job| {
            job.cause.is_some() || job.run_limit_s.is_some_and(|limit| job.run_time_s() >= limit)
        })
    }

    /// Gives the largest of the tasks' exit codes.
    pub(super) async fn run(
        self,
        mut payload: v1::Payload,
        signals: &mut mpsc::UnboundedReceiver<i32>,
    ) -> Result<u8> {
        let options = &self.asked.step;
        let numbered =
            layout::number(&self.claim.layout, options.is_cyclic).into_iter().enumerate();
        let tasks: Vec<_> =
            numbered.map(|(number, (node, local))| Task(number, node, local)).collect();
        self.describe(&mut payload.environment, tasks.len());
        let printer = Printer::new(self.streams(&tasks)?);
        let (wirings, feeds, steers): (Vec<_>, Vec<_>, Vec<_>) =
            tasks.iter().map(|task| printer.wiring(task.0)).collect();
        self.feed(&tasks, feeds)?;
        let mut running = JoinSet::new();
        for (&task, wiring) in tasks.iter().zip(wirings) {
            let start = self.start(task, &tasks, payload.clone());
            let conversation = Conversation::of_task(
                self.client,
                self.job.info.reference(),
                self.host(task.1),
                start,
                wiring,
            );
            running.spawn(async move { (task, conversation.hold().await) });
        }
        let send = |signal| steers.iter().for_each(|steer| _ = steer.send(signal));
        let (mut worst, mut failure, mut was_interrupted) = (0, None, false);
        // The next signal that ends the tasks, and when it is due.
        let mut ending = self.limit.map(|limit| (SIGTERM, Instant::now() + limit));
        let end_within = |ending: Option<(i32, Instant)>, delay: Duration| {
            ending
                .filter(|(signal, due)| *signal == SIGKILL || *due < Instant::now() + delay)
                .or(Some((SIGTERM, Instant::now() + delay)))
        };
        loop {
            tokio::select! {
                ended = running.join_next() => {
                    let Some((task, result)) = ended.transpose()? else { break };
                    match printer.finish(task.0).await.and(result).map(|code| code.unwrap_or(CUT_SHORT)) {
                        Ok(0) => {}
                        Ok(code) => {
                            output::complain(format!("srun: error: {}: task {}: {}", self.host(task.1), task.0, fate(code)));
                            worst = worst.max(code);
                        }
                        Err(error) => _ = failure.get_or_insert(error),
                    }
                    if failure.is_some() || (worst > 0 && options.ends_on_failure) {
                        ending = end_within(ending, Duration::ZERO);
                    } else if let Some(seconds @ 1..) = options.stragglers_s {
                        ending = end_within(ending, Duration::from_secs(seconds.into()));
                    }
                }
                () = sleep_until(ending.map_or(Instant::now(), |(_, due)| due)), if ending.is_some() => {
                    ending.iter().for_each(|(signal, _)| send(*signal));
                    ending = Some((SIGKILL, Instant::now() + KILL_WAIT));
                }
                Some(signal) = signals.recv() => match signal {
                    SIGINT if std::mem::replace(&mut was_interrupted, true) => send(SIGKILL),
                    SIGTERM if self.is_job_ending().await => {}
                    SIGWINCH => _ = steers[0].send(signal),
                    _ => send(signal),
                },
            }
        }
        failure.map_or(Ok(worst), Err)
    }
}

fn fate(code: u8) -> String {
    match i32::from(code) - 128 {
        SIGINT => "Interrupt".into(),
        SIGKILL => "Killed".into(),
        SIGTERM => "Terminated".into(),
        nix::libc::SIGSEGV => "Segmentation fault".into(),
        _ => format!("Exited with exit code {code}"),
    }
}
