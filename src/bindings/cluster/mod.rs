//! Training on a cluster. The fit runs in the client process, and Python sends its requests to the
//! workers: half-steps from a `RemoteStore` to each [`PyShard`], and tasks from `RemoteHistories`
//! to each [`PyHistoryShard`].

mod blocks;
mod history_shard;
mod remote_histories;
mod remote_store;
mod request;
mod session;
mod shard;
mod sharded_ratings;

pub use history_shard::PyHistoryShard;
pub use session::Session;
pub use shard::PyShard;
pub use sharded_ratings::ShardedRatings;
