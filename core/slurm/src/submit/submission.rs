//! This module has the job or step that the options of `sbatch`, `srun` and `salloc` describe, and
//! submits it.

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use anyhow::Result;
use capstan_api::v1::{self, payload::Command};
use capstan_cli_kit::{
    draft::{Draft, environment, payload::working_directory},
    options::TableCommand,
};
use capstan_client::Client;
use capstan_model::{set_variable, variable_value};
use nix::unistd::{User, getuid};

use super::shape::Shape;
use crate::{node::Node, query::check_clusters};

/// The options that only a step has.
#[derive(Default)]
pub(crate) struct StepOptions {
    pub(crate) job: Option<String>,
    pub(crate) labels_lines: bool,
    pub(crate) is_unbuffered: bool,
    pub(crate) has_terminal: bool,
    pub(crate) ends_on_failure: bool,
    pub(crate) wait_s: Option<u32>,
    pub(crate) is_cyclic: bool,
    pub(crate) first_host: Option<usize>,
    pub(crate) overlaps: bool,
    pub(crate) overcommits: bool,
}

/// A job or step as the options of `sbatch`, `srun` or `salloc` have described it so far.
#[derive(Default)]
pub struct Submission {
    pub(crate) draft: Draft,
    pub(crate) shape: Shape,
    pub(crate) step: StepOptions,
    pub(crate) output: Option<OsString>,
    pub(crate) error: Option<OsString>,
    pub(crate) input: Option<OsString>,
    pub(crate) appends: Option<bool>,
    pub(crate) is_quiet: bool,
    /// How many seconds to wait for resources, from `--immediate`.
    pub(crate) immediate_s: Option<u32>,
    pub(crate) wrap: Option<OsString>,
    pub(crate) clusters: Option<String>,
    pub(crate) reads_login_files: bool,
    pub(crate) is_export_nil: bool,
}

impl AsMut<Draft> for Submission {
    fn as_mut(&mut self) -> &mut Draft {
        &mut self.draft
    }
}

impl Submission {
    /// Returns the variables that tell a job what was asked for, and from which directory.
    pub(crate) fn variables(&self) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let mut variables: Vec<_> =
            self.shape.variables().map(|(name, value)| (name, value.into_bytes())).collect();
        if self.step.is_cyclic {
            variables.push(("SLURM_DISTRIBUTION", "cyclic".into()));
        }
        if let Some(appends) = self.appends {
            variables.push(("SLURM_OPEN_MODE", if appends { "a" } else { "t" }.into()));
        }
        variables.push(("SLURM_SUBMIT_DIR", working_directory()?.as_os_str().as_bytes().into()));
        Ok(variables)
    }

    /// Submits the job, and returns its id or the controller's refusal. `by` is the command's name.
    pub(crate) async fn submit(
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
