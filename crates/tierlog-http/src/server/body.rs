//! Request and answer bodies, and the memory budget that they share.
//!
//! A large body counts against one budget for as long as any of it is held. It is charged as it arrives, so a
//! length that is only declared takes nothing from others. Small ones are free, so that they always get through.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tierlog_core::{Bytes, text};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::{App, Result};
use crate::ClientError;

/// The largest body of JSON.
pub(super) const JSON_BYTES: usize = 8 << 20;
const FREE_BYTES: usize = 64 << 10;
/// The slowest that a body may arrive, in bytes a second, once the client's timeout has passed.
const LEAST_RATE: f64 = 16_384.0;

/// Counts in KiB.
pub(super) struct Budget {
    room: Arc<Semaphore>,
    total: u32,
}

/// A share of the budget.
#[derive(Default)]
struct Charge(Option<OwnedSemaphorePermit>);

struct Charged {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Budget {
    pub(super) fn new(bytes: usize) -> Self {
        let total = (bytes >> 10).clamp(1, 1 << 28) as u32;
        Self { room: Arc::new(Semaphore::new(total as usize)), total }
    }

    /// Raises a charge to cover `bytes`. One body that is larger than the whole budget may have all of it.
    fn raise(&self, charge: &mut Charge, bytes: usize) -> Result<()> {
        let wanted = bytes.saturating_sub(FREE_BYTES).div_ceil(1 << 10).min(self.total as usize);
        let more = wanted.saturating_sub(charge.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits));
        if more > 0 {
            let busy = |_| ClientError::new("busy", "the broker's HTTP buffers are full: try again");
            let permit = self.room.clone().try_acquire_many_owned(more as u32).map_err(busy)?;
            match &mut charge.0 {
                Some(held) => held.merge(permit),
                none => *none = Some(permit),
            }
        }
        Ok(())
    }

    /// Charges an answer of `size` bytes to the budget, until its `last` piece has been sent and dropped.
    pub(super) fn charge(&self, last: Bytes, size: usize) -> Result<Bytes> {
        let mut charge = Charge::default();
        self.raise(&mut charge, size)?;
        Ok(Bytes::from_owner(Charged { bytes: last, _charge: charge }))
    }

    /// An answer in one piece, with its charge.
    pub(super) fn hold(&self, answer: Vec<u8>) -> Result<Bytes> {
        let size = answer.len();
        self.charge(answer.into(), size)
    }
}

/// Reads a whole body of at most `limit` bytes.
pub(super) async fn read(app: &App, body: Body, limit: usize) -> Result<Bytes> {
    let too_large = || {
        ClientError::new(
            "too_large",
            format!("the body is over this route's limit of {}", text::size(limit as u64)),
        )
    };
    let declared =
        usize::try_from(body.size_hint().lower()).ok().filter(|size| *size <= limit).ok_or_else(too_large)?;
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut charge = Charge::default();
    let started = Instant::now();
    loop {
        // The timeout runs from now, or from earlier if the body is behind the slowest rate.
        let due = started + Duration::from_secs_f64(bytes.len() as f64 / LEAST_RATE);
        let deadline = due.min(Instant::now()) + app.options.client_timeout;
        let chunk = timeout_at(deadline, chunks.next()).await;
        let Some(chunk) =
            chunk.map_err(|_| ClientError::new("too_slow", "the body did not arrive in time"))?
        else {
            return Ok(Bytes::from_owner(Charged { bytes: bytes.into(), _charge: charge }));
        };
        let chunk =
            chunk.map_err(|_| ClientError::new("invalid_request", "the body is cut short or malformed"))?;
        let size = Some(bytes.len() + chunk.len()).filter(|size| *size <= limit).ok_or_else(too_large)?;
        app.budget.raise(&mut charge, size)?;
        if size > bytes.capacity() {
            // Reserve ahead of what has arrived, so that a batch is seldom copied. The declared length is only a
            // cap, or a client could claim memory without sending anything.
            let ahead = (size * 16).min(declared).max(size);
            bytes.reserve(ahead - bytes.len());
        }
        bytes.extend_from_slice(&chunk);
    }
}

pub(super) fn json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(without_bom(body)).map_err(invalid_json)
}

/// A body's JSON text, without the byte-order mark that some editors put in front.
pub(super) fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}

pub(super) fn invalid_json(cause: impl ToString) -> ClientError {
    let cause = cause.to_string().replace(char::is_control, " ");
    ClientError::new(
        "invalid_json",
        format!("the body is not what this route takes: {}", &cause[..cause.floor_char_boundary(400)]),
    )
}
