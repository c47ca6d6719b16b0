//! The reply to a fetch.

use std::time::Duration;

use tierlog_core::FetchedSlices;

use crate::api::call::Header;
use crate::error::{ApiResult, Code};
use crate::fetch_session::Read;
use crate::wire::{Frame, Writer};

type Answer<'a> = (&'a Read, ApiResult<FetchedSlices>);

/// For an error of the session's.
pub fn refusal(header: Header, code: Code) -> Frame {
    frame(header, code.code(), 0, Duration::ZERO, Vec::new())
}

pub fn of(header: Header, session_id: i32, throttle: Duration, answers: Vec<Answer<'_>>) -> Frame {
    frame(header, 0, session_id, throttle, answers)
}

fn frame(
    header: Header,
    error_code: i16,
    session_id: i32,
    throttle: Duration,
    mut answers: Vec<Answer<'_>>,
) -> Frame {
    let version = header.version;
    let is_same_topic = |(one, _): &Answer<'_>, (other, _): &Answer<'_>| one.key.0 == other.key.0;
    if session_id != 0 {
        // A session's order mixes the topics, and a reply names each once.
        answers.sort_by(|(one, _), (other, _)| one.key.0.cmp(&other.key.0));
    }
    let topics = answers.chunk_by(is_same_topic).count();
    let mut out = header.writer(topics * 48 + answers.len() * 44);
    out.millis(throttle);
    if version >= 7 {
        out.i16(error_code);
        out.i32(session_id);
    }
    out.length(topics);
    for of_topic in answers.chunk_by_mut(is_same_topic) {
        let (first, _) = &of_topic[0];
        first.key.0.write(&mut out);
        out.length(of_topic.len());
        for (read, outcome) in of_topic {
            write_partition(&mut out, version, read.key.1, outcome);
        }
        out.tags();
    }
    out.tags();
    out.finish()
}

fn write_partition(out: &mut Writer, version: i16, partition: i32, outcome: &mut ApiResult<FetchedSlices>) {
    out.i32(partition);
    out.i16(outcome.as_ref().err().map_or(0, |error| error.code_for(version >= 6)));
    let raw = outcome.as_ref().ok().map(|fetched| fetched.raw);
    out.i64(raw.map_or(-1, |raw| raw.bounds.end.0 as i64));
    out.i64(raw.map_or(-1, |raw| raw.stable.0 as i64));
    if version >= 5 {
        out.i64(raw.map_or(-1, |raw| raw.bounds.first.0 as i64));
    }
    let fetched = outcome.as_mut().map(std::mem::take).unwrap_or_default();
    out.length(fetched.aborted.len());
    for aborted in &fetched.aborted {
        out.i64(aborted.producer.0);
        out.i64(aborted.first.0 as i64);
        out.tags();
    }
    if version >= 11 {
        out.i32(-1); // No replica is preferred.
    }
    out.records(fetched.batches);
    out.tags();
}
