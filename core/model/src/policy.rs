//! Names the four kinds of decision that are left to policies.

use std::{fmt, str::FromStr};

/// A kind of policy, which is one interface of the contract in `wit/`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PolicyKind {
    /// Orders pending jobs.
    Priority,
    /// Gives each user a fair-share factor.
    FairShare,
    /// Chooses the victims of preemption.
    Preemption,
    /// Orders the hosts on which a job could start.
    HostOrder,
}

impl PolicyKind {
    /// Every kind, in the order of listings. `kind as usize` is an index into this array.
    pub const ALL: [Self; 4] = [Self::Priority, Self::FairShare, Self::Preemption, Self::HostOrder];

    /// The kind's key under `policies:` in cb.yaml, which is also its name in listings.
    pub fn key(self) -> &'static str {
        ["priority", "fairshare", "preemption", "host_order"][self as usize]
    }

    /// The name of the kind's interface in the contract.
    pub fn interface(self) -> &'static str {
        ["priority", "fair-share", "preemption", "host-order"][self as usize]
    }

    /// Whether each row's answer is independent of the others, so that rows can be sent in batches
    /// of any size.
    pub fn is_divisible(self) -> bool {
        matches!(self, Self::Priority | Self::HostOrder)
    }

    /// The built-in that a queue gets unless cb.yaml names another.
    pub fn default_module(self) -> &'static str {
        ["fifo", "dynamic-share", "least-loss", "resource-order"][self as usize]
    }
}

impl fmt::Display for PolicyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key())
    }
}

/// Accepts a kind's key or the name of its interface.
impl FromStr for PolicyKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = |name: &str| name.to_ascii_lowercase().replace(['-', '_'], "");
        let found = Self::ALL.into_iter().find(|kind| bare(kind.key()) == bare(text));
        found.ok_or_else(|| {
            format!("`{text}` is not one of priority, fairshare, preemption, host-order")
        })
    }
}
