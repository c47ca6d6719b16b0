//! The first places in order that a search has seen, and the timestamps that a record needs to displace one.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tierlog_core::Offset;
use tierlog_core::batch::TimeRange;

use super::order::{Order, Place};

/// The first `capacity` places after `after`, of those that were offered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Selection {
    order: Order,
    after: Option<Place>,
    capacity: usize,
    places: BTreeSet<Place>,
}

impl Selection {
    pub(super) fn new(order: Order, after: Option<Place>, capacity: usize) -> Self {
        Self { order, after, capacity, places: BTreeSet::new() }
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Whether one that came in a cursor could have been made for this order.
    pub(super) fn is_sound(&self, order: Order, most: usize) -> bool {
        self.order == order && (2..=most).contains(&self.capacity) && self.places.len() <= self.capacity
    }

    pub(super) fn offer(&mut self, place: Place) {
        let (low, high) = self.limits();
        if low.is_some_and(|low| place <= low) || high.is_some_and(|high| place >= high) {
            return;
        }
        self.places.insert(place);
        if self.places.len() > self.capacity {
            match self.order {
                Order::Newest => self.places.pop_first(),
                Order::Oldest => self.places.pop_last(),
            };
        }
    }

    pub(super) fn in_order(self) -> Vec<Place> {
        match self.order {
            Order::Newest => self.places.into_iter().rev().collect(),
            Order::Oldest => self.places.into_iter().collect(),
        }
    }

    /// A place is taken only if it lies strictly between these.
    fn limits(&self) -> (Option<Place>, Option<Place>) {
        let is_full = self.places.len() >= self.capacity;
        match self.order {
            Order::Newest => (self.places.first().copied().filter(|_| is_full), self.after),
            Order::Oldest => (self.after, self.places.last().copied().filter(|_| is_full)),
        }
    }

    /// The nearest part of `offsets` in which records need the same times to be taken, and those times.
    ///
    /// A record with the very timestamp of a limit is taken on only one side of that limit's offset. Without
    /// this cut, each page of a topic whose records share one timestamp would read the whole topic.
    pub(super) fn nearest_stretch(
        &self,
        partition: u32,
        offsets: &Range<Offset>,
        mut times: TimeRange,
    ) -> (Range<Offset>, TimeRange) {
        let (low, high) = self.limits();
        let above_low = low.map(|low| if partition > low.partition { low.offset } else { low.offset + 1 });
        let past_high =
            high.map(|high| if partition < high.partition { high.offset + 1 } else { high.offset });

        let mut stretch = offsets.clone();
        for cut in above_low.into_iter().chain(past_high) {
            if stretch.start < cut && cut < stretch.end {
                match self.order {
                    Order::Newest => stretch.start = cut,
                    Order::Oldest => stretch.end = cut,
                }
            }
        }
        if let Some((low, above_low)) = low.zip(above_low) {
            let takes_ties = stretch.start >= above_low;
            let least = if takes_ties { low.timestamp_ms } else { low.timestamp_ms.saturating_add(1) };
            times.min_ms = times.min_ms.max(least);
        }
        if let Some((high, past_high)) = high.zip(past_high) {
            let takes_ties = stretch.end <= past_high;
            let most = if takes_ties { high.timestamp_ms } else { high.timestamp_ms.saturating_sub(1) };
            times.max_ms = times.max_ms.min(most);
        }
        (stretch, times)
    }
}
