//! The engine's [`Mirrors`]: each partition's part of a call goes to the log that carries it.

use futures_util::future::join_all;
use tierlog_core::mirror::{Import, PartitionCopy};
use tierlog_core::{LogId, Mirrors, PartitionId, Result, async_trait};

use super::Engine;
use crate::scatter::split;
use crate::transactions::{Answer, Call, unexpected};

impl Engine {
    /// Gives one result for each part, in their order.
    async fn call_by_log<T>(
        &self,
        parts: Vec<T>,
        partition_of: fn(&T) -> PartitionId,
        call: fn(Vec<T>) -> Call,
    ) -> Vec<Result<PartitionCopy>> {
        if let Err(refusal) = self.check_format_2("mirrors") {
            return vec![Err(refusal); parts.len()];
        }
        let mut copies = vec![Err(unexpected()); parts.len()];
        let routed = parts.into_iter().enumerate();
        let routed = routed.map(|(index, part)| (self.assignment(partition_of(&part)).log, index, part));
        let ask = |(log, (indexes, parts)): (LogId, (Vec<usize>, Vec<T>))| {
            let call = call(parts);
            async move { (indexes, self.call(log, call).await) }
        };
        for (indexes, answer) in join_all(split(routed).into_iter().map(ask)).await {
            let answers = match answer {
                Ok(Answer::Copies(answers)) => answers,
                Ok(_) => continue,
                Err(error) => vec![Err(error); indexes.len()],
            };
            for (index, answer) in indexes.into_iter().zip(answers) {
                copies[index] = answer;
            }
        }
        copies
    }
}

#[async_trait]
impl Mirrors for Engine {
    async fn import(&self, imports: Vec<Import>) -> Vec<Result<PartitionCopy>> {
        self.call_by_log(imports, |import| import.partition, Call::Import).await
    }

    async fn describe_copies(&self, partitions: &[PartitionId]) -> Vec<Result<PartitionCopy>> {
        self.call_by_log(partitions.to_vec(), |partition| *partition, Call::DescribeCopies).await
    }

    async fn promote(&self, partitions: &[PartitionId]) -> Vec<Result<PartitionCopy>> {
        self.call_by_log(partitions.to_vec(), |partition| *partition, Call::Promote).await
    }
}
