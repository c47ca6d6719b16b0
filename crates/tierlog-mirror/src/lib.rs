//! `tierlog mirror`: copies topics from Kafka, or from another tierlog, into a tierlog, offset for offset.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! A module uses only those on the lines below its own:
//!
//! ```text
//! promotion  losses                 the cut-over, and what a forced one may lose
//! mirror                            follows the source's metadata, and starts the rest
//! topics  copier  commits  reports  the target's topics; one source broker's batches; groups' commits; the lag
//! target                            which of the target's brokers is asked
//! context  table                    what they share
//! source                            a client of Kafka's protocol
//! login                             client.properties
//! ```
//!
//! The invariants:
//!
//! - It sends the source no request that changes anything.
//! - It stores nothing. The target knows where each copy ends, and appends only there. So it can be killed at any
//!   moment, or run twice.
//! - It goes on from that end only after the partition's present leader has confirmed the history before it.
//! - A fault in one partition holds up no other.

mod commits;
mod context;
mod copier;
mod login;
mod losses;
mod mirror;
mod promotion;
mod reports;
mod source;
mod table;
mod target;
mod topics;

pub use commits::hold_commits_to_ends;
pub use context::{Names, Options};
pub use login::Login;
pub use losses::possible_losses;
pub use mirror::{Mirror, Summary};
pub use promotion::Promotion;
pub use source::Source;
#[cfg(fuzzing)]
pub use source::messages::decode_as_every_reply;
