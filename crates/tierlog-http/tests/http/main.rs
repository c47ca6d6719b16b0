//! A real server on loopback, over the memory back end.

#![allow(clippy::unwrap_used)]

mod batches;
mod broker;
mod groups;
mod harness;
mod limits;
mod metrics;
mod records;
mod scripted;
mod security;
mod topics;
mod transactions;
