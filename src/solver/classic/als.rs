//! Alternating least squares.

use super::{Objective, Step};
use crate::error::Result;
use crate::kernel::SolveMethod;
use crate::runtime::Job;
use crate::solver::{CostHistory, Factors, RatingStore};
use crate::sparse::{Side, Sides};

/// Long rows are the best conditioned, and over-relaxation makes up for their second step.
const TRAINING_METHOD: SolveMethod =
    SolveMethod::Inexact { steps: 2, max_short_row_entries: 64, relaxation: 1.2 };
/// For the last half-step of a fit that does not converge earlier.
const FINAL_METHOD: SolveMethod = SolveMethod::Steps(2);

/// Each iteration solves the items and then the users, so that the final user rows are fitted to
/// the final item rows, as the row of a fold-in user is.
pub fn minimize(
    job: &Job,
    store: &dyn RatingStore,
    objective: &Objective,
    is_exact: bool,
    max_iterations: usize,
    factors: &mut Sides<Factors>,
    history: &mut CostHistory,
) -> Result<()> {
    let [method, final_method] = match is_exact {
        true => [SolveMethod::Exact; 2],
        false => [TRAINING_METHOD, FINAL_METHOD],
    };
    store.send_factors(job, factors)?;
    let make_step = |method| Step { objective: *objective, method };
    let mut solve_side =
        |side, method| store.run_half_step(job, side, &make_step(method), None, factors);

    // A half-step computes the loss of its input factors, so each iteration yields the cost of the
    // previous one. Only the final cost needs an extra pass.
    let mut penalty = 0.0;
    for iteration in 0..max_iterations {
        let user_method = if iteration + 1 < max_iterations { method } else { final_method };
        store.announce_next_step(job, Side::User, &make_step(user_method))?;
        let [loss, item_penalty] = solve_side(Side::Item, method)?;
        if iteration > 0 {
            history.record(loss + penalty)?;
        }
        if !history.has_converged() && iteration + 1 < max_iterations {
            store.announce_next_step(job, Side::Item, &make_step(method))?;
        }
        let [_, user_penalty] = solve_side(Side::User, user_method)?;
        penalty = item_penalty + user_penalty;
        if history.has_converged() {
            break;
        }
    }
    let [final_loss, _] = solve_side(Side::User, SolveMethod::Steps(0))?;
    history.record(final_loss + penalty)?;
    Side::BOTH.into_iter().try_for_each(|side| store.fetch_factors(job, side, &mut factors[side]))
}
