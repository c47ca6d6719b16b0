//! Logging in to the source.
