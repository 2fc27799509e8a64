//! What an attempt has on this host: its container, its processes and their streams.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    os::unix::{
        ffi::OsStrExt,
        fs::{OpenOptionsExt, fchown},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use capstan_api::{millis, v1};
use capstan_model::{
    Attempt, Command, EndCause, Exit, Limits, Payload, Recipients, ResourceUse, Size,
};
use nix::{errno::Errno, poll::PollFd, unistd::Pid};

use super::{
    container::{Confinement, Container, OomKill, first_child},
    host::Host,
    process::{handles_term, signal_group},
    program::Program,
    start_error::StartError,
    sys,
    task::{Task, TaskRequest},
};

/// Each holds some of the descriptors that all of a host's jobs depend on.
const MAX_TASKS: usize = 1024;
const USUAL_SCRIPT_BYTES: usize = 4096;
/// A file cannot be given to an owner who is over quota, or whose uid this user namespace does not map.
const OWNER_ERRORS: &[Errno] = &[Errno::EDQUOT, Errno::EINVAL];

pub(super) struct Job {
    attempt: Attempt,
    launch: v1::Launch,
    container: Container,
    /// Its children of the supervisor that have not been reaped.
    children: Vec<Pid>,
    /// The child of each task whose command has not ended.
    running: BTreeMap<u64, Pid>,
    tasks: BTreeMap<u64, Task>,
    /// Its scripts, and the other files that were made for it.
    files: Vec<PathBuf>,
    /// The memory that the kernel allows it, and the limit which that stands for.
    memory_cap: Option<(Size, Size)>,
    used: ResourceUse,
    /// Whether its host's shutdown is ending it.
    is_lost: bool,
}

/// The lower of a job's own limit, and a cap behind its queue's that leaves it time for INT and TERM.
fn memory_cap(limits: Limits) -> Option<(Size, Size)> {
    let backstop =
        limits.total_memory.map(|limit| (Size(limit.0.saturating_add(limit.0 / 4)), limit));
    limits.memory.map(|limit| (limit, limit)).into_iter().chain(backstop).min()
}

impl Job {
    pub(super) fn new(attempt: Attempt, launch: v1::Launch) -> Self {
        Self {
            attempt,
            launch,
            container: Container::default(),
            children: Vec::new(),
            running: BTreeMap::new(),
            tasks: BTreeMap::new(),
            files: Vec::new(),
            memory_cap: None,
            used: ResourceUse::default(),
            is_lost: false,
        }
    }

    /// Makes its container.
    pub(super) fn prepare(&mut self, host: &mut Host) -> Result<(), StartError> {
        let (launch, own) = (&mut self.launch, nix::unistd::geteuid());
        if !own.is_root() && own.as_raw() != launch.uid {
            return Err(StartError::Job(format!(
                "the agent of host {} is not root, so it runs only its own user's jobs",
                host.name
            )));
        }
        let limits = capstan_model::DesiredState::from(launch.steering.unwrap_or_default()).limits;
        self.memory_cap = memory_cap(limits).filter(|_| launch.enforce_memory);
        let devices = launch
            .gpu_devices
            .iter()
            .zip(0..)
            .filter(|(_, number)| launch.enforce_gpus && !launch.gpus.contains(number));
        let confinement = Confinement {
            cpus: launch
                .enforce_cpu
                .then(|| host.processors.assign(self.attempt, launch.slots, launch.slot_is_thread)),
            denied_devices: devices
                .map(|(path, _)| Path::new(path))
                .filter(|path| path.exists())
                .collect(),
        };
        let name = self.attempt.to_string().replace('[', "_").replace(']', "");
        let failed = |error| StartError::of("make its cgroup", error, &[]);
        self.container = host.containers.make(&name, self.memory_cap.is_some()).map_err(failed)?;
        if let Some((cap, limit)) = self.memory_cap {
            // EBUSY says that even an empty cgroup takes more.
            self.container.limit_memory(cap, &mut host.warnings).map_err(|error| {
                StartError::of(&format!("limit its memory to {limit}"), error, &[Errno::EBUSY])
            })?;
        }
        let is_fenced = self.container.confine(&confinement, &mut host.warnings).map_err(failed)?;
        // CUDA numbers only the devices that it can open.
        let is_renumbered = is_fenced
            && confinement
                .denied_devices
                .iter()
                .all(|path| path.to_string_lossy().starts_with("/dev/nvidia"));
        if launch.host_gpus > 0 {
            let list = |numbers: &mut dyn Iterator<Item = u32>| {
                numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
            };
            let physical = list(&mut launch.gpus.iter().copied());
            let visible = if is_renumbered {
                list(&mut (0..launch.gpus.len() as u32))
            } else {
                physical.clone()
            };
            let variables = [
                format!("CUDA_VISIBLE_DEVICES={visible}"),
                "CUDA_DEVICE_ORDER=PCI_BUS_ID".into(),
                format!("CB_GPUS={physical}"),
            ];
            launch.variables.extend(variables.map(String::into_bytes));
        }
        launch.variables.push(format!("CB_EXEC_HOST={}", host.name).into());
        Ok(())
    }

    /// Starts task 0 from the launch's payload, and any other from its own. Without a `start` the
    /// process has files for its streams.
    pub(super) fn start(
        &mut self,
        task: u64,
        start: Option<v1::Start>,
        host: &Host,
    ) -> Result<Pid, StartError> {
        // A task that has exited keeps its pipes until its output has been read.
        let with_pipes = self.tasks.values().filter(|task| task.has_pipes()).count();
        if self.running.len().max(with_pipes) >= MAX_TASKS {
            return Err(StartError::Job(format!(
                "the job has {MAX_TASKS} running on this host already"
            )));
        }
        let window = start.as_ref().map(|start| start.window);
        let mut variables = self.variables(start.as_ref().map_or(&[], |start| &start.gpus));
        let payload = if task == 0 {
            self.launch.payload.take()
        } else {
            start.and_then(|start| start.payload)
        };
        let payload = Payload::try_from(payload.unwrap_or_default()).map_err(StartError::Job)?;
        let script = host
            .scripts
            .join(format!("{}.{}.{task}", self.attempt.job.id, self.attempt.job.index.unwrap_or(0)))
            .with_added_extension(self.attempt.number.to_string());
        if let Command::Script(text) = &payload.command {
            self.make_file(&script, text)?;
        }
        let files = (task == 0).then(|| std::mem::take(&mut self.launch.files));
        for (name, bytes) in files.into_iter().flatten() {
            let path = script.with_added_extension(name.to_lowercase());
            self.make_file(&path, &bytes)?;
            variables.push([name.as_bytes(), path.as_os_str().as_bytes()].join(&b'='));
        }
        let held = window.and_then(|_| self.tasks.get_mut(&task));
        let streams = held
            .map(|held| held.open_streams(window.flatten(), self.launch.uid))
            .transpose()
            .map_err(|error| StartError::of("open its streams", error, OWNER_ERRORS))?;
        let program = Program {
            launch: &self.launch,
            task,
            has_memory_limit: self.memory_cap.is_some(),
            variables,
            payload,
            script: &script,
            cgroup_files: self.container.join_files(),
            streams,
        };
        let pid = host
            .spawner
            .spawn(&program, program.cgroup_files.is_empty())
            .map_err(|error| StartError::of("fork", error, &[]))?;
        self.children.push(pid);
        self.running.insert(task, pid);
        self.tasks.get_mut(&task).into_iter().for_each(|held| held.started(&host.name));
        Ok(pid)
    }

    /// Whether it has a command of its own that has not been started, and waits for no terminal.
    pub(super) fn has_command_to_start(&self) -> bool {
        self.launch.payload.is_some() && !self.launch.interactive
    }

    /// The launch's, for a task that is shown only the GPUs in these places, if there are any.
    fn variables(&self, gpus: &[u32]) -> Vec<Vec<u8>> {
        const VISIBLE: &[u8] = b"CUDA_VISIBLE_DEVICES=";
        let narrowed = |variable: &Vec<u8>| match variable.strip_prefix(VISIBLE) {
            Some(all) if !gpus.is_empty() => {
                let own =
                    all.split(|byte| *byte == b',').zip(0..).filter(|(_, nth)| gpus.contains(nth));
                [VISIBLE, &own.map(|(device, _)| device).collect::<Vec<_>>().join(&b',')].concat()
            }
            _ => variable.clone(),
        };
        self.launch.variables.iter().map(narrowed).collect()
    }

    /// Makes a file that is its owner's alone, and lasts as long as it does.
    fn make_file(&mut self, path: &Path, bytes: &[u8]) -> Result<(), StartError> {
        self.files.push(path.into());
        let write = || {
            let mut file = File::options().write(true).create_new(true).mode(0o700).open(path)?;
            file.write_all(bytes)?;
            fchown(&file, Some(self.launch.uid), None)
        };
        let Err(error) = write() else { return Ok(()) };
        _ = fs::remove_file(path);
        // If there is room for a script of the usual size, it is this job that is too large.
        let has_room_for_others = fs::write(path, [0; USUAL_SCRIPT_BYTES]).is_ok();
        _ = fs::remove_file(path);
        match StartError::of(&format!("write {}", path.display()), error, OWNER_ERRORS) {
            StartError::Host(why) if has_room_for_others => Err(StartError::Declined(why)),
            error => Err(error),
        }
    }

    pub(super) fn receive(
        &mut self,
        task: u64,
        frame: v1::Frame,
        now: Duration,
    ) -> Option<v1::Start> {
        // Only a start makes a task, so that connections which come to nothing cost nothing here.
        if frame.number != 1 && !self.tasks.contains_key(&task) {
            return None;
        }
        match self.tasks.entry(task).or_default().receive(frame, now)? {
            TaskRequest::Start(start) => return Some(*start),
            TaskRequest::Signal(signal) => signal_group(self.command(task)?, signal),
        }
        None
    }

    /// The first process of a task that is running. Without cgroups it is the child of a shepherd.
    fn command(&self, task: u64) -> Option<Pid> {
        let child = *self.running.get(&task)?;
        self.container.join_files().is_empty().then(|| first_child(child)).flatten().or(Some(child))
    }

    pub(super) fn is_running(&self, task: u64) -> bool {
        self.running.contains_key(&task)
    }

    /// Whether a running task's command catches or ignores TERM.
    pub(super) fn handles_term(&self, task: u64) -> bool {
        self.command(task).is_some_and(handles_term)
    }

    /// Withholds its tasks' exit codes from now on, so that no `srun` takes one for a result.
    pub(super) fn mark_lost(&mut self) {
        self.is_lost = true;
    }

    pub(super) fn refuse(&mut self, task: u64, why: &str) {
        self.tasks.get_mut(&task).into_iter().for_each(|task| task.refuse(why));
    }

    pub(super) fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.tasks.values().flat_map(Task::poll_fds)
    }

    pub(super) fn pump(&mut self, frames: &mut Vec<v1::TaskFrame>) {
        for (&task, held) in &mut self.tasks {
            let addressed = |frame| v1::TaskFrame {
                attempt: v1::Attempt::of(self.attempt),
                task,
                frame: Some(frame),
            };
            frames.extend(held.pump().into_iter().map(addressed));
        }
    }

    /// Says whether this is the first word of the task's end.
    pub(super) fn note_exit(&mut self, task: u64, exit: Exit) -> bool {
        let is_news = self.running.remove(&task).is_some();
        if is_news
            && !self.is_lost
            && let Some(held) = self.tasks.get_mut(&task)
        {
            held.exited(exit.code());
        }
        is_news
    }

    pub(super) fn note_reaped(&mut self, pid: Pid, used: ResourceUse) {
        self.children.retain(|child| *child != pid);
        self.used = ResourceUse {
            cpu: self.used.cpu + used.cpu,
            peak_memory: self.used.peak_memory.max(used.peak_memory),
        };
    }

    pub(super) fn signal(&self, signal: i32, recipients: Recipients) {
        match recipients {
            Recipients::All => self.container.signal(&self.children, signal),
            Recipients::Command => {
                self.command(0).into_iter().for_each(|pid| sys::kill(pid, signal))
            }
            Recipients::Tasks => {
                let leaders = self.running.range(1..).filter_map(|(task, _)| self.command(*task));
                leaders.for_each(|leader| signal_group(leader, signal));
            }
        }
    }

    /// A suspended job's processors are free for others, so it takes the least used when it resumes.
    pub(super) fn freeze(&mut self, is_frozen: bool, host: &mut Host) {
        host.processors.release(self.attempt);
        let v1::Launch { enforce_cpu, slots, slot_is_thread, .. } = self.launch;
        let cpus = (enforce_cpu && !is_frozen)
            .then(|| host.processors.assign(self.attempt, slots, slot_is_thread));
        let moved = self
            .container
            .confine(&Confinement { cpus, ..Confinement::default() }, &mut host.warnings);
        if let Err(error) = self.container.freeze(&self.children, is_frozen).and(moved) {
            host.warnings
                .push(format!("job {} cannot be suspended or resumed: {error}", self.attempt.job));
        }
    }

    pub(super) fn sample(&mut self) -> v1::Sample {
        let memory = self.container.memory(&self.children);
        self.used.peak_memory = self.used.peak_memory.max(memory);
        let cpu = self.container.cpu(&self.children).max(self.used.cpu);
        v1::Sample {
            attempt: v1::Attempt::of(self.attempt),
            memory_bytes: memory.0,
            cpu_ms: millis(cpu),
            setup_ms: 0,
        }
    }

    /// Follows a change of queue. If the kernel refuses a lower cap, the queue's own check still holds.
    pub(super) fn limit_memory(&mut self, limits: Limits, host: &mut Host) {
        let wanted = memory_cap(limits).filter(|_| self.launch.enforce_memory);
        let cap = wanted.map_or(Size(u64::MAX), |(cap, _)| cap);
        if wanted != self.memory_cap && self.container.limit_memory(cap, &mut host.warnings).is_ok()
        {
            self.memory_cap = wanted;
        }
    }

    /// The cause of its end, if the OOM killer has taken one of its processes. A job with no limit may
    /// recover from that, so it is asked only once its command `has_failed`.
    pub(super) fn oom_cause(&mut self, has_failed: bool, host: &Host) -> Option<EndCause> {
        if self.memory_cap.is_none() && !has_failed {
            return None;
        }
        match self.container.oom_kill()? {
            OomKill::OwnLimit => {
                let (cap, limit) = self.memory_cap?;
                self.used.peak_memory = self.used.peak_memory.max(cap);
                Some(EndCause::MemoryLimit(limit))
            }
            OomKill::Outside => Some(EndCause::OutOfMemory(host.name.clone())),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.children.is_empty() && self.container.is_empty()
    }

    /// Whether an interactive job's submitter has yet to take the last of its output.
    pub(super) fn owes_output(&self, now: Duration) -> bool {
        self.tasks.get(&0).is_some_and(|task| task.owes_output(now))
    }

    /// Clears up after its last process, and gives what it consumed.
    pub(super) fn close(self, host: &mut Host) -> ResourceUse {
        let cpu = self.container.cpu(&[]).max(self.used.cpu);
        host.processors.release(self.attempt);
        self.files.iter().for_each(|file| _ = fs::remove_file(file));
        // A process's own peak counts the supervisor's pages that it had before `exec`.
        let bound = self.container.memory_bound();
        host.containers.recycle(self.container);
        ResourceUse { cpu, peak_memory: self.used.peak_memory.min(bound) }
    }
}
