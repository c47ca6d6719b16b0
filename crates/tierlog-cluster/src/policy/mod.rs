//! Who leads and who follows, as far as etcd's keys decide that. Every broker computes the same answers from its view.
//! There is no I/O here: acting on the answers is left to `supervisor` and `admin`.

pub mod assignment;
pub mod balance;
pub mod election;
#[cfg(test)]
mod tests;
