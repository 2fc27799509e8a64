//! Simulates machines, each in a network namespace of its own.
//!
//! Machine 0 is the router, at 10.9.0.1. Every other machine N is at 10.9.N.2, and has a virtual
//! cable to machine 0.

use std::process::Command;

use super::{Daemon, Run, wait_for};

/// The sleeping processes that keep the machines' namespaces alive, in order of machine number.
pub(crate) struct Network(Vec<Daemon>);

impl Network {
    /// Makes machine 0 and `others` more. Machine 0 also gets a mount namespace of its own.
    pub(crate) fn new(others: usize) -> Self {
        let start_holder = |nth| {
            Command::new("unshare")
                .args([if nth == 0 { "-mn" } else { "-n" }, "sleep", "1800"])
                .start()
        };
        let network = Self((0..=others).map(start_holder).collect());
        let is_ready = |holder: &Daemon| {
            std::fs::read_to_string(format!("/proc/{}/comm", holder.child.id())).unwrap()
                == "sleep\n"
        };
        wait_for("the namespaces", || network.0.iter().all(is_ready));
        network.run(0, "ip link set lo up && ip addr add 10.9.0.1 dev lo && echo 1 > /proc/sys/net/ipv4/ip_forward");
        for nth in 1..=others {
            let peer_pid = network.0[nth].child.id();
            network.run(0, &format!("ip link add to{nth} type veth peer name wire netns {peer_pid} && ip addr add 10.9.{nth}.1/24 dev to{nth}"));
            network.run(nth, &format!("ip link set lo up && ip addr add 10.9.{nth}.2/24 dev wire && ip link set wire up"));
            network.plug(nth, true);
            network.run(nth, &format!("ip route add default via 10.9.{nth}.1"));
        }
        network
    }

    pub(crate) fn pid(&self, nth: usize) -> u32 {
        self.0[nth].child.id()
    }

    /// Returns the wrapper that makes a command run on machine `nth`.
    pub(crate) fn enter(&self, nth: usize) -> Vec<String> {
        vec!["nsenter".into(), format!("--net=/proc/{}/ns/net", self.pid(nth))]
    }

    pub(crate) fn run(&self, nth: usize, line: &str) -> String {
        Command::new("nsenter")
            .args(["-m", "-n", "-t", &self.pid(nth).to_string(), "sh", "-c", line])
            .run()
            .ok()
    }

    /// Connects or disconnects a machine's cable.
    pub(crate) fn plug(&self, nth: usize, is_connected: bool) {
        self.run(0, &format!("ip link set to{nth} {}", if is_connected { "up" } else { "down" }));
    }
}
