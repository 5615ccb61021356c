//! Sparse item-item weights, as in SLIM.

mod cooccurrence;
mod fit;
mod regression;
mod settings;

pub use cooccurrence::CooccurrenceFactors;
pub use fit::{Cooccurrence, fit_item_item_weights, fit_regressions, select_candidates};
pub use regression::{CoordinateStep, Regression};
pub use settings::ItemItemSettings;
