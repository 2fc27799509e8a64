//! Rough sizes of rooms and of requests, by which many of either are ruled out at once.
//!
//! There is a cell for each width of seat (1, 2, 4, 8, and 16 slots or more) of each kind (plain,
//! with GPUs, exclusive), and it holds memory in MB. Every x86 can compare four floats at once, and
//! not four unsigned numbers. A match is only a reason to look closer.

use capstan_model::Size;

use super::Resources;

const WIDTHS: usize = 5;
/// The last is for classes that could have room kept for them.
const CELLS: usize = 3 * WIDTHS + 1;

/// Up to where a float is exact.
fn megabytes(bytes: u64) -> f32 {
    (bytes / Size::MB).min((1 << f32::MANTISSA_DIGITS) - 1) as f32
}

/// The most that any of some hosts has free: in each cell 1 more than its memory, or 0 for no such seat.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct CapacitySummary([f32; CELLS]);

/// The least that any of some classes needs on one host.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RequestSummary {
    cells: [f32; CELLS],
    /// On all its hosts together.
    pub(crate) slots: u32,
}

impl CapacitySummary {
    pub(crate) fn of(room: &Resources) -> Self {
        let kinds = [true, room.gpus.iter().any(|part| *part > 0), room.jobs == 0, false];
        let has = |cell: usize| kinds[cell / WIDTHS] && room.slots >= 1 << (cell % WIDTHS);
        Self(std::array::from_fn(|cell| if has(cell) { megabytes(room.memory) + 1.0 } else { 0.0 }))
    }

    #[inline]
    pub(crate) fn add(&mut self, other: &Self) {
        self.0
            .iter_mut()
            .zip(other.0)
            .for_each(|(own, other)| *own = if *own > other { *own } else { other });
    }

    /// The same, which also meets every class that is wide or exclusive.
    pub(crate) fn or_reservation(mut self) -> Self {
        self.0[CELLS - 1] = 1.0;
        self
    }

    #[inline]
    pub(crate) fn may_meet(&self, want: &RequestSummary) -> bool {
        self.0
            .iter()
            .zip(want.cells)
            .fold(false, |any, (offered, wanted)| any | (*offered > wanted))
    }
}

impl Default for RequestSummary {
    fn default() -> Self {
        Self { cells: [f32::INFINITY; CELLS], slots: u32::MAX }
    }
}

impl RequestSummary {
    /// That of a job of `slots` slots, whose smallest seat is this wide and has this memory.
    pub(crate) fn new(
        slots: u32,
        (width, memory): (u32, u64),
        has_gpus: bool,
        is_exclusive: bool,
    ) -> Self {
        let kind = if is_exclusive { 2 } else { has_gpus.into() };
        let mut want = Self { slots, ..Self::default() };
        want.cells[kind * WIDTHS + (width.max(1).ilog2() as usize).min(WIDTHS - 1)] =
            megabytes(memory);
        if slots > 1 || is_exclusive {
            want.cells[CELLS - 1] = 0.0;
        }
        want
    }

    #[inline]
    pub(crate) fn add(&mut self, other: &Self) {
        self.cells
            .iter_mut()
            .zip(other.cells)
            .for_each(|(own, other)| *own = if *own < other { *own } else { other });
        self.slots = self.slots.min(other.slots);
    }
}
