//! The signals that ask a command to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

const KINDS: [SignalKind; 2] = [SignalKind::terminate(), SignalKind::interrupt()];

/// SIGTERM and SIGINT, which no longer end the process once this is made. None is missed between two waits.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn new() -> io::Result<Self> {
        Ok(Self([signal(KINDS[0])?, signal(KINDS[1])?]))
    }

    /// Gives the signal's number.
    pub async fn next(&mut self) -> i32 {
        let [first, second] = &mut self.0;
        tokio::select! {
            _ = first.recv() => KINDS[0].as_raw_value(),
            _ = second.recv() => KINDS[1].as_raw_value(),
        }
    }
}
