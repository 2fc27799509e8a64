//! Builds a job's environment, adding the variables that can be worked out only in the job's own
//! process, on its host and as its owner.

use std::{
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::Path,
};

use capstan_model::{set_variable, variable_name, variable_value};
use nix::unistd::{AccessFlags, access, getpid};

use super::{
    login,
    program::{DEFAULT_PATH, Program, path},
    task::COMMAND_TASK,
};

const DEFAULT_TMPDIR: &str = "/tmp";

/// A process's environment, in three layers. The second and third override the first.
pub(super) struct Environment<'a> {
    /// The submitter's variables.
    submitted: &'a [Vec<u8>],
    /// The variables that the controller and the agent give every process of the job.
    of_job: &'a [Vec<u8>],
    /// The variables that this module works out.
    added: Vec<Vec<u8>>,
    /// Whether the owner's login files have been run, or at least tried.
    pub(super) has_logged_in: bool,
}

impl<'a> Environment<'a> {
    /// Builds the environment. The process must be in the job's working directory already. Warnings
    /// go to standard error, which is the job's by then.
    pub(super) fn of(program: &'a Program) -> Self {
        let mut environment = Self {
            submitted: &program.payload.environment,
            of_job: &program.variables,
            added: Vec::new(),
            has_logged_in: false,
        };
        let is_command = program.task == COMMAND_TASK;
        // The command of an interactive Slurm job only holds the allocation for `srun` or `salloc`.
        let is_holder = is_command && program.is_interactive;
        if !is_holder && environment.get("SLURM_PROCID").is_some() {
            environment.add_slurm_variables(is_command);
        }
        environment.add_path();
        environment.correct_pwd(&program.payload.cwd);
        environment
    }

    pub(super) fn get(&self, name: &str) -> Option<&[u8]> {
        let layers = [&self.added, self.of_job, self.submitted];
        layers.into_iter().find_map(|layer| variable_value(layer, name))
    }

    /// Returns the submitter's variables in their order, without any that are overridden, followed
    /// by Capstan's own.
    pub(super) fn entries(&self) -> Vec<&[u8]> {
        let own = self.of_job.iter().chain(&self.added);
        let names: Vec<_> = own.clone().map(|ours| variable_name(ours)).collect();
        let kept = self.submitted.iter().filter(|entry| !names.contains(&variable_name(entry)));
        kept.chain(own).map(Vec::as_slice).collect()
    }

    /// Adds the variables that Slurm sets on the execution host.
    fn add_slurm_variables(&mut self, is_batch_script: bool) {
        if is_batch_script && self.get("SLURM_GET_USER_ENV").is_some() {
            self.add_login();
        }
        // A task would otherwise inherit the name of the host on which `srun` runs.
        if self.get("HOSTNAME").is_some()
            && let Some(host) = variable_value(self.of_job, "CB_EXEC_HOST")
        {
            set_variable(&mut self.added, "HOSTNAME", host);
        }
        set_variable(&mut self.added, "SLURM_TASK_PID", getpid().to_string());
        if let Some(dir) = self.get("TMPDIR").map(path) {
            let Err(error) = make_usable(dir) else { return };
            warn(format!(
                "TMPDIR `{}` cannot be used ({error}), so it is {DEFAULT_TMPDIR}",
                dir.display()
            ));
        }
        set_variable(&mut self.added, "TMPDIR", DEFAULT_TMPDIR);
    }

    /// Adds the login variables that the job does not have already.
    fn add_login(&mut self) {
        self.has_logged_in = true;
        match login::variables(self.submitted) {
            Ok(mut variables) => {
                let taken: Vec<_> = self.entries().into_iter().map(variable_name).collect();
                variables.retain(|variable| !taken.contains(&variable_name(variable)));
                self.added.extend(variables);
            }
            Err(error) => warn(format!("the job starts without your login environment: {error}")),
        }
    }

    /// Sets PATH for a job that was submitted without it, so that the job still finds the cluster's
    /// commands.
    fn add_path(&mut self) {
        if variable_value(self.submitted, "PATH").is_none()
            && let Some(bin) = self.get("CB_BINDIR")
        {
            let search = [bin, self.get("PATH").unwrap_or(DEFAULT_PATH)].join(&b':');
            set_variable(&mut self.added, "PATH", search);
        }
    }

    /// Resets PWD if it does not name the working directory.
    fn correct_pwd(&mut self, cwd: &[u8]) {
        let identity = |dir: &Path| fs::metadata(dir).map(|found| (found.dev(), found.ino())).ok();
        if self.get("PWD").is_some_and(|given| identity(path(given)) != identity(Path::new("."))) {
            set_variable(&mut self.added, "PWD", cwd);
        }
    }
}

/// Makes the directory if it is missing, though not its parents, and checks that it is writable.
fn make_usable(dir: &Path) -> io::Result<()> {
    if let Err(error) = DirBuilder::new().mode(0o700).create(dir)
        && !dir.is_dir()
    {
        return Err(error);
    }
    Ok(access(dir, AccessFlags::W_OK | AccessFlags::X_OK)?)
}

fn warn(warning: String) {
    // One write keeps the line whole, where the job's output goes to the same place.
    _ = io::stderr().write_all(format!("capstan: warning: {warning}\n").as_bytes());
}
