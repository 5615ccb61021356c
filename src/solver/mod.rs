//! The solvers that fit factors and item-item weights to ratings.

mod any_row_solver;
pub mod bayes;
pub mod classic;
mod factors;
mod half_step;
mod history;
pub mod implicit_als;
pub mod item_item;
pub mod regression;
mod row_solver;
pub mod sequence_embedding;
mod solution;
mod step;
mod store;
pub mod target_regression;
pub mod transitions;
mod warm_start;

pub use any_row_solver::AnyRowSolver;
pub use factors::{Factors, RowKeys, RowMut, RowRef};
pub use half_step::{FixedRows, RowBlock, StepSums, run_half_step};
pub use history::{CostHistory, StoppingRule};
pub use row_solver::{RowSolver, StateColumns, StateSchema};
pub use solution::Solution;
pub use step::{HalfStep, StepOutput};
pub use store::{InMemoryRatings, RatingStore};
pub use warm_start::{DataChange, WarmStart};
