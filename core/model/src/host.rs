//! What an agent measures of its host.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::Size;

/// What a host has. It changes only when the machine does.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    /// Physical cores.
    pub cores: u32,
    /// Hardware threads.
    pub threads: u32,
    /// Main memory.
    pub memory: Size,
    /// Swap space.
    pub swap: Size,
    /// The size of the file system that holds `/tmp`.
    pub tmp: Size,
    /// GPU devices.
    pub gpus: u32,
    /// Processor and system, such as `x86_64Linux`.
    pub host_type: String,
}

/// A measured quantity that changes with a host's load.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LoadIndex {
    /// Run queue length, averaged over 15 seconds.
    R15s,
    /// The same over a minute.
    R1m,
    /// The same over 15 minutes.
    R15m,
    /// CPU use, from 0 to 1.
    Ut,
    /// Pages swapped per second.
    Pg,
    /// Disk traffic in KB per second.
    Io,
    /// Terminals in use.
    Ls,
    /// Minutes since a terminal was last used.
    It,
    /// Free MB in `/tmp`.
    Tmp,
    /// Free MB of swap.
    Swp,
    /// Available MB of memory.
    Mem,
}

impl LoadIndex {
    /// Every index, in the order of listings.
    pub const ALL: [Self; 11] = {
        use LoadIndex::*;
        [R15s, R1m, R15m, Ut, Pg, Io, Ls, It, Tmp, Swp, Mem]
    };

    /// The name that users write.
    pub fn name(self) -> &'static str {
        ["r15s", "r1m", "r15m", "ut", "pg", "io", "ls", "it", "tmp", "swp", "mem"][self as usize]
    }

    /// The index with this name or alias.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "cpu" => Some(Self::R1m),
            "login" => Some(Self::Ls),
            "idle" => Some(Self::It),
            "swap" => Some(Self::Swp),
            _ => Self::ALL.into_iter().find(|index| index.name() == name),
        }
    }

    /// Whether a busier host has a larger value.
    pub fn rises_with_load(self) -> bool {
        self < Self::It
    }

    /// Whether the value is a size in MB.
    pub fn is_size(self) -> bool {
        self >= Self::Tmp
    }
}

/// One reading of every load index.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Load([f64; LoadIndex::ALL.len()]);

impl Index<LoadIndex> for Load {
    type Output = f64;

    fn index(&self, index: LoadIndex) -> &f64 {
        &self.0[index as usize]
    }
}

impl IndexMut<LoadIndex> for Load {
    fn index_mut(&mut self, index: LoadIndex) -> &mut f64 {
        &mut self.0[index as usize]
    }
}
