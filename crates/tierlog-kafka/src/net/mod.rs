//! The parts of a connection: its buffers, its socket, and its bounds on memory and time.
//!
//! Nothing here knows what a request says. [`connection`](crate::connection) joins these parts to the handlers.

mod budget;
mod inbox;
mod outbox;
mod stream;
mod timeouts;

pub use budget::{Budget, Overdraft, Reservation};
pub use inbox::{BufferPool, Inbox, SMALL_BUFFER_BYTES};
pub use outbox::{Outbox, Reply};
pub use stream::Stream;
pub use timeouts::{ConnectionState, Timeouts};
