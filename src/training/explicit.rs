//! Models of ratings and labels.

use super::data::{FitResult, TrainingData};
use super::refit::Refit;
use super::relevance::add_relevance;
use super::settings::{BayesSettings, RankBy};
use crate::dense::PaddedMatrix;
use crate::error::{Error, Result};
use crate::kernel::Loss;
use crate::model::OutputTransform;
use crate::runtime::Job;
use crate::solver::{AnyRowSolver, bayes, classic};
use crate::sparse::Sides;

/// `value_range` is the range that predicted ratings are clipped to.
pub fn fit_bayes(
    job: &Job,
    data: TrainingData,
    settings: &BayesSettings,
    value_range: (f64, f64),
    refit: Option<Refit>,
) -> Result<FitResult> {
    let previous = refit.map(to_previous_fit).transpose()?;
    let BayesSettings { solver: settings, rank_by } = settings;
    let bayes::Fit { solution, plan, units: (offset, scale), effects } =
        bayes::fit(job, data.store, data.features, data.keys, settings, previous.as_ref())?;
    drop(previous);
    let output = create_output(settings.loss, offset, scale, value_range);
    let mut result = FitResult::new(data.histories, solution, Vec::new(), output)?
        .with_details(plan, effects)?;
    result.model = result.model.with_mean_item()?;
    match rank_by {
        RankBy::Relevance => add_relevance(job, data, result, settings.seed, refit),
        RankBy::Prediction => Ok(result),
    }
}

fn to_previous_fit(refit: Refit<'_>) -> Result<bayes::PreviousFit<'_>> {
    let AnyRowSolver::Bayes(posterior) = refit.previous.model.factors().solver() else {
        return Err(Error::Invalid("init was not fitted with solver='bayes'".into()));
    };
    let (start, generation) = (refit.build_warm_start()?, refit.previous.settings.generation);
    Ok(bayes::PreviousFit { start, posterior, generation, can_grow: refit.can_grow() })
}

pub fn fit_classic(
    job: &Job,
    data: TrainingData,
    settings: &classic::Settings,
    value_range: (f64, f64),
    init: Option<Sides<PaddedMatrix>>,
) -> Result<FitResult> {
    let solution = classic::fit(job, data.store, data.keys, settings, init)?;
    let output = create_output(settings.objective.loss, 0.0, 1.0, value_range);
    FitResult::new(data.histories, solution, Vec::new(), output)
}

fn create_output(loss: Loss, offset: f64, scale: f64, value_range: (f64, f64)) -> OutputTransform {
    let (low, high) = value_range;
    match loss {
        Loss::Squared => OutputTransform::Rating { offset, scale, low, high },
        Loss::Logistic => OutputTransform::Probability { offset, scale },
    }
}
