//! The front door, from outside.

mod conformance;
