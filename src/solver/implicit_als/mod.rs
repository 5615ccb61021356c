//! Implicit ALS (iALS): factors fitted to all user-item pairs, observed or not.

mod als;
mod confidence;
mod gram;
mod noise;
mod penalty;
mod prior_means;
mod row_solver;
mod solution;
mod step;

pub use als::{Als, TRAINING_METHOD};
pub use confidence::{
    ConfidenceMatrix, RowWeights, Weighting, compute_confidence, compute_geometric_mean,
    scale_value,
};
pub use noise::{EnergyPass, estimate_noise_level};
pub use penalty::Penalty;
pub use row_solver::ImplicitRowSolver;
pub use solution::build_solution;
pub use step::Step;
