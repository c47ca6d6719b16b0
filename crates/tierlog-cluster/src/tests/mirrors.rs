//! A mirror that copies all through a simulation, by way of any broker.

use std::sync::Arc;

use tierlog_core::Durability;
use tierlog_engine::simulation::mirror::Mirror;

use super::clients::Clients;

pub async fn copy(clients: Arc<Clients>, mut random: fastrand::Rng) -> Mirror {
    let mut mirror = Mirror::new(&mut random, Durability::Replica);
    while clients.is_running() {
        let broker = clients.pick_broker(&mut random, 3000).await;
        broker.life.survives(mirror.step(&**broker, &mut random)).await;
    }
    mirror
}
