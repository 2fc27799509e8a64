//! This module starts the tasks of one `srun`, and watches them until they have ended.

use std::{ffi::OsString, fs::File, os::unix::ffi::OsStringExt, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use capstan_api::v1;
use capstan_cli_kit::output;
use capstan_client::{Client, task::TaskSession, terminal};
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
    job::Job,
    submit::{Submission, file_pattern},
};

/// How long tasks that `srun` ends have between TERM and KILL.
const KILL_WAIT: Duration = Duration::from_secs(5);

/// The exit code given to a task whose job ended before the task's own exit code arrived.
const CUT_SHORT: u8 = 128 + SIGTERM as u8;

pub(super) struct Step<'a> {
    pub(super) client: &'a Client,
    pub(super) job: &'a Job,
    pub(super) submission: &'a Submission,
    pub(super) claim: Claim,
    pub(super) gpus_each: u32,
    /// The step's time limit, or `None` where the job's own limit applies.
    pub(super) limit: Option<Duration>,
}

#[derive(Clone, Copy)]
struct Task {
    /// The task's rank in the step.
    number: usize,
    /// The index of the task's host in the step's layout.
    node: usize,
    /// The task's rank on its host.
    local: u32,
}

impl Step<'_> {
    fn host(&self, node: usize) -> &str {
        &self.job.info.hosts[self.claim.layout[node].0]
    }

    /// Sets the variables that are the same for every task.
    fn describe(&self, variables: &mut Vec<Vec<u8>>, tasks: usize) {
        let Claim { step, layout, .. } = &self.claim;
        let hosts: Vec<_> = (0..layout.len()).map(|node| self.host(node)).collect();
        let counts: Vec<_> = layout.iter().map(|(_, tasks)| *tasks).collect();
        for (name, value) in &self.job.info.slurm_variables {
            set_variable(variables, name, value);
        }
        let mut own = vec![
            ("STEP_ID STEPID", step.to_string()),
            ("NTASKS NPROCS STEP_NUM_TASKS", tasks.to_string()),
            ("NNODES STEP_NUM_NODES", layout.len().to_string()),
            ("STEP_NODELIST", names::fold_ranges(&hosts)),
            ("TASKS_PER_NODE STEP_TASKS_PER_NODE", names::fold_counts(&counts)),
        ];
        if let Some(cpus) = self.submission.shape.cpus_per_task {
            own.push(("CPUS_PER_TASK", cpus.to_string()));
        }
        for (names, value) in own {
            for name in names.split(' ') {
                set_variable(variables, &format!("SLURM_{name}"), &value);
            }
        }
    }

    /// Builds the message that starts one task, with the task's own variables and GPUs.
    fn start(
        &self,
        Task { number, node, local }: Task,
        all: &[Task],
        mut payload: v1::Payload,
    ) -> v1::Start {
        let host_allocation = &self.job.info.allocation[self.claim.layout[node].0];
        let neighbours: Vec<_> = all
            .iter()
            .filter(|task| task.node == node)
            .map(|task| task.number.to_string())
            .collect();
        let own = [
            ("SLURM_PROCID", number.to_string()),
            ("SLURM_NODEID", node.to_string()),
            ("SLURM_LOCALID", local.to_string()),
            ("SLURM_GTIDS", neighbours.join(",")),
            ("SLURM_CPUS_ON_NODE", host_allocation.usable_slots.to_string()),
            ("SLURM_TOPOLOGY_ADDR", host_allocation.host.clone()),
            ("SLURM_TOPOLOGY_ADDR_PATTERN", "node".into()),
            ("SLURM_UMASK", format!("{:04o}", payload.umask)),
            ("SLURMD_NODENAME", host_allocation.host.clone()),
        ];
        for (name, value) in own {
            set_variable(&mut payload.environment, name, value);
        }
        if !host_allocation.gpus.is_empty() {
            set_variable(
                &mut payload.environment,
                "SLURM_GPUS_ON_NODE",
                host_allocation.gpus.len().to_string(),
            );
        }
        let gpus = match self.gpus_each as usize {
            // An empty list would show the task all GPUs, so it gets an index that no GPU has.
            0 if self.submission.shape.wants_no_gpus => vec![u32::MAX],
            0 => self.claim.gpus[node].clone(),
            each => self.claim.gpus[node][each * local as usize..][..each].into(),
        };
        v1::Start {
            payload: Some(payload),
            window: (self.submission.step.has_terminal && number == 0).then(terminal::size),
            gpus,
        }
    }

    /// Fills in the pattern of a task's input or output file.
    fn path(&self, pattern: &OsString, Task { number, node, .. }: Task) -> PathBuf {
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
        self.submission.draft.cwd.clone().unwrap_or_default().join(path)
    }

    fn streams(&self, tasks: &[Task]) -> Result<Vec<[Stream; 2]>> {
        let Submission { output, error, appends, step, .. } = self.submission;
        let mut files = Files::default();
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
                .then(|| format!("{:width$}: ", task.number))
                .or(keeps_lines_whole.then(String::new));
            Ok(sinks.map(|sink| Stream::new(sink, label.clone())))
        };
        tasks.iter().map(of_task).collect()
    }

    /// Starts reading the input of the tasks that have any.
    fn feed(&self, tasks: &[Task], mut feeds: Vec<mpsc::Sender<Vec<u8>>>) -> Result<()> {
        let usual = if self.submission.step.has_terminal { "0" } else { "all" }.into();
        let source = self.submission.input.as_ref().unwrap_or(&usual);
        match source.to_str().map(|word| (word, word.parse::<usize>())) {
            Some(("none", _)) => {}
            Some(("all", _)) => broadcast(terminal::Input, feeds),
            Some((_, Ok(task))) if task < feeds.len() => {
                broadcast(terminal::Input, vec![feeds.swap_remove(task)])
            }
            _ => {
                let mut readers = std::collections::BTreeMap::<_, Vec<_>>::new();
                for (task, feed) in tasks.iter().zip(feeds) {
                    readers.entry(self.path(source, *task)).or_default().push(feed);
                }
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

    /// Whether the job is ending, in which case a TERM that came here has gone to every process of
    /// the job, and so to the tasks already.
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

    /// Runs the tasks, and returns the largest of their exit codes.
    pub(super) async fn run(
        self,
        mut payload: v1::Payload,
        signals: &mut mpsc::UnboundedReceiver<i32>,
    ) -> Result<u8> {
        let options = &self.submission.step;
        let numbered =
            layout::number(&self.claim.layout, options.is_cyclic).into_iter().enumerate();
        let tasks: Vec<_> =
            numbered.map(|(number, (node, local))| Task { number, node, local }).collect();
        self.describe(&mut payload.environment, tasks.len());
        let printer = Printer::new(self.streams(&tasks)?);
        let (task_ios, feeds, signal_senders): (Vec<_>, Vec<_>, Vec<_>) =
            tasks.iter().map(|task| printer.task_io(task.number)).collect();
        self.feed(&tasks, feeds)?;
        let mut running = JoinSet::new();
        for (&task, task_io) in tasks.iter().zip(task_ios) {
            let start = self.start(task, &tasks, payload.clone());
            let session = TaskSession::of_task(
                self.client,
                self.job.info.reference(),
                self.host(task.node),
                start,
                task_io,
            );
            running.spawn(async move { (task, session.run().await) });
        }
        let send = |signal| {
            for signal_sender in &signal_senders {
                _ = signal_sender.send(signal);
            }
        };
        let mut worst = 0;
        let mut failure = None;
        let mut was_interrupted = false;
        // `ending` is the next signal that ends the tasks, and when that signal is due.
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
                    match printer.finish(task.number).await.and(result).map(|code| code.unwrap_or(CUT_SHORT)) {
                        Ok(0) => {}
                        Ok(code) => {
                            output::print_error(format!("srun: error: {}: task {}: {}", self.host(task.node), task.number, describe_exit(code)));
                            worst = worst.max(code);
                        }
                        Err(error) => _ = failure.get_or_insert(error),
                    }
                    if failure.is_some() || (worst > 0 && options.ends_on_failure) {
                        ending = end_within(ending, Duration::ZERO);
                    } else if let Some(seconds @ 1..) = options.wait_s {
                        ending = end_within(ending, Duration::from_secs(seconds.into()));
                    }
                }
                () = sleep_until(ending.map_or(Instant::now(), |(_, due)| due)), if ending.is_some() => {
                    if let Some((signal, _)) = ending {
                        send(signal);
                    }
                    ending = Some((SIGKILL, Instant::now() + KILL_WAIT));
                }
                Some(signal) = signals.recv() => match signal {
                    SIGINT if std::mem::replace(&mut was_interrupted, true) => send(SIGKILL),
                    SIGTERM if self.is_job_ending().await => {}
                    SIGWINCH => _ = signal_senders[0].send(signal),
                    _ => send(signal),
                },
            }
        }
        failure.map_or(Ok(worst), Err)
    }
}

/// Describes a task's exit code in Slurm's words.
fn describe_exit(code: u8) -> String {
    match i32::from(code) - 128 {
        SIGINT => "Interrupt".into(),
        SIGKILL => "Killed".into(),
        SIGTERM => "Terminated".into(),
        nix::libc::SIGSEGV => "Segmentation fault".into(),
        _ => format!("Exited with exit code {code}"),
    }
}
