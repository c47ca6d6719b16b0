//! Making the active segment's next pages on another thread, so that no write waits for the kernel to find and zero them.

use std::sync::Arc;

use tierlog_core::{Result, async_trait};

use crate::job::Worker;
use crate::log::Log;

pub(super) struct Prefaulter(pub Arc<Log>);

#[async_trait]
impl Worker for Prefaulter {
    async fn step(&mut self) -> Result<()> {
        let Self(log) = self;
        let requested = log.lock().appender().prefault_requested();
        requested.await;
        let Some(active) = log.lock().appender().active().cloned() else { return Ok(()) };
        let prefault = move || {
            active.prefault();
            Ok(())
        };
        log.host().blocking(prefault).await
    }
}
