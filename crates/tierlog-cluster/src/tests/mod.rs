//! Whole brokers over a faulty disk, bucket, network and etcd, on one thread and a paused clock.

mod acls;
mod backups;
mod changelogs;
mod churn;
mod clients;
mod commits;
mod cut_off;
mod expiry;
mod failed_moves;
mod failover;
mod faulty_etcd;
mod faulty_network;
mod formats;
mod health;
mod mirrors;
mod moves;
mod protocol;
mod registration;
mod removals;
mod returning_leader;
mod simulation;
mod transactions;
mod transactors;
mod upgrade;
mod workload;
mod world;
