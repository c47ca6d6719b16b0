//! The mirror.

pub mod login;
