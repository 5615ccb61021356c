//! Assembles a model from solvers and score terms, and searches the hyperparameters left open.

mod calibration;
mod data;
mod explicit;
mod holdout;
mod implicit;
mod line_search;
mod refit;
mod relevance;
mod search;
mod settings;
pub mod sharded;
mod source;
mod temporal;
mod text;
mod validation;

pub use data::{FitResult, TrainingData};
pub use explicit::{fit_bayes, fit_classic};
pub use implicit::fit_implicit;
pub use refit::{PreviousModel, RefitSettings, run_refit};
pub use settings::{BayesSettings, ImplicitSettings};
