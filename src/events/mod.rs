//! Each user's events in chronological order. An event takes 16 bytes.

mod event;
mod log;
mod store;
mod table;
mod timeline;

pub use event::Event;
pub use log::{EventLog, LogPrefix, Sequence};
pub use store::EventStore;
pub use timeline::{MAX_OUTLIERS, MIN_DECAY, Timeline, compute_decays};
