//! The library's public interface, as a program uses it.
#![cfg(test)]

mod certificates;
mod config;
mod conformance;
mod journal;
mod memory;
mod mysql;
mod openssl;
mod relay;
#[cfg(feature = "rocksdb")]
mod rocksdb;
mod s3;
mod support;
mod tables;
mod upgrade;
