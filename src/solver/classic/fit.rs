//! Initializes the factors and runs the selected solver.

use serde::Deserialize;

use super::descent::{self, Optimizer};
use super::first_order::{Adam, GradientDescent};
use super::lbfgs::{self, Lbfgs};
use super::{Objective, als};
use crate::dense::PaddedMatrix;
use crate::error::{Error, Result, ensure};
use crate::kernel::Loss;
use crate::memory;
use crate::runtime::Job;
use crate::solver::{CostHistory, Factors, RatingStore, RowKeys, Solution, StoppingRule};
use crate::sparse::{Side, Sides};

/// The standard deviation of the random initial factors, for ratings of unit variance.
const INITIAL_STD_DEV: f32 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SolverKind {
    Als,
    Lbfgs,
    Adam,
    Gd,
}

/// The field names are the keywords of the Python estimators.
#[derive(Clone, Debug, Deserialize)]
pub struct Settings {
    pub objective: Objective,
    pub solver: SolverKind,
    pub factors: usize,
    pub iterations: usize,
    pub tol: f64,
    pub seed: u64,
    /// ALS only: solve each row by Cholesky factorization instead of conjugate gradient.
    pub exact: bool,
    /// Adam and gradient descent only. With `None`, gradient descent uses a line search.
    pub learning_rate: Option<f32>,
}

impl Settings {
    /// A lower bound on the number of arrays of the size of the factors that the solver allocates.
    fn min_parameter_copies(&self) -> usize {
        match self.solver {
            SolverKind::Als => 1,
            SolverKind::Gd if self.learning_rate.is_some() => 3,
            SolverKind::Gd | SolverKind::Adam => 5,
            SolverKind::Lbfgs => 7 + 2 * lbfgs::MAX_CORRECTIONS.min(self.iterations),
        }
    }
}

/// `init` holds the initial vectors. If it is `None`, they are random.
pub fn fit(
    job: &Job,
    store: &dyn RatingStore,
    keys: RowKeys,
    settings: &Settings,
    init: Option<Sides<PaddedMatrix>>,
) -> Result<Solution<Objective>> {
    let row_lengths = Sides::from_fn(|side| store.count_row_entries(side));
    let row_count = row_lengths.user.len() + row_lengths.item.len();
    memory::ensure_available_for_matrices(
        settings.min_parameter_copies(),
        row_count,
        settings.factors,
    )?;
    let summary = store.summarize_values(job)?;
    let objective = settings.objective.with_global_mean(summary.mean, summary.count);
    let factor_scale = match objective.loss {
        Loss::Squared if summary.std_dev > 0.0 => summary.std_dev.sqrt() as f32,
        _ => 1.0,
    };

    let mut factors = Sides::try_from_fn(|side| {
        let row_lengths = &row_lengths[side];
        let mut factors = Factors::zeros(row_lengths.len(), settings.factors, 0)?;
        factors.bias = objective
            .compute_bias_prior_means(side, row_lengths.len(), || store.compute_row_means(side));
        match &init {
            Some(init) => {
                let shape = (init[side].row_count(), init[side].column_count());
                let expected = (factors.row_count(), settings.factors);
                ensure!(shape == expected, "init must have the shape {expected:?}, got {shape:?}");
                factors.vectors = init[side].try_clone()?;
            }
            None => {
                let std_dev = INITIAL_STD_DEV * factor_scale;
                factors.randomize(
                    job,
                    row_lengths,
                    keys[side],
                    settings.seed,
                    side as u64,
                    std_dev,
                )?;
            }
        }
        Ok(factors)
    })?;

    let stopping_rule = StoppingRule {
        max_iterations: settings.iterations,
        tolerance: settings.tol,
        // A gradient step can leave the cost unchanged by chance, as when Adam reverses direction.
        required_converged_iterations: if settings.solver == SolverKind::Als { 2 } else { 5 },
    };
    let mut history = CostHistory::new(job, stopping_rule);
    let mut run_optimizer = |optimizer: &mut dyn Optimizer| {
        let ratings = store.local_ratings().ok_or_else(|| {
            Error::Invalid(
                "gradient solvers require all ratings in one process; use solver='als'".into(),
            )
        })?;
        descent::minimize(job, ratings, &objective, optimizer, &mut factors, &mut history)
    };
    match settings.solver {
        SolverKind::Lbfgs => run_optimizer(&mut Lbfgs::default())?,
        SolverKind::Adam => run_optimizer(&mut Adam::new(settings.learning_rate))?,
        SolverKind::Gd => run_optimizer(&mut GradientDescent::new(settings.learning_rate))?,
        SolverKind::Als => {
            als::minimize(
                job,
                store,
                &objective,
                settings.exact,
                settings.iterations,
                &mut factors,
                &mut history,
            )?;
        }
    }

    let unknown_rows = Sides::try_from_fn(|side: Side| {
        let mut unknown_row = Factors::zeros(1, settings.factors, 0)?;
        unknown_row.bias[0] = objective.get_default_bias(side);
        Ok::<_, Error>(unknown_row)
    })?;
    Ok(Solution { factors, unknown_rows, row_solver: objective, costs: history.into_costs() })
}
