//! Fits a [`TemporalModel`] by replaying the end of the log.
//!
//! At each of several cutoffs, the signals are built from the earlier events alone, and cases are
//! drawn from the period that follows. The weights are fitted to the cases of all cutoffs, and the
//! signals are then built once more from all events.

mod cases;
mod cutoffs;
mod embeddings;
mod factors;
mod fit;
mod network;
mod regression;

pub use fit::fit_temporal_model;
