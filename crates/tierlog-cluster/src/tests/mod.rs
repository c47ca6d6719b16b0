//! Whole brokers over a faulty disk, bucket, network and etcd, on one thread and a paused clock.

mod comeback;
mod entry;
mod failover;
mod faulty_etcd;
mod faulty_network;
mod formats;
mod health;
mod history;
mod moves;
mod simulation;
mod world;
