//! The front door, from outside.
#![cfg(test)]

mod config;
mod conformance;
