//! This module has `sbatch` and `salloc`, and the options that they share with `srun`.

mod allocation;
mod export;
mod options;
mod sbatch;
mod shape;
mod values;

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use anyhow::{Result, anyhow};
use capstan_api::v1::{self, payload::Command};
use capstan_model::{set_variable, variable_value};
use nix::unistd::{User, getuid};

pub(super) use allocation::Allocation;
pub(crate) use allocation::salloc;
pub(crate) use options::{SALLOC, SBATCH, SRUN};
pub(crate) use sbatch::sbatch;
pub(super) use shape::Shape;
pub(super) use values::file_pattern;

use super::{
    choice::{JobQuery, check_clusters, me},
    node::Node,
    srun::StepOptions,
};
use crate::{
    client::Client,
    output,
    submit::{
        self, Draft, environment,
        table::{Syntax, TableCommand},
    },
};

/// The variables that stand for options: each variable's suffix, as in `SBATCH_PARTITION`, and its
/// option.
const VARIABLES: [(&str, &str); 9] = [
    ("PARTITION", "partition"),
    ("ACCOUNT", "account"),
    ("QOS", "qos"),
    ("TIMELIMIT", "time"),
    ("CONSTRAINT", "constraint"),
    ("GRES", "gres"),
    ("WCKEY", "wckey"),
    ("RESERVATION", "reservation"),
    ("CLUSTERS", "clusters"),
];
/// The further variables that only `sbatch` reads.
const BATCH_VARIABLES: [(&str, &str); 12] = [
    ("JOB_NAME", "job-name"),
    ("ARRAY_INX", "array"),
    ("EXPORT", "export"),
    ("GET_USER_ENV", "get-user-env"),
    ("OUTPUT", "output"),
    ("ERROR", "error"),
    ("OPEN_MODE", "open-mode"),
    ("SIGNAL", "signal"),
    ("MEM_PER_NODE", "mem"),
    ("MEM_PER_CPU", "mem-per-cpu"),
    ("GPUS", "gpus"),
    ("GPUS_PER_NODE", "gpus-per-node"),
];
/// The further variables that only `srun` reads.
const STEP_VARIABLES: [(&str, &str); 1] = [("EXPORT_ENV", "export")];

/// A job or step as the options of `sbatch`, `srun` or `salloc` have described it so far.
#[derive(Default)]
pub(crate) struct Submission {
    pub(super) draft: Draft,
    pub(super) shape: Shape,
    pub(super) step: StepOptions,
    pub(super) output: Option<OsString>,
    pub(super) error: Option<OsString>,
    pub(super) input: Option<OsString>,
    pub(super) appends: Option<bool>,
    pub(super) is_quiet: bool,
    /// How many seconds to wait for resources, from `--immediate`.
    pub(super) immediate_s: Option<u32>,
    /// The conditions of `--dependency`, and the operator that joins them.
    dependency: Option<(Vec<String>, &'static str)>,
    wrap: Option<OsString>,
    clusters: Option<String>,
    reads_login_files: bool,
    is_export_nil: bool,
}

impl AsMut<Draft> for Submission {
    fn as_mut(&mut self) -> &mut Draft {
        &mut self.draft
    }
}

/// Reads the variables that stand for options, and then a command line. Returns the operands.
pub(super) fn read_all<'w>(
    syntax: &Syntax<Submission>,
    submission: &mut Submission,
    words: &'w [OsString],
) -> Result<&'w [OsString]> {
    // Two kinds of memory option conflict, except that a variable's option gives way to the
    // command line's.
    let of_script = submission.shape.memory.take();
    let family = if syntax.command == TableCommand::Srun {
        "SLURM".into()
    } else {
        syntax.name().to_uppercase()
    };
    let own: &[_] = match syntax.command {
        TableCommand::Sbatch => &BATCH_VARIABLES,
        TableCommand::Srun => &STEP_VARIABLES,
        _ => &[],
    };
    for (end, option) in VARIABLES.iter().chain(own) {
        let name = format!("{family}_{end}");
        if let Some(value) = std::env::var_os(&name).filter(|value| !value.is_empty()) {
            syntax
                .read(submission, &[format!("--{option}").into(), value])
                .map_err(|error| anyhow!("{name}: {error}"))?;
        }
    }
    let of_variables = submission.shape.memory.take();
    if of_variables.is_none() {
        submission.shape.memory = of_script;
    }
    let operands = syntax.read(submission, words)?;
    submission.shape.memory = submission.shape.memory.or(of_variables);
    Ok(operands)
}

/// Prints what is wrong with an option, and returns the separate exit status that Slurm has for
/// such an error.
pub(super) fn report_usage_error(syntax: &Syntax<Submission>, error: &anyhow::Error) -> Result<u8> {
    for line in format!("{error:#}").lines() {
        output::print_error(format!("{}: error: {line}", syntax.name()));
    }
    Ok(crate::FAILED)
}

impl Submission {
    /// Sets the job's dependency, in which `singleton` is replaced by the user's unfinished jobs of
    /// this name.
    pub(super) async fn settle_dependency(&mut self, client: &Client, name: &str) -> Result<()> {
        let Some((mut tests, operator)) = self.dependency.take() else { return Ok(()) };
        if let Some(at) = tests.iter().position(|test| test == values::SINGLETON) {
            let query = JobQuery { names: vec![name.into()], users: me(), ..JobQuery::default() };
            let jobs = query.jobs(client, v1::ListJobsRequest::default()).await?.0;
            let ids: std::collections::BTreeSet<_> = jobs.iter().map(|job| job.info.id).collect();
            tests[at] =
                ids.iter().map(|id| format!("ended({id})")).collect::<Vec<_>>().join(" && ");
            // With no such job, `singleton` holds, and that satisfies the whole of an `or`.
            if ids.is_empty() && operator.contains('|') {
                tests.clear();
            }
            tests.retain(|test| !test.is_empty() && test != values::SINGLETON);
        }
        self.draft.options.dependency = Some(tests.join(operator));
        Ok(())
    }

    /// Returns the variables that tell a job what was asked for, and from which directory.
    pub(super) fn variables(&self) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let mut variables: Vec<_> =
            self.shape.variables().map(|(name, value)| (name, value.into_bytes())).collect();
        if self.step.is_cyclic {
            variables.push(("SLURM_DISTRIBUTION", "cyclic".into()));
        }
        if let Some(appends) = self.appends {
            variables.push(("SLURM_OPEN_MODE", if appends { "a" } else { "t" }.into()));
        }
        variables
            .push(("SLURM_SUBMIT_DIR", submit::working_directory()?.as_os_str().as_bytes().into()));
        Ok(variables)
    }

    /// Submits the job, and returns its id or the controller's refusal. `by` is the command's name.
    async fn submit(
        &mut self,
        client: &Client,
        by: &str,
        command: Command,
    ) -> Result<Result<u64, String>> {
        check_clusters(client, self.clusters.as_deref()).await?;
        if self.shape.depends_on_hosts() {
            let nodes = Node::list(client, None).await?;
            let most = |amount: fn(&Node) -> u64| match nodes.iter().map(amount).max() {
                None | Some(0) => u32::MAX,
                Some(most) => most as u32,
            };
            self.shape.largest_host = Some((most(Node::cpus), most(|node| node.amounts("gpu").0)));
        }
        self.shape.apply(&mut self.draft)?;
        let name = self.draft.options.name().to_owned();
        self.settle_dependency(client, &name).await?;
        self.draft.resolve(client).await?;
        self.draft.print_warnings(by);
        let mut job = self.draft.job(command, v1::Dialect::Slurm)?;
        let variables = &mut job.payload.get_or_insert_default().environment;
        for (name, value) in self.variables()? {
            set_variable(variables, name, value);
        }
        if by == TableCommand::Sbatch.name() {
            self.request_login(variables)?;
        }
        let submitted = client.submit(vec![job]).await?.pop().unwrap_or_default();
        Ok(submitted.refusal.map_or(Ok(submitted.id), |refusal| Err(refusal.message)))
    }

    /// Asks a batch job's host to add the owner's login environment, if `--export` or
    /// `--get-user-env` calls for that.
    fn request_login(&self, variables: &mut Vec<Vec<u8>>) -> Result<()> {
        let named = environment::names(&self.draft.environment)?;
        let exports_all =
            named.is_empty() || named.iter().any(|it| it.eq_ignore_ascii_case(b"all"));
        if !self.reads_login_files && (exports_all || self.is_export_nil) {
            return Ok(());
        }
        set_variable(variables, "SLURM_GET_USER_ENV", "1");
        // A uid with no account keeps the submitter's values.
        let Ok(Some(account)) = User::from_uid(getuid()) else { return Ok(()) };
        for (name, value) in [
            ("HOME", account.dir.as_os_str().as_bytes()),
            ("SHELL", account.shell.as_os_str().as_bytes()),
            ("USER", account.name.as_bytes()),
            ("LOGNAME", account.name.as_bytes()),
        ] {
            let is_asked_for = exports_all || named.iter().any(|it| it == name.as_bytes());
            let is_exported = is_asked_for && variable_value(variables, name).is_some();
            if !is_exported && !value.is_empty() {
                set_variable(variables, name, value);
            }
        }
        Ok(())
    }
}
