//! Matrix factorization with a fixed regularization: one [`Objective`], minimized by alternating
//! least squares, L-BFGS, Adam or gradient descent.

mod als;
mod descent;
mod first_order;
mod fit;
mod gradient;
mod lbfgs;
mod objective;
mod parameters;
mod step;

pub use fit::{Settings, fit};
pub use gradient::{MaskedRatings, ObservedEntries, compute_cost_and_gradient};
pub use objective::Objective;
pub use parameters::Parameters;
pub use step::Step;
