//! Asking the target and the source about the partitions that have no place. [`history`] judges the answers.

use tierlog_core::mirror::{Report, Stage};
use tierlog_core::{Offset, Result};
use tierlog_http::Copied;
use tierlog_http::api::MirroredPartition;
use tierlog_kafka::for_clients::Code;
use tokio::time::Instant;

use super::history::{self, AtSource};
use super::{Copier, Cursor};
use crate::source::messages::TopicPartition;
use crate::source::messages::offsets::{
    Answers, AskedEpoch, Edge, EpochEnd, EpochEnds, ListOffsets, answer_for,
};

/// What the source's leader says.
struct Histories {
    firsts: Answers<Offset>,
    high_watermarks: Answers<Offset>,
    epoch_ends: Answers<Option<EpochEnd>>,
}

impl Copier {
    pub(super) async fn place_those_due(&mut self) {
        let now = Instant::now();
        let due = self.cursors.iter().filter(|(_, cursor)| cursor.place.is_none() && cursor.place_at <= now);
        let due = Vec::from_iter(due.map(|(partition, _)| partition.clone()));
        let copies = self.ask_target(due).await;
        if copies.is_empty() {
            return;
        }
        let histories = self.ask_source(&copies).await;
        for (partition, copy) in &copies {
            match &histories {
                Ok(histories) => match histories.of(partition, copy, &self.cursors[partition]) {
                    Ok(source) => self.place(partition, copy, source),
                    Err(code) => self.note_error(partition, code),
                },
                Err(error) => self.wait(partition, error),
            }
        }
    }

    async fn ask_target(
        &mut self,
        partitions: Vec<TopicPartition>,
    ) -> Vec<(TopicPartition, MirroredPartition)> {
        let question = |TopicPartition { topic, partition }: &TopicPartition| Copied {
            topic: topic.clone(),
            partition: *partition,
            fetched: None,
            report: Report::default(),
        };
        let answers = self.context.import(&Vec::from_iter(partitions.iter().map(question))).await;
        let mut copies = Vec::new();
        for (partition, answer) in partitions.into_iter().zip(answers) {
            let copy = self.context.table.lock().note_answer(&partition, answer);
            match copy {
                Some(copy) => copies.push((partition, copy)),
                None => self.unplace(&partition),
            }
        }
        copies
    }

    /// Each request names the leader epoch that the fetches will, so all are answered from one history.
    async fn ask_source(&mut self, copies: &[(TopicPartition, MirroredPartition)]) -> Result<Histories> {
        let present = |partition: &TopicPartition| self.cursors[partition].leader_epoch;
        let partitions =
            &Vec::from_iter(copies.iter().map(|(partition, _)| (partition.clone(), present(partition))));
        let epochs = copies.iter().filter_map(|(partition, copy)| {
            Some(AskedEpoch {
                partition: partition.clone(),
                present: present(partition),
                asked: copy.source_epoch?,
            })
        });
        let epochs = EpochEnds(epochs.collect());
        Ok(Histories {
            firsts: self.broker.ask(&ListOffsets { edge: Edge::LogStart, partitions }).await?,
            high_watermarks: self.broker.ask(&ListOffsets { edge: Edge::HighWatermark, partitions }).await?,
            epoch_ends: self.broker.ask(&epochs).await?,
        })
    }

    fn place(&mut self, partition: &TopicPartition, copy: &MirroredPartition, source: AtSource) {
        self.context.table.lock().note_source_end(partition, source.high_watermark);
        let place = match history::place(copy, source, self.context.options.skips_expired) {
            Ok(place) => place,
            Err(reason) => return self.stop(partition, reason),
        };
        if place.is_jump && copy.stage == Some(Stage::Mirrored) {
            tracing::warn!(
                "{partition} skips from offset {} to {}, as those have expired",
                copy.end,
                place.from
            );
        }
        self.context.table.lock().resume(partition);
        self.cursors.get_mut(partition).expect("it was due").place = Some(place);
    }
}

impl Histories {
    fn of(
        &self,
        partition: &TopicPartition,
        copy: &MirroredPartition,
        cursor: &Cursor,
    ) -> Result<AtSource, Code> {
        Ok(AtSource {
            topic_id: cursor.topic_id,
            leader_epoch: cursor.leader_epoch,
            first: answer_for(partition, &self.firsts)?,
            high_watermark: answer_for(partition, &self.high_watermarks)?,
            epoch_end: if copy.source_epoch.is_some() {
                answer_for(partition, &self.epoch_ends)?
            } else {
                None
            },
        })
    }
}
