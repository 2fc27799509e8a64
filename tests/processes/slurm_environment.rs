//! Compares the whole environment of Slurm-style jobs and tasks with a recording of real Slurm.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::directory::{PRIVATE_ETC, with_ann};
use crate::harness::{Cluster, ProcessOutput, Run};

const SITE: &str =
    "cluster: {name: peer, hosts: [{name: n1, maxslots: 4, memory: 4G}]}\nqueues: [{name: main}]";

#[derive(Deserialize)]
struct Recording {
    profile: String,
    submitter: BTreeMap<String, String>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    line: String,
    /// The variables that Slurm set. A value that differs from run to run is recorded as `None`.
    variables: BTreeMap<String, Option<String>>,
}

/// The deliberate differences from Slurm. Each entry has a piece of the command lines to which it
/// applies, and the variables that differ. `-` marks a variable that Capstan leaves out, and `+` a
/// variable that Capstan adds.
const DIFFERENCES: &[(&str, &str)] = &[
    // These variables describe Slurm's own files, daemons and connections. In Capstan, a task has
    // no connection to its srun.
    ("", "-SLURM_CONF -SLURM_WORKING_CLUSTER -SLURM_NODE_ALIASES -SRUN_DEBUG -SLURM_PRIO_PROCESS"),
    ("srun", "-SLURM_LAUNCH_NODE_IPADDR -SLURM_SRUN_COMM_HOST -SLURM_SRUN_COMM_PORT"),
    ("srun", "-SLURM_STEP_LAUNCHER_PORT -SLURM_JOB_CPUS_PER_NODE_PACK_GROUP_0"),
    // Capstan sets this variable only when a distribution was asked for, because a later srun would
    // take it for a request.
    ("srun", "-SLURM_DISTRIBUTION"),
    // Later releases of Slurm set these variables too.
    ("", "+SLURM_JOB_START_TIME +SLURM_JOB_END_TIME"),
    ("salloc env", "+SLURM_JOB_USER +SLURM_JOB_UID +SLURM_JOB_GID"),
    // A job's `--export` list does not apply to its sruns, whose tasks keep what the script has set
    // up.
    ("sbatch -W -o out --", "-SLURM_EXPORT_ENV"),
    ("NONE --wrap 'srun", "+A +FROM_PROFILE +ENVIRONMENT +HOSTNAME +SHELL +SHLVL +PWD"),
    // No `--export` list removes these variables.
    ("export=", "+TERM"),
    ("srun --export", "+HOME +USER +LOGNAME +PATH"),
    ("SLURM_EXPORT_ENV=B", "+HOME +USER +LOGNAME +PATH +TERM"),
    ("NONE --wrap 'srun", "+HOME +USER +LOGNAME +PATH"),
    // Slurm logs in through `su`, which sets `MAIL`, and then runs a program, which sets `_`.
    ("sbatch", "-MAIL -_"),
    // With ALL, login files run only for --get-user-env.
    ("ALL,C=3", "-SLURM_GET_USER_ENV -FROM_PROFILE -SHELL -SHLVL"),
];

/// Runs a shell line as ann, with only `variables` and the variables that find the cluster.
fn as_ann(cluster: &Cluster, variables: &BTreeMap<String, String>, line: &str) -> ProcessOutput {
    let script = format!(
        "{PRIVATE_ETC} && exec setpriv --reuid 4001 --regid 4001 --clear-groups \
         env -i PATH=$CB_ENVDIR/bin:/usr/bin:/bin CB_ENVDIR=$CB_ENVDIR HOME=$PWD/home \"$@\""
    );
    let mut command = cluster.command("unshare");
    command.args(["-m", "sh", "-c", &script, "sh"]);
    command.args(variables.iter().map(|(name, value)| format!("{name}={value}")));
    command.args(["sh", "-c", line]).run()
}

/// Runs a shell line as ann, and returns what it leaves in the file `out`.
fn output(cluster: &Cluster, line: &str) -> String {
    as_ann(cluster, &BTreeMap::new(), line).ok();
    cluster.read("out")
}

#[test]
fn jobs_and_tasks_have_the_variables_that_real_slurm_gives() {
    let Some(cluster) = with_ann() else { return };
    let cluster = cluster.started(SITE);
    let Recording { profile, submitter, cases } =
        serde_json::from_str(include_str!("../slurm_recordings/recorded/environment.json"))
            .unwrap();
    cluster.write("home/.profile", profile);
    cluster.ok("sacctmgr -i add account lab; sacctmgr -i add user ann account=lab");
    let mut listed = Vec::new();
    for (part, differences) in DIFFERENCES {
        listed.extend(differences.split(' ').map(|difference| (*part, difference)));
    }
    let mut unexpected = Vec::new();
    let mut unseen = listed.clone();
    for Case { line, variables: recorded } in cases {
        as_ann(&cluster, &submitter, &line).ok();
        let printed = cluster.read("out");
        let mut own: BTreeMap<_, _> =
            printed.lines().map(|pair| pair.split_once('=').expect(pair)).collect();
        own.retain(|name, _| !["CB_", "LS_", "LSF_"].iter().any(|ours| name.starts_with(ours)));
        let mut differences = Vec::new();
        for (name, value) in &recorded {
            match (own.remove(&**name), value) {
                (None, _) => differences.push(format!("-{name}")),
                (Some(own), Some(value)) if own != value => {
                    differences.push(format!("{name}={own}, not {value}"))
                }
                _ => {}
            }
        }
        differences.extend(own.keys().map(|name| format!("+{name}")));
        let applies = |part: &str| line.contains(part);
        unseen.retain(|(part, known)| {
            !(applies(part) && differences.iter().any(|found| found == known))
        });
        differences
            .retain(|found| !listed.iter().any(|(part, known)| applies(part) && found == known));
        if !differences.is_empty() {
            unexpected.push(format!("{line}: {}", differences.join(" ")));
        }
    }
    assert!(unexpected.is_empty(), "{unexpected:#?}");
    assert!(unseen.is_empty(), "these no longer differ: {unseen:?}");
}

#[test]
fn tmpdir_is_made_or_else_replaced_with_a_warning() {
    let Some(cluster) = with_ann() else { return };
    let cluster = cluster.started(SITE);
    let made = output(&cluster, "TMPDIR=$PWD/made sbatch -W -o out --wrap 'stat -c %u:%a $TMPDIR'");
    assert_eq!(made, "4001:700\n");
    for unusable in ["/no/such/dir", "/etc", "/bin/sh", ""] {
        for line in ["sbatch -W -o out --wrap 'printenv TMPDIR'", "srun printenv TMPDIR > out 2>&1"]
        {
            let printed = output(&cluster, &format!("TMPDIR={unusable} {line}"));
            let warning = format!("capstan: warning: TMPDIR `{unusable}` cannot be used");
            assert!(
                printed.matches(&warning).count() == 1
                    && printed.lines().any(|line| line == "/tmp"),
                "{printed}"
            );
        }
    }
    let native = output(&cluster, "csub -K -oo out 'echo ${TMPDIR-unset}'");
    assert_eq!(native, "unset\n");
}

#[test]
fn each_task_has_its_own_pid_and_host_name() {
    let cluster = Cluster::pair(1);
    cluster.write(
        "check",
        "[ $SLURM_TASK_PID = $$ ] && [ $HOSTNAME = $CB_EXEC_HOST ] && echo $HOSTNAME",
    );
    cluster.ok("sbatch -W -N2 -o out --wrap '. ./check > /dev/null && srun sh check | sort'");
    assert_eq!(cluster.read("out"), "n1\nn2\n");
}

#[test]
fn the_login_environment_lies_beneath_what_is_exported() {
    let Some(cluster) = with_ann() else { return };
    let cluster = cluster.started(SITE);
    cluster.write("etc/environment", "SITE=\"lab\"\n");
    cluster.write(
        "home/.profile",
        "module() { echo loaded; }; export -f module; export PATH=/usr/bin:/bin:/login TMPDIR=/var/tmp\nsleep 99 &",
    );
    cluster.write(
        "job.sh",
        "#!/bin/bash\necho $(module) $SITE $TMPDIR ${PATH##*:} $(srun printenv SITE)",
    );
    let printed = output(&cluster, "HOME=/elsewhere sbatch -W -o out --export=NONE job.sh");
    assert_eq!(printed, "loaded lab /var/tmp /login lab\n");
    for ask in ["sbatch --get-user-env=L --export=PATH", "SBATCH_GET_USER_ENV=1 sbatch"] {
        let printed = output(&cluster, &format!("PATH=$PATH:/own {ask} -W -o out job.sh"));
        assert_eq!(printed, "loaded lab /var/tmp /own lab\n");
    }
    assert_eq!(
        output(&cluster, "sbatch -W -o out --export=NIL --wrap 'echo ${SITE-none}'"),
        "none\n"
    );

    cluster.write("home/.profile", "exit");
    let printed = output(&cluster, "sbatch -W -o out --export=NONE --wrap 'echo ran'");
    assert!(
        printed.contains("without your login environment") && printed.ends_with("\nran\n"),
        "{printed}"
    );
}
