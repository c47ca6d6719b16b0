//! The front door, from outside.

mod config;
mod conformance;
