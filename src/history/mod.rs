//! A model's copy of its training data: histories by user and by item, and event sequences.

mod dislikes;
mod erasure;
mod fingerprints;
mod selection;
mod store;
mod training_counts;

pub use erasure::Erasure;
pub use fingerprints::{HistoryFingerprints, compute_fingerprint};
pub use selection::Selection;
pub use store::HistoryStore;
pub use training_counts::TrainingCounts;
