//! The real binary, run as a user runs it.
#![cfg(test)]

mod admin;
mod audit;
mod backends;
mod backup;
mod bench;
mod cluster;
mod config;
mod copies;
mod etcd;
mod examples;
mod finding;
mod harness;
mod input;
mod lookups;
mod mirror;
mod mistakes;
mod read_only;
mod records;
mod replay;
mod serve;
mod terminal;
