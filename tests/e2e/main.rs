//! The real binary, run as a user runs it.
#![cfg(test)]

mod admin;
mod backends;
mod harness;
mod input;
mod records;
mod serve;
mod terminal;
