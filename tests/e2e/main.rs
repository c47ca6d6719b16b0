//! The real binary, run as a user runs it.
#![cfg(test)]

mod admin;
mod harness;
mod input;
mod records;
mod serve;
mod terminal;
