//! Which of the target's brokers the mirror talks to. Any of them forwards to the leaders, so it stays with one until
//! that fails.

use std::sync::Arc;
use std::time::Duration;

use tierlog_http::Client;
use tokio::time::{sleep, timeout};

use crate::context::Context;

const INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(3);

/// Learns of the other brokers while the present one answers, and turns to them when it does not.
pub(crate) async fn keep_choosing(context: Arc<Context>) {
    let mut others = Vec::new();
    loop {
        let candidates = [context.target(), context.options.target.clone()].into_iter().chain(others.clone());
        for candidate in candidates {
            if let Some(known) = others_if_it_answers(&candidate).await {
                others = known;
                context.turn_to(candidate);
                break;
            }
        }
        sleep(INTERVAL).await;
    }
}

async fn others_if_it_answers(broker: &Client) -> Option<Vec<Client>> {
    match timeout(PATIENCE, broker.other_brokers()).await.ok()? {
        Ok(others) => Some(others),
        // This user may not describe the cluster.
        Err(error) if error.code() == "forbidden" => Some(Vec::new()),
        Err(_) => None,
    }
}
