//! Implicit factors that know only the events up to a cutoff.

use crate::dense::PaddedMatrix;
use crate::error::Result;
use crate::runtime::Job;
use crate::scoring::temporal::{FactorDirections, MAX_FACTORS};
use crate::solver::RowKeys;
use crate::solver::implicit_als::{Als, Penalty, TRAINING_METHOD};
use crate::sparse::{Side, Sides};
use crate::training::source::{Cutoff, HistorySource};

const FIRST_ITERATIONS: usize = 3;
/// At each later cutoff, which starts from the factors of the one before.
const LATER_ITERATIONS: usize = 1;

/// Fits the cutoffs in chronological order. The model's own factors cannot be the start, because
/// they have seen the events that the cases predict.
pub struct CutoffFactors<'a> {
    keys: RowKeys<'a>,
    factor_count: usize,
    penalty: Penalty,
    seed: u64,
    previous: Option<Sides<PaddedMatrix>>,
}

impl<'a> CutoffFactors<'a> {
    pub fn new(keys: RowKeys<'a>, factor_count: usize, penalty: Penalty, seed: u64) -> Self {
        Self { keys, factor_count: factor_count.min(MAX_FACTORS), penalty, seed, previous: None }
    }

    pub fn fit_directions(
        &mut self,
        job: &Job,
        source: &dyn HistorySource,
        cutoff: Cutoff,
    ) -> Result<FactorDirections> {
        let store = source.compute_confidences(job, Some(cutoff), true)?.store;
        let mut als = Als::new_random(job, &*store, self.keys.item, self.factor_count, self.seed)?;
        let iterations = match self.previous.take() {
            Some(previous) => als.set_initial_factors(&previous).map(|()| LATER_ITERATIONS)?,
            None => FIRST_ITERATIONS,
        };
        store.send_factors(job, &als.factors)?;
        // Ends with the users, whose half-step diagonalizes the items' Gram matrix.
        for &side in Side::BOTH.iter().cycle().take(2 * iterations + 1) {
            als.solve_side(job, side, self.penalty, TRAINING_METHOD)?;
        }
        for side in Side::BOTH {
            store.fetch_factors(job, side, &mut als.factors[side])?;
        }
        let vectors = Sides { user: als.factors.user.vectors, item: als.factors.item.vectors };
        let items = &self.previous.insert(vectors).item;
        FactorDirections::new(items.row_count(), self.factor_count, |item| items.row(item))
    }
}
