//! Moves requests in and replies out, within bounds on memory and time. It knows nothing of what they say.

mod budget;
mod connection;
mod inbox;
mod outbox;
mod patience;
mod stream;

pub use budget::Budget;
pub use connection::run;
pub use inbox::Pool;
pub use outbox::Reply;
pub use stream::Stream;
