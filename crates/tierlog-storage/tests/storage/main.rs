//! The front door, from outside.
#![cfg(test)]

mod config;
mod conformance;
mod journal;
mod relay;
mod support;
