//! Rough summaries of what hosts have available and of what classes need. One comparison of two
//! summaries rules out many hosts, or many classes, at once. A match is only a reason to look closer.
//!
//! A summary has a cell for each width of allocation (1, 2, 4, 8, and 16 slots or more) of each kind
//! (plain, with GPUs, exclusive), and a cell holds memory in MB. The cells are floats because every
//! x86 processor can compare four floats at once, and not four unsigned numbers.

use std::time::Duration;

use capstan_model::Size;

use crate::cluster::{ResolvedRequest, Resources};

const WIDTHS: usize = 5;
/// The first cell of each kind of allocation.
const PLAIN: usize = 0;
const WITH_GPUS: usize = WIDTHS;
const EXCLUSIVE: usize = 2 * WIDTHS;
/// The last cell is unused. It makes the number of cells a multiple of four.
const CELLS: usize = 3 * WIDTHS + 1;
/// Run limits are summed up for jobs of 1, 2, 4 and so on slots in all, up to this many sizes.
pub(super) const SIZES: usize = 12;

/// A length of time as a float. Rounding never swaps the order of two lengths.
pub(super) fn length(span: Duration) -> f32 {
    span.as_millis() as f32
}

/// Megabytes, capped at the largest whole number that a float holds exactly.
fn megabytes(bytes: u64) -> f32 {
    (bytes / Size::MB).min((1 << f32::MANTISSA_DIGITS) - 1) as f32
}

/// The most that any one of some hosts has available. A cell holds 1 more than that host's memory,
/// or 0 if no host could give an allocation of the cell's kind and width.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct CapacitySummary([f32; CELLS]);

impl CapacitySummary {
    pub(super) fn of(available: &Resources) -> Self {
        let has_gpus = available.gpus.iter().any(|part| *part > 0);
        let kinds = [(PLAIN, true), (WITH_GPUS, has_gpus), (EXCLUSIVE, available.jobs == 0)];
        let memory = megabytes(available.memory) + 1.0;
        let mut cells = [0.0; CELLS];
        for (first_cell, is_possible) in kinds {
            for width in 0..WIDTHS {
                if is_possible && available.slots >= 1 << width {
                    cells[first_cell + width] = memory;
                }
            }
        }
        Self(cells)
    }

    /// Adds more hosts to the summary.
    #[inline]
    pub(super) fn add(&mut self, other: &Self) {
        // `f32::max` also handles NaN, which would keep this loop from being one instruction.
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own = if *own > other { *own } else { other };
        }
    }

    /// Whether one of the hosts may suit one of the classes.
    #[inline]
    pub(super) fn may_meet(&self, request: &RequestSummary) -> bool {
        // The loop has no early exit, so that the cells are compared together.
        let mut is_met = false;
        for (available, needed) in self.0.iter().zip(request.cells) {
            is_met |= *available > needed;
        }
        is_met
    }
}

/// The least that any one of some classes needs on one host. An unused cell holds infinity.
#[derive(Debug, Clone, Copy)]
pub(super) struct RequestSummary {
    cells: [f32; CELLS],
    /// The fewest slots that any of the classes needs on all its hosts together.
    pub(super) slots: u32,
    /// The shortest run limit of any of the classes, and of the classes of each size.
    pub(super) shortest_run: f32,
    pub(super) shortest_runs: [f32; SIZES],
    /// Whether slots could be reserved for any of the classes: it is wide or exclusive.
    pub(super) is_reservable: bool,
    pub(super) may_preempt: bool,
    /// Whether any of the classes has a job that may have a trial run.
    pub(super) has_triable: bool,
}

impl Default for RequestSummary {
    fn default() -> Self {
        Self {
            cells: [f32::INFINITY; CELLS],
            slots: u32::MAX,
            shortest_run: f32::INFINITY,
            shortest_runs: [f32::INFINITY; SIZES],
            is_reservable: false,
            may_preempt: false,
            has_triable: false,
        }
    }
}

impl RequestSummary {
    /// The summary of one class, from its smallest allocation.
    pub(super) fn of(request: &ResolvedRequest, may_preempt: bool) -> Self {
        let mut summary = Self { may_preempt, ..Self::default() };
        if request.slots() == 0 {
            return summary;
        }
        let first_cell = if request.is_exclusive() {
            EXCLUSIVE
        } else if request.total_gpus() > 0 {
            WITH_GPUS
        } else {
            PLAIN
        };
        let slots = request.smallest_allocation();
        let width = (slots.max(1).ilog2() as usize).min(WIDTHS - 1);
        summary.cells[first_cell + width] = megabytes(request.memory_for(slots));
        summary.is_reservable = request.slots() > 1 || request.is_exclusive();
        summary.shortest_run = length(request.longest_run());
        summary.shortest_runs[(request.slots().ilog2() as usize).min(SIZES - 1)] =
            summary.shortest_run;
        summary.slots = request.slots();
        summary
    }

    /// Adds more classes to the summary.
    #[inline]
    pub(super) fn add(&mut self, other: &Self) {
        for (own, other) in self.cells.iter_mut().zip(other.cells) {
            *own = if *own < other { *own } else { other };
        }
        for (own, other) in self.shortest_runs.iter_mut().zip(other.shortest_runs) {
            *own = if *own < other { *own } else { other };
        }
        self.slots = self.slots.min(other.slots);
        self.shortest_run = self.shortest_run.min(other.shortest_run);
        self.is_reservable |= other.is_reservable;
        self.may_preempt |= other.may_preempt;
        self.has_triable |= other.has_triable;
    }
}
