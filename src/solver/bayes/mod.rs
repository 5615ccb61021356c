//! The default solver: Bayesian probabilistic matrix factorization (BPMF) with implicit features
//! as in SVD++. docs/method.md has the equations.
//!
//! A few variational Bayes iterations initialize a Gibbs sampler, whose samples are averaged. Both
//! phases use [`crate::kernel::RowSystem`], with different weights, targets and priors.

mod average;
mod calibration;
mod chain;
mod conditional;
mod constant_raters;
mod duplicates;
mod finalize;
mod fold_in;
mod implicit_features;
mod layout;
mod observations;
mod perturbation;
mod plan;
mod posterior;
mod prior;
mod resume;
mod statistics;
mod sweep;
mod weights;

pub use fold_in::FoldInStep;
pub use plan::{Plan, Settings};
pub use posterior::Posterior;
pub use resume::PreviousFit;
pub use statistics::StatisticsPass;
pub use sweep::Sweep;

use super::regression::SideFeatures;
use super::{CostHistory, RatingStore, RowKeys, Solution, StoppingRule};
use crate::dense::PaddedMatrix;
use crate::error::{Result, ensure};
use crate::runtime::Job;
use crate::sparse::{Side, Sides};
use average::SampleAverage;
use calibration::{CalibrationPairs, fit_offset};
use chain::Chain;
use conditional::Likelihood;
use finalize::{FinalizedModel, finalize_model};
use observations::Observations;

pub struct Fit {
    pub solution: Solution<Posterior>,
    pub plan: Plan,
    /// `(offset, scale)` such that offset + scale × score is a rating or a calibrated logit.
    pub units: (f64, f64),
    /// The coefficients that [`super::RowSolver::apply_side_features`] takes, one row per feature.
    pub effects: Sides<PaddedMatrix>,
}

pub fn fit(
    job: &Job,
    ratings: &dyn RatingStore,
    features: Sides<Option<&SideFeatures>>,
    keys: RowKeys,
    settings: &Settings,
    previous: Option<&PreviousFit>,
) -> Result<Fit> {
    let summary = ratings.summarize_values(job)?;
    ensure!(
        summary.count > 0 && settings.factors != Some(0) && settings.iterations != Some(0),
        "a fit requires at least 1 rating, 1 factor and 1 iteration, got {} ratings and \
         {settings:?}",
        summary.count
    );
    let observations = Observations::new(job, ratings, settings, summary)?;
    let (mut chain, mut history) =
        run_burn_in(job, ratings, features, keys, settings, &observations, previous)?;
    let plan = chain.plan;
    let previous = previous.filter(|previous| previous.factor_count() == plan.factors);
    let is_sampling = plan.is_sampling();
    // Variational iterations have no Monte Carlo error to average out.
    let previous = previous.filter(|_| is_sampling);
    let mut average =
        SampleAverage::new(&chain, plan.iterations - plan.burn_in_iterations, previous)?;
    let mut pairs =
        is_sampling.then(|| CalibrationPairs::new(&chain.weighted_counts, settings.seed));
    for iteration in plan.burn_in_iterations..plan.iterations {
        history.record(chain.run_iteration(job, iteration)?)?;
        average.add_sample(job, &chain)?;
        pairs.iter_mut().for_each(|pairs| pairs.add_sample(&chain.rows));
    }

    let FinalizedModel { mut factors, unknown_rows, posterior, effects } =
        finalize_model(job, ratings, features, chain, average, pairs.as_ref(), previous)?;
    let likelihood = posterior.likelihood;
    let (mut offset, scale) = match (likelihood, pairs) {
        (Likelihood::Gaussian { mean, std_dev, .. }, _) => (mean.into(), std_dev.into()),
        (_, Some(pairs)) => pairs.fit_logit_scaling(&factors),
        (_, None) => (0.0, 1.0),
    };
    if is_sampling && (likelihood.has_labels() || likelihood.is_robust()) {
        let correction = observations.label_counts.correction();
        offset = fit_offset(job, ratings, &mut factors, likelihood, offset, scale, correction)?;
    }
    let units = (offset, scale);

    let solution =
        Solution { factors, unknown_rows, row_solver: posterior, costs: history.into_costs() };
    Ok(Fit { solution, plan, units, effects })
}

/// Runs the burn-in iterations. If the data then determines every factor, the rank may be higher,
/// and the chain restarts with twice as many. It starts from `previous` only if that has as many
/// factors.
fn run_burn_in<'a>(
    job: &'a Job,
    ratings: &'a dyn RatingStore,
    features: Sides<Option<&'a SideFeatures>>,
    keys: RowKeys,
    settings: &Settings,
    observations: &'a Observations,
    previous: Option<&PreviousFit>,
) -> Result<(Chain<'a>, CostHistory<'a>)> {
    /// The threshold for [`Chain::compute_min_signal_to_noise`].
    const MIN_SIGNAL_TO_NOISE: f64 = 4.0;
    let mut plan = Plan::new(settings, observations);
    if let Some(previous) = previous {
        plan = plan.with_previous_factors(previous);
    }
    loop {
        let mut chain = Chain::new(job, ratings, features, keys, settings, observations, plan)?;
        if let Some(previous) = previous.filter(|previous| previous.factor_count() == plan.factors)
        {
            chain.resume_from(job, previous)?;
        }
        let stopping_rule = StoppingRule {
            max_iterations: chain.plan.iterations,
            tolerance: 0.0,
            required_converged_iterations: 1,
        };
        let mut history = CostHistory::new(job, stopping_rule);
        for iteration in 0..chain.plan.burn_in_iterations {
            history.record(chain.run_iteration(job, iteration)?)?;
        }
        match plan.double_factors().filter(|_| plan.is_sampling()) {
            Some(larger_plan) if chain.compute_min_signal_to_noise(job)? > MIN_SIGNAL_TO_NOISE => {
                plan = larger_plan;
            }
            _ => return Ok((chain, history)),
        }
    }
}

/// The independent random streams of a fit.
#[derive(Clone, Copy)]
enum RandomStream {
    ImplicitFeatures,
    Initialization,
    Rows,
    Prior,
    Calibration,
}

impl RandomStream {
    /// The `stream` argument of [`crate::random::create_generator`].
    fn encode_id(self, side: Side, iteration: usize) -> u64 {
        (iteration as u64) << 8 | (self as u64) << 1 | side as u64
    }
}
