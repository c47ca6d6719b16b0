//! The byte limits of a fetch.

use crate::Want;

/// What is left of a fetch's overall limit.
#[derive(Clone, Copy, Debug)]
pub struct FetchBudget {
    room_bytes: usize,
    nothing_taken: bool,
}

/// What one want may still take from a [`FetchBudget`].
#[derive(Debug)]
pub struct Allowance<'a> {
    budget: &'a mut FetchBudget,
    room_bytes: usize,
}

impl FetchBudget {
    /// The budget of a whole fetch.
    pub fn new(max_bytes: usize) -> Self {
        Self { room_bytes: max_bytes, nothing_taken: true }
    }

    /// Whether no batch has been taken.
    pub fn is_untouched(&self) -> bool {
        self.nothing_taken
    }

    /// The share of one want.
    pub fn allow(&mut self, want: &Want) -> Allowance<'_> {
        Allowance { room_bytes: want.max_bytes.min(self.room_bytes), budget: self }
    }
}

impl Allowance<'_> {
    /// Takes a batch of this size, if it fits or is the fetch's first. After a refusal nothing more fits.
    #[must_use]
    pub fn take(&mut self, batch_bytes: usize) -> bool {
        if !self.fits(batch_bytes) {
            self.room_bytes = 0;
            return false;
        }
        self.room_bytes = self.room_bytes.saturating_sub(batch_bytes);
        *self.budget = FetchBudget {
            room_bytes: self.budget.room_bytes.saturating_sub(batch_bytes),
            nothing_taken: false,
        };
        true
    }

    /// Whether [`take`](Self::take) would take a batch of this size.
    pub fn fits(&self, batch_bytes: usize) -> bool {
        batch_bytes <= self.room_bytes || self.budget.nothing_taken
    }

    /// The bytes that are left, or 1 if there are none but the fetch's first batch is still to come.
    pub fn room(&self) -> usize {
        if self.budget.nothing_taken { self.room_bytes.max(1) } else { self.room_bytes }
    }

    /// Whether no batch could be taken.
    pub fn is_spent(&self) -> bool {
        self.room_bytes == 0 && !self.budget.nothing_taken
    }
}
