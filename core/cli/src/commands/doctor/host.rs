//! This module checks what this machine can do for jobs: its agent, cgroups and GPUs.

use std::{fs, path::Path};

use capstan_api::{ClusterDir, v1};

use super::{
    connection::{Cluster, NO_CONTROLLER},
    finding::{Check, Finding, quoted},
};

fn own_hosts(cluster: Option<&Cluster>) -> impl Iterator<Item = &v1::HostInfo> {
    cluster.into_iter().flat_map(|cluster| &cluster.own)
}

pub(super) fn agent(dir: &ClusterDir, cluster: Option<&Cluster>) -> Vec<Finding> {
    let mut check = Check::new("agent");
    let Some(cluster) = cluster else { return check.or_skipped(NO_CONTROLLER) };
    let start = format!("start it, or read its log: capstan agent --dir {}", quoted(dir.path()));
    for host @ v1::HostInfo { name, status, .. } in &cluster.own {
        let (Some(agent), false) = (&host.agent, status == "unavail") else {
            if cluster.own.iter().any(|other| other.agent.is_some()) {
                let folder = quoted(&dir.agents().join(name));
                check.warn(
                    format!("that of host {name} has run here too, and is not connected"),
                    format!("if it is not to run here again, remove {folder}"),
                );
            } else {
                check.fail(format!("that of host {name} is not connected"), &start);
            }
            continue;
        };
        if status == "closed_Adm" {
            let why = host.comment.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            check.warn(format!("host {name} is closed{why}"), format!("csadmin hopen {name}"));
        }
        if agent.uid != 0 {
            let text = format!(
                "that of host {name} is not root, so it runs only the jobs of uid {}",
                agent.uid
            );
            check.warn(text, "run it as root, if others are to use this host");
        }
        if agent.version != cluster.info.version {
            let text = format!("that of host {name} runs release {}", agent.version);
            check.warn(
                text,
                format!("install {}, as on the controller, and restart it", cluster.info.version),
            );
        }
        if agent.supervisor_version != agent.version {
            let text = format!(
                "the jobs of host {name} have a supervisor of release {}",
                agent.supervisor_version
            );
            check.warn(
                text,
                "restart the agent when no job runs here; `csadmin hclose` drains the host",
            );
        }
    }
    match &cluster.own[..] {
        [] => check.or_skipped("none has run in this directory, so this machine runs no jobs"),
        [host] => check.or_ok(format!("host {} is {}", host.name, host.status)),
        hosts => check.or_ok(format!("{} hosts are connected from here", hosts.len())),
    }
}

pub(super) fn cgroups(cluster: Option<&Cluster>) -> Vec<Finding> {
    let mut check = Check::new("cgroups");
    if own_hosts(cluster).map(|host| host.max_slots).max() == Some(Some(0)) {
        return check.or_skipped("this host runs no jobs");
    }
    let (who, agent) = match own_hosts(cluster).find_map(|host| host.agent.clone()) {
        Some(running) => ("the agent has", running),
        None => {
            ("an agent that was started from here would have", capstan_agent::predict_agent_info())
        }
    };
    let delegate = match agent.uid {
        0 => {
            "run it in a systemd unit with Delegate=yes, as the package's is, or under `systemd-run --scope -p Delegate=yes`"
        }
        _ => "run it as root, or under `systemd-run --user --scope -p Delegate=yes`",
    };
    if agent.tracking == "process-tree" {
        let text = format!("{who} none, so the kernel enforces no limit and a job can escape");
        check.warn(text, format!("{delegate}; in a container, mount /sys/fs/cgroup writable"));
        return check.findings;
    }
    let wanted = cluster.map_or(vec!["mem".into()], |cluster| cluster.info.cgroup.clone());
    for word in wanted.iter().filter(|word| !agent.enforces.contains(word)) {
        let (lack, remedy) = match (&**word, &*agent.tracking) {
            ("gpu", _) => ("control of devices", "run it as root".into()),
            ("mem", "cgroup-v1") => {
                ("memory controller", "boot with cgroup_enable=memory, and run it as root".into())
            }
            (_, "cgroup-v1") => {
                ("cpuset controller", "mount the cpuset hierarchy, and run it as root".into())
            }
            ("mem", _) => {
                ("memory controller", format!("it must be alone in its cgroup: {delegate}"))
            }
            _ => ("cpuset controller", format!("it must be alone in its cgroup: {delegate}")),
        };
        check.warn(format!("{who} no {lack}, so `cgroup: {word}` is not enforced"), remedy);
    }
    check.or_ok(format!("{who} {}, and can enforce: {}", agent.tracking, agent.enforces.join(" ")))
}

/// Counts NVIDIA's display and 3D controllers on the PCI bus, which are listed there with or
/// without a driver.
fn cards() -> usize {
    let starts = |card: &Path, file: &str, prefix: &str| {
        fs::read_to_string(card.join(file)).is_ok_and(|text| text.starts_with(prefix))
    };
    let all = fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten();
    let all = all.map(|entry| entry.path());
    all.filter(|card| starts(card, "vendor", "0x10de") && starts(card, "class", "0x03")).count()
}

pub(super) fn gpus(cluster: Option<&Cluster>) -> Vec<Finding> {
    let mut check = Check::new("gpus");
    let found = capstan_agent::find_gpus().unwrap_or_else(|why| {
        let remedy = "see what `nvidia-smi` says; after an upgrade of the driver, reboot";
        check.fail(format!("NVIDIA's library fails: {why}"), remedy);
        Vec::new()
    });
    let count = found.len();
    let cards = cards();
    if count < cards && check.findings.is_empty() {
        let remedy = "install NVIDIA's driver, with libnvidia-ml.so.1, and restart the agent";
        check
            .warn(format!("this machine has {cards} NVIDIA GPUs, and {count} can be used"), remedy);
    }
    for node in found.iter().filter(|node| !Path::new(node).exists()) {
        let remedy = "run `nvidia-smi` as root, which makes it, or enable nvidia-persistenced";
        check.fail(format!("the device {node} is missing"), remedy);
    }
    for host @ v1::HostInfo { name, gpu_devices, .. } in own_hosts(cluster) {
        let offered =
            host.resources.iter().find(|it| it.name == "gpu").map_or(0, |it| it.total as usize);
        for node in gpu_devices.iter().filter(|node| !Path::new(node).exists()) {
            let text = format!("host {name} has the device {node} in cb.yaml, and there is none");
            check.fail(text, "load its driver, or mend `gpu_devices`");
        }
        match host.agent.as_ref().map(|agent| agent.gpus as usize) {
            Some(earlier) if earlier != count => check.warn(
                format!("the agent of host {name} found {earlier} GPUs, and there are now {count}"),
                "restart the agent; its jobs run on",
            ),
            _ if gpu_devices.is_empty() && offered > count => check.warn(
                format!("host {name} offers jobs {offered} GPUs, and has {count}"),
                "mend `gpus` in cb.yaml, or give `gpu_devices` if they are not NVIDIA's",
            ),
            _ => {}
        }
    }
    check.or_ok(if count == 0 { "no NVIDIA GPU was found".into() } else { found.join(" ") })
}
