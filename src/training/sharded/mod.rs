//! A [`HistorySource`](super::HistorySource) whose users are sharded over a cluster.
//!
//! Each operation is a sum over users. [`ShardedHistories`] sends a [`Task`] to every
//! [`HistoryShard`], which applies the code of a local fit to its users, and adds up the results.

mod cooccurrence;
mod histories;
mod shard;
mod task;
mod trial;

pub use histories::ShardedHistories;
pub use shard::HistoryShard;
pub use task::{ShardSet, Task, TaskOutput};
