//! Rough summaries of what hosts have available and of what classes need. One comparison of two
//! summaries rules out many hosts, or many classes, at once. A match is only a reason to look closer.
//!
//! A summary has a cell for each width of allocation (1, 2, 4, 8, and 16 slots or more) of each kind
//! (plain, with GPUs, exclusive), and a cell holds memory in MB. The cells are floats because every
//! x86 processor can compare four floats at once, and not four unsigned numbers.

use capstan_model::Size;

use crate::cluster::{ResolvedRequest, Resources};

const WIDTHS: usize = 5;
/// The first cell of each kind of allocation.
const PLAIN: usize = 0;
const WITH_GPUS: usize = WIDTHS;
const EXCLUSIVE: usize = 2 * WIDTHS;
/// The cell that marks a class for which slots could be reserved.
const RESERVABLE: usize = 3 * WIDTHS;
const CELLS: usize = RESERVABLE + 1;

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

    /// This summary, changed to match every class that is wide or exclusive as well.
    pub(super) fn or_reservable(mut self) -> Self {
        self.0[RESERVABLE] = 1.0;
        self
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
}

impl Default for RequestSummary {
    fn default() -> Self {
        Self { cells: [f32::INFINITY; CELLS], slots: u32::MAX }
    }
}

impl RequestSummary {
    /// The summary of one class, from its smallest allocation.
    pub(super) fn of(request: &ResolvedRequest) -> Self {
        let mut summary = Self::default();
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
        if request.slots() > 1 || request.is_exclusive() {
            summary.cells[RESERVABLE] = 0.0;
        }
        summary.slots = request.slots();
        summary
    }

    /// Adds more classes to the summary.
    #[inline]
    pub(super) fn add(&mut self, other: &Self) {
        for (own, other) in self.cells.iter_mut().zip(other.cells) {
            *own = if *own < other { *own } else { other };
        }
        self.slots = self.slots.min(other.slots);
    }
}
