//! Compares the jobs that `sbatch` makes from script headers with those that real Slurm made.
//! `record_headers.py` records Slurm's answers again.

use capstan_model::Indices;

use crate::{
    harness::Cluster,
    site::{entries, items, read, recorded_folder, text},
};

/// The fields of `scontrol show job` that must agree with Slurm's.
const COMPARED: [&str; 8] = [
    "JobName",
    "TimeLimit",
    "NumCPUs",
    "NumTasks",
    "CPUs/Task",
    "MinMemoryNode",
    "MinMemoryCPU",
    "ArrayTaskId",
];

/// The deliberate differences. Each has a piece of a script for which Capstan answers differently,
/// and a piece of Capstan's answer.
const DIFFERENCES: [(&str, &str); 21] = [
    // Slurm lets a job that is larger than the cluster wait.
    ("--mem=100g", "cannot be laid out"),
    ("--mem=1T", "of memory"),
    ("-N 5", "cannot be laid out"),
    ("-c 17", "cannot be laid out"),
    ("-n 65", "asks for 65 slots"),
    ("-n 17", "cannot be laid out"),
    ("gpu:5", "cannot be laid out"),
    ("--gpus=20", "asks for 20 GPUs"),
    ("l40s", "l40s"),
    ("--mincpus", "--mincpus is not supported"),
    // Slurm counts these CPUs and this memory only once the job has started.
    ("--gpus=12", "NumNodes=3 NumCPUs=3"),
    ("--cpus-per-gpu=4", "NumCPUs=8"),
    ("--mem-per-gpu=8G", "MinMemoryNode=16G"),
    // Slurm refuses these scripts. Capstan accepts them, because their meaning is plain.
    ("back\\ slash", "JobName=back slash"),
    ("-t 1h", "TimeLimit=01:00:00"),
    ("--mem=1.5G", "MinMemoryNode=1536M"),
    ("--mem=4GiB", "MinMemoryNode=4G"),
    ("--array=0-200000", "ArrayTaskId=0-200000"),
    ("#SBATCH --gpus-per-task=1\n", "TresPerNode=gres:gpu:1"),
    ("\r\n", "NumCPUs=2"),
    ("\u{feff}", "NumCPUs=2"),
];

/// Returns a field's value in a form that can be compared. Array indices need this, because Slurm
/// writes a short range with a step as a list.
fn canonical(key: &str, value: &str) -> String {
    let (list, limit) = value.split_once('%').unwrap_or((value, ""));
    if key == "ArrayTaskId" {
        format!("{} {limit}", list.parse::<Indices>().unwrap())
    } else {
        value.into()
    }
}

#[test]
fn every_header_comes_to_the_job_that_slurm_made_of_it() {
    let recording = read(recorded_folder().join("headers.json"));
    let workdir = Cluster::empty();
    workdir.write(
        "slurm.conf",
        items(&recording["slurm_conf"]).iter().map(|line| text(line) + "\n").collect::<String>(),
    );
    workdir.ok("capstan import slurm.conf > dir/cb.yaml");
    let mut cluster = workdir;
    cluster.start_server();
    let mut wrong = Vec::new();
    let mut equal = 0;
    for case in items(&recording["cases"]) {
        let script = text(&case["script"]);
        let arguments = items(&case["arguments"]).iter().map(text).collect::<Vec<_>>().join(" ");
        cluster.write("job.sh", &script);
        let result = cluster.run(&format!(
            "id=$(sbatch -H --parsable {arguments} job.sh) && scontrol show job $id"
        ));
        let printed = format!("{}{}", result.stdout, result.stderr);
        let reported = |key: &str| {
            let rest = printed.split_once(&format!(" {key}="))?.1.lines().next()?;
            Some(canonical(key, if key == "JobName" { rest } else { rest.split(' ').next()? }))
        };
        let mut compared =
            entries(&case["reported"]).filter(|(key, _)| COMPARED.contains(&key.as_str()));
        let is_equal = (result.code == Some(0)) == case["accepted"]
            && compared.all(|(key, value)| reported(key) == Some(canonical(key, &text(value))));
        let is_right = match DIFFERENCES.iter().find(|(part, _)| script.contains(part)) {
            Some((_, answer)) => !is_equal && printed.contains(answer),
            None => is_equal,
        };
        if is_equal {
            equal += 1;
        }
        if !is_right {
            wrong.push(format!("{case}\n{printed}"));
        }
    }
    assert!(
        wrong.is_empty() && equal > 150,
        "{equal} are equal, and these are wrong:\n{}",
        wrong.join("\n")
    );
}
