//! A fetch session (KIP-227), so that a fetch costs what has happened, however many partitions it covers.

use std::collections::BTreeMap;

use crate::source::messages::TopicPartition;
use crate::source::messages::fetch::Want;

#[derive(Default)]
pub(super) struct Session {
    /// 0 if the broker has given none. Every fetch is then a full one.
    id: i32,
    /// 0 for a full fetch, which begins a session in place of the last.
    epoch: i32,
    /// What the broker has been told.
    told: BTreeMap<TopicPartition, Want>,
    /// The last partition that gave records. A full fetch starts after it, so that none is starved.
    last_served: Option<TopicPartition>,
}

impl Session {
    /// Has the next fetch be a full one. Call it when a partition is to be left out, and after any failure.
    pub fn reset(&mut self) {
        self.epoch = 0;
    }

    pub fn is_open(&self) -> bool {
        self.epoch > 0
    }

    /// The session's id and epoch for the next fetch, and those of the wants that it must name. They come in order.
    pub fn next(&mut self, wants: impl Iterator<Item = Want>) -> ((i32, i32), Vec<Want>) {
        if !self.is_open() {
            self.told.clear();
        }
        let mut news = Vec::from_iter(wants.filter(|want| self.told.get(&want.partition) != Some(want)));
        self.told.extend(news.iter().map(|want| (want.partition.clone(), want.clone())));
        let served = news.partition_point(|want| Some(&want.partition) <= self.last_served.as_ref());
        news.rotate_left(served);
        ((self.id, self.epoch), news)
    }

    pub fn note_reply(&mut self, id: i32) {
        self.id = id;
        self.epoch = if id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
    }

    pub fn note_served(&mut self, partition: &TopicPartition) {
        self.last_served = Some(partition.clone());
    }
}
