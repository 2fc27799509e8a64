//! What `sbatch`, `srun` and `salloc` ask for, and the job that it comes to.

mod allocation;
mod export;
mod options;
mod sbatch;
mod shape;
mod values;

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use anyhow::{Result, anyhow};
use capstan_api::v1::{self, payload::Command};
use capstan_model::set_variable;

pub(super) use allocation::Allocation;
pub(crate) use allocation::salloc;
pub(crate) use options::{SALLOC, SBATCH, SRUN};
pub(crate) use sbatch::sbatch;
pub(super) use shape::Shape;
pub(super) use values::file_pattern;

use super::{
    choice::{Choice, check_clusters, me},
    node::Node,
    srun::StepOptions,
};
use crate::{
    client::Client,
    output,
    submit::{self, Draft, table::Syntax},
};

/// The ends of the variables that stand for options, as in `SBATCH_PARTITION`.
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
/// Those that only `sbatch` has.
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
/// Those that only `srun` has.
const STEP_VARIABLES: [(&str, &str); 1] = [("EXPORT_ENV", "export")];

/// What the options have said so far.
#[derive(Default)]
pub(crate) struct Asked {
    pub(super) draft: Draft,
    pub(super) shape: Shape,
    pub(super) step: StepOptions,
    pub(super) output: Option<OsString>,
    pub(super) error: Option<OsString>,
    pub(super) input: Option<OsString>,
    pub(super) appends: Option<bool>,
    pub(super) is_quiet: bool,
    /// How long to wait for room.
    pub(super) patience_s: Option<u32>,
    /// Its tests, and what joins them.
    dependency: Option<(Vec<String>, &'static str)>,
    wrap: Option<OsString>,
    clusters: Option<String>,
    reads_login_files: bool,
    is_export_nil: bool,
}

impl AsMut<Draft> for Asked {
    fn as_mut(&mut self) -> &mut Draft {
        &mut self.draft
    }
}

impl Syntax<Asked> {
    /// Reads the variables that stand for options, and then a command line. Gives its operands.
    pub(super) fn read_all<'w>(
        &self,
        asked: &mut Asked,
        words: &'w [OsString],
    ) -> Result<&'w [OsString]> {
        // Two kinds of memory conflict, except that a variable's gives way to the command line's.
        let of_script = asked.shape.memory.take();
        let family = if self.name == "srun" { "SLURM".into() } else { self.name.to_uppercase() };
        let own: &[_] = match self.name {
            "sbatch" => &BATCH_VARIABLES,
            "srun" => &STEP_VARIABLES,
            _ => &[],
        };
        for (end, option) in VARIABLES.iter().chain(own) {
            let name = format!("{family}_{end}");
            if let Some(value) = std::env::var_os(&name).filter(|value| !value.is_empty()) {
                self.read(asked, &[format!("--{option}").into(), value])
                    .map_err(|error| anyhow!("{name}: {error}"))?;
            }
        }
        let of_variables = asked.shape.memory.take();
        asked.shape.memory = of_script.filter(|_| of_variables.is_none());
        let operands = self.read(asked, words)?;
        asked.shape.memory = asked.shape.memory.or(of_variables);
        Ok(operands)
    }

    /// Says what is wrong with an option, for which Slurm has an exit code apart.
    pub(super) fn misused(&self, error: &anyhow::Error) -> Result<u8> {
        let text = format!("{error:#}");
        text.lines().for_each(|line| output::complain(format!("{}: error: {line}", self.name)));
        Ok(crate::FAILED)
    }
}

impl Asked {
    /// Puts the jobs that `singleton` stands for in its place.
    pub(super) async fn settle_dependency(&mut self, client: &Client, name: &str) -> Result<()> {
        let Some((mut tests, joint)) = self.dependency.take() else { return Ok(()) };
        if let Some(at) = tests.iter().position(|test| test == values::SINGLETON) {
            let choice = Choice { names: vec![name.into()], users: me(), ..Choice::default() };
            let jobs = choice.jobs(client, v1::ListJobsRequest::default()).await?.0;
            let ids: std::collections::BTreeSet<_> = jobs.iter().map(|job| job.info.id).collect();
            tests[at] =
                ids.iter().map(|id| format!("ended({id})")).collect::<Vec<_>>().join(" && ");
            // One test that holds is enough for an `or`.
            (ids.is_empty() && joint.contains('|')).then(|| tests.clear());
            tests.retain(|test| !test.is_empty() && test != values::SINGLETON);
        }
        self.draft.options.dependency = Some(tests.join(joint));
        Ok(())
    }

    /// The variables that tell a job what was asked for, and from where.
    pub(super) fn variables(&self) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let cyclic = self.step.is_cyclic.then(|| ("SLURM_DISTRIBUTION", "cyclic".to_owned()));
        let mode = self
            .appends
            .map(|appends| ("SLURM_OPEN_MODE", if appends { "a" } else { "t" }.to_owned()));
        let asked = self
            .shape
            .variables()
            .chain(cyclic)
            .chain(mode)
            .map(|(name, value)| (name, value.into_bytes()));
        Ok(asked
            .chain([(
                "SLURM_SUBMIT_DIR",
                submit::working_directory()?.as_os_str().as_bytes().into(),
            )])
            .collect())
    }

    /// Submits it, and gives its id or why it was refused.
    async fn submit(
        &mut self,
        client: &Client,
        by: &str,
        command: Command,
    ) -> Result<Result<u64, String>> {
        check_clusters(client, self.clusters.as_deref()).await?;
        if self.shape.depends_on_hosts() {
            let nodes = Node::list(client, None).await?;
            let most = |amount: fn(&Node) -> u64| {
                nodes
                    .iter()
                    .map(amount)
                    .max()
                    .filter(|most| *most > 0)
                    .map_or(u32::MAX, |most| most as u32)
            };
            self.shape.largest_host = Some((most(Node::cpus), most(|node| node.amounts("gpu").0)));
        }
        self.shape.apply(&mut self.draft)?;
        let name = self.draft.options.name().to_owned();
        self.settle_dependency(client, &name).await?;
        self.draft.consult(client).await?;
        self.draft.print_warnings(by);
        let mut job = self.draft.job(command, v1::Dialect::Slurm)?;
        let variables = &mut job.payload.get_or_insert_default().environment;
        self.variables()?
            .into_iter()
            .for_each(|(name, value)| set_variable(variables, name, value));
        if by == SBATCH.name {
            self.request_login(variables)?;
        }
        let submitted = client.submit(vec![job]).await?.pop().unwrap_or_default();
        Ok(submitted.refusal.map_or(Ok(submitted.id), |refusal| Err(refusal.message)))
    }
}
