//! Moves requests in and replies out, within bounds on memory and time. It knows nothing of what they say.

mod budget;
mod connection;
mod inbox;
mod outbox;
mod patience;

pub use budget::Budget;
pub use connection::{Stream, run};
pub use inbox::Pool;
pub use outbox::Reply;
