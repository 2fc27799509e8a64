//! Holds what one attempt has on this host: its container, processes, files and streams.

mod enforcement;
mod files;
mod gpus;
mod tasks;

use std::{collections::BTreeMap, os::unix::ffi::OsStrExt, path::PathBuf, time::Duration};

use capstan_api::v1;
use capstan_model::{Attempt, Command, EndCause, Exit, Limits, Payload, Recipients, ResourceUse};
use nix::unistd::Pid;

use super::{
    container::first_child,
    host::Host,
    process::{handles_term, signal_group},
    program::{Owner, Program},
    start_error::StartError,
    sys,
    task::{COMMAND_TASK, TaskRequest},
};
use enforcement::Enforcement;
use files::JobFiles;
use tasks::Tasks;

/// The most tasks that a job may run at once on one host. Each task holds some of the supervisor's
/// file descriptors, on which all of the host's jobs depend.
const MAX_TASKS: usize = 1024;

pub(super) struct Job {
    attempt: Attempt,
    launch: v1::Launch,
    enforcement: Enforcement,
    /// The processes that the supervisor has forked for the job and not yet reaped.
    children: Vec<Pid>,
    /// The forked process of each task whose command is still running, by task number.
    running: BTreeMap<u64, Pid>,
    tasks: Tasks,
    files: JobFiles,
    /// Whether a shutdown of the host is ending the job.
    is_lost: bool,
}

impl Job {
    pub(super) fn new(attempt: Attempt, launch: v1::Launch) -> Self {
        Self {
            attempt,
            launch,
            enforcement: Enforcement::new(attempt),
            children: Vec::new(),
            running: BTreeMap::new(),
            tasks: Tasks::default(),
            files: JobFiles::default(),
            is_lost: false,
        }
    }

    /// Makes the job's container, and adds the variables that name its GPUs and its host.
    pub(super) fn prepare(&mut self, host: &mut Host) -> Result<(), StartError> {
        let agent_user = nix::unistd::geteuid();
        if !agent_user.is_root() && agent_user.as_raw() != self.launch.uid {
            return Err(StartError::Job(format!(
                "the agent of host {} is not root, so it runs only its own user's jobs",
                host.name
            )));
        }
        let fenced_devices = self.enforcement.set_up(&self.launch, host)?;
        if self.launch.host_gpus > 0 {
            let variables = gpus::variables(&self.launch.gpus, &fenced_devices);
            self.launch.variables.extend(variables);
        }
        self.launch.variables.push(format!("CB_EXEC_HOST={}", host.name).into());
        Ok(())
    }

    /// Whether the job has a batch command that is not started yet. An interactive job's command is
    /// started by its client instead.
    pub(super) fn has_command_to_start(&self) -> bool {
        self.launch.payload.is_some() && !self.launch.interactive
    }

    /// Forks a task. The job's command runs the launch's payload, and any other task the payload of
    /// its `start`. Without a `start` there is no client, so the standard streams are files.
    pub(super) fn start(
        &mut self,
        task: u64,
        mut start: Option<v1::Start>,
        host: &mut Host,
    ) -> Result<Pid, StartError> {
        // A task that has exited keeps its pipes until its output has been read.
        if self.running.len().max(self.tasks.count_with_pipes()) >= MAX_TASKS {
            return Err(StartError::Job(format!(
                "the job has {MAX_TASKS} running on this host already"
            )));
        }
        let task_gpus = start.as_ref().map_or(&[][..], |start| &start.gpus);
        let mut variables = gpus::narrow_for_task(&self.launch.variables, task_gpus);
        let payload = if task == COMMAND_TASK {
            self.launch.payload.take()
        } else {
            start.as_mut().and_then(|start| start.payload.take())
        };
        let payload = Payload::try_from(payload.unwrap_or_default()).map_err(StartError::Job)?;
        let script = self.script_path(task, host);
        if let Command::Script(text) = &payload.command {
            self.files.create(&script, text, self.launch.uid)?;
        }
        if task == COMMAND_TASK {
            // The launch names each extra file by the variable that is to hold its path.
            for (name, bytes) in std::mem::take(&mut self.launch.files) {
                let path = script.with_added_extension(name.to_lowercase());
                self.files.create(&path, &bytes, self.launch.uid)?;
                variables.push([name.as_bytes(), path.as_os_str().as_bytes()].join(&b'='));
            }
        }
        let streams = match start {
            Some(start) => self.tasks.open_streams(task, start.window, self.launch.uid)?,
            None => None,
        };
        let program = Program {
            owner: Owner::of(&self.launch),
            is_interactive: self.launch.interactive,
            task,
            has_memory_limit: self.enforcement.has_memory_cap(),
            variables,
            payload,
            script,
            cgroup_files: self.enforcement.container().join_files(),
            streams,
        };
        let needs_shepherd = program.cgroup_files.is_empty();
        let pid = host
            .spawner
            .spawn(&program, needs_shepherd)
            .map_err(|error| StartError::of("fork", error, &[]))?;
        self.children.push(pid);
        self.running.insert(task, pid);
        self.tasks.started(task, &host.name);
        Ok(pid)
    }

    fn script_path(&self, task: u64, host: &Host) -> PathBuf {
        let Attempt { job, number } = self.attempt;
        host.scripts.join(format!("{}.{}.{task}.{number}", job.id, job.index.unwrap_or(0)))
    }

    pub(super) fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    pub(super) fn tasks_mut(&mut self) -> &mut Tasks {
        &mut self.tasks
    }

    /// Handles a frame from a task's client. A request to start the task is returned to the caller.
    pub(super) fn receive(
        &mut self,
        task: u64,
        frame: v1::Frame,
        now: Duration,
    ) -> Option<v1::Start> {
        match self.tasks.receive(task, frame, now)? {
            TaskRequest::Start(start) => Some(*start),
            TaskRequest::Signal(signal) => {
                if let Some(leader) = self.command_pid(task) {
                    signal_group(leader, signal);
                }
                None
            }
        }
    }

    /// Returns the process that runs a task's command. Without cgroups the forked process is a
    /// shepherd, and the command is the shepherd's child.
    fn command_pid(&self, task: u64) -> Option<Pid> {
        let child = *self.running.get(&task)?;
        if self.enforcement.container().has_cgroup() {
            Some(child)
        } else {
            Some(first_child(child).unwrap_or(child))
        }
    }

    pub(super) fn is_running(&self, task: u64) -> bool {
        self.running.contains_key(&task)
    }

    /// Whether a running task's command catches or ignores TERM.
    pub(super) fn handles_term(&self, task: u64) -> bool {
        self.command_pid(task).is_some_and(handles_term)
    }

    /// Withholds the tasks' exit codes from now on, so that `srun` does not take them for results.
    pub(super) fn mark_lost(&mut self) {
        self.is_lost = true;
    }

    /// Records that a task's command has exited. Returns false if the exit was known already.
    pub(super) fn note_exit(&mut self, task: u64, exit: Exit) -> bool {
        let was_running = self.running.remove(&task).is_some();
        if was_running && !self.is_lost {
            self.tasks.exited(task, exit.code());
        }
        was_running
    }

    pub(super) fn note_reaped(&mut self, pid: Pid, used: ResourceUse) {
        self.children.retain(|child| *child != pid);
        self.enforcement.add_usage(used);
    }

    pub(super) fn signal(&self, signal: i32, recipients: Recipients) {
        match recipients {
            Recipients::All => self.enforcement.container().signal(&self.children, signal),
            Recipients::Command => {
                if let Some(pid) = self.command_pid(COMMAND_TASK) {
                    sys::kill(pid, signal);
                }
            }
            Recipients::Tasks => {
                for (&task, _) in self.running.range(COMMAND_TASK + 1..) {
                    if let Some(leader) = self.command_pid(task) {
                        signal_group(leader, signal);
                    }
                }
            }
        }
    }

    pub(super) fn freeze(&mut self, is_frozen: bool, host: &mut Host) {
        self.enforcement.freeze(&self.launch, &self.children, is_frozen, host);
    }

    pub(super) fn sample(&mut self) -> v1::Sample {
        self.enforcement.sample(&self.children)
    }

    pub(super) fn limit_memory(&mut self, limits: Limits, host: &mut Host) {
        self.enforcement.update_memory_cap(&self.launch, limits, host);
    }

    pub(super) fn oom_cause(&mut self, has_failed: bool, host: &Host) -> Option<EndCause> {
        self.enforcement.oom_cause(has_failed, host)
    }

    /// Whether the job has no process left.
    pub(super) fn is_empty(&self) -> bool {
        self.children.is_empty() && self.enforcement.container().is_empty()
    }

    /// Removes the job's files after its last process, and returns what the job consumed.
    pub(super) fn finish(&self) -> ResourceUse {
        self.files.remove_all();
        ResourceUse { cpu: self.enforcement.cpu(&[]), peak_memory: self.enforcement.peak_memory() }
    }

    /// Gives the processors and container of a finished job back to the host.
    pub(super) fn release(self, host: &mut Host) {
        self.enforcement.release(host);
    }
}
