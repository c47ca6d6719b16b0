//! Telling the target how each partition is doing, so that its status and its metrics can.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::Remedy;
use tierlog_core::mirror::Report;
use tierlog_http::Copied;

use crate::context::Context;
use crate::source::messages::TopicPartition;
use crate::table::{State, Table, Tracked};

pub(crate) const INTERVAL: Duration = Duration::from_secs(2);

pub(crate) async fn keep_reporting(context: Arc<Context>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        report(&context).await;
    }
}

/// The answers also tell of promotions, and of topics that were deleted.
pub(crate) async fn report(context: &Context) {
    let parts = {
        let table = context.table.lock();
        let part = |(partition, tracked): (&TopicPartition, &Tracked)| {
            let report = report_on(&table, tracked)?;
            let TopicPartition { topic, partition } = partition.clone();
            Some(Copied { topic, partition, fetched: None, report })
        };
        Vec::from_iter(table.iter().filter_map(part))
    };
    let answers = context.import(&parts).await;
    let mut table = context.table.lock();
    for (part, answer) in parts.iter().zip(answers) {
        match answer {
            // Only its copier can end a partition's wait, and this has not cost it its place.
            Err(error) if error.remedy() != Remedy::FixRequest => {
                table.warn(format_args!("cannot report to the target: {error}"));
            }
            answer => drop(table.note_answer(&part.into(), answer)),
        }
    }
}

fn report_on(table: &Table, tracked: &Tracked) -> Option<Report> {
    Some(match &tracked.state {
        State::Copying => {
            // An end from a broker that has fallen silent would make the copy seem to have caught up.
            let is_current =
                tracked.leader.is_some_and(|leader| table.has_heard_within(leader.node, INTERVAL));
            Report { source_end: tracked.source_end.filter(|_| is_current), ..Report::default() }
        }
        State::Waiting(problem) => Report { problem: Some(problem.clone()), ..Report::default() },
        State::Stopped(reason) => {
            Report { source_end: tracked.source_end, problem: Some(reason.clone()), is_stopped: true }
        }
        State::Promoted => return None,
    })
}
