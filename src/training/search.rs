//! Coordinate search for the hyperparameters of an implicit fit that the caller left open.
//!
//! λ is searched in units of the noise level: the λ at which factors fitted to a random matrix
//! would vanish. In those units the optimum varies little between data sets.

use serde::Serialize;

use super::calibration::{CALIBRATION_USER_COUNT, compute_item_item_scale};
use super::line_search::LineSearch;
use super::settings::{ImplicitSettings, ImplicitSolver};
use super::source::HistorySource;
use super::validation::{PerUserNdcg, TrialModel, ValidationSplit, WeightedTerm};
use crate::error::Result;
use crate::history::HistoryStore;
use crate::runtime::{Job, Progress};
use crate::scoring::ItemItemTerm;
use crate::solver::implicit_als::{Als, Penalty, TRAINING_METHOD, estimate_noise_level};
use crate::solver::item_item::ItemItemSettings;
use crate::solver::{RatingStore, RowKeys};
use crate::sparse::{Csr, Side};

/// More factors barely move the optimum, and would cost more than the fit itself.
const MAX_FACTORS: usize = 64;
/// In each direction of one line search.
const MAX_STEPS: i32 = 3;
const FIRST_TRIAL_ITERATIONS: usize = 4;
/// Every later trial starts from the factors of a neighboring trial.
const LATER_TRIAL_ITERATIONS: usize = 2;
const INITIAL_POINT: SearchPoint = SearchPoint { alpha0: 0.2, relative_regularization: 0.5 };
/// The multipliers of one step along each axis. The best λ rises slowly with α₀.
const AXIS_STEPS: [SearchPoint; 2] = [
    SearchPoint { alpha0: 1.0, relative_regularization: 1.35 },
    SearchPoint { alpha0: 2.5, relative_regularization: 1.2 },
];
/// For data too small to search, where a relative λ of 0.5 could shrink every factor to zero.
const FALLBACK_POINT: SearchPoint = SearchPoint { alpha0: 0.2, relative_regularization: 0.35 };
const INITIAL_LINK_WEIGHT: f32 = 0.3;
/// One step of this factor is tried each way. The search overrates the item-item term: it has fewer
/// factors than the fit, and a random split puts the items of one session on both sides. So no
/// higher weight is tried for a supplementary term.
const LINK_WEIGHT_STEP: f32 = 2.0;
/// A lower weight is not worth the term's memory and its time in every list.
const MIN_LINK_WEIGHT: f32 = 0.1;
/// Tried with the settings of a dominant term.
const DOMINANT_LINK_WEIGHT: f32 = 1.2;
/// That trial runs only if the estimate leans this many steps towards the higher supplementary weight.
const MIN_DOMINANT_OFFSET: f32 = 0.2;
/// The ratio of nDCG by which a dominant term must win. A smaller gain only makes up for the factors
/// that the search lacks, and vanishes in the fit.
const MIN_DOMINANT_GAIN: f64 = 1.03;

/// A previous setting still validates if it is within this many steps of the new estimate.
const VALIDATION_TOLERANCE: f32 = 0.25;

/// The field names are keys of `settings_`.
#[derive(Serialize)]
pub(super) struct Hyperparameters {
    #[serde(flatten)]
    pub penalty: Penalty,
    pub link_weight: f32,
    /// The trials, in order.
    pub search: Vec<Trial>,
}

impl Hyperparameters {
    /// The result of a search that keeps these without any trial.
    pub fn to_search_result(&self) -> SearchResult {
        SearchResult { point: None, link_weight: self.link_weight, trials: Vec::new() }
    }
}

/// `previous` if it still validates, and otherwise `estimate`. `step` is the ratio of one step.
fn prefer_previous(previous: f32, estimate: f32, step: f32) -> f32 {
    let max_ratio = step.powf(VALIDATION_TOLERANCE);
    let is_close = previous.max(estimate) <= max_ratio * previous.min(estimate);
    if is_close { previous } else { estimate }
}

#[derive(Serialize)]
pub(super) struct Trial {
    #[serde(flatten)]
    penalty: Penalty,
    link_weight: f32,
    ndcg: f64,
}

#[derive(Clone, Copy)]
struct SearchPoint {
    alpha0: f32,
    /// λ divided by the noise level.
    relative_regularization: f32,
}

impl SearchPoint {
    /// A value in `settings` overrides the point's coordinate.
    fn to_penalty(
        self,
        job: &Job,
        confidences: &dyn RatingStore,
        settings: &ImplicitSettings,
    ) -> Result<Penalty> {
        let alpha0 = settings.alpha0.unwrap_or(self.alpha0);
        let regularization = match settings.regularization {
            Some(regularization) => regularization,
            None => self.relative_regularization * estimate_noise_level(job, confidences, alpha0)?,
        };
        Ok(Penalty { alpha0, regularization })
    }

    fn take_steps(self, step: Self, count: f32) -> Self {
        Self {
            alpha0: self.alpha0 * step.alpha0.powf(count),
            relative_regularization: self.relative_regularization
                * step.relative_regularization.powf(count),
        }
    }
}

pub(super) struct SearchResult {
    /// `None` keeps the previous penalty.
    point: Option<SearchPoint>,
    pub link_weight: f32,
    trials: Vec<Trial>,
}

impl SearchResult {
    pub fn prefer_previous_weight(mut self, previous: Option<&Hyperparameters>) -> Self {
        if let Some(previous) = previous {
            self.link_weight =
                prefer_previous(previous.link_weight, self.link_weight, LINK_WEIGHT_STEP);
        }
        self
    }

    /// Converts the relative λ to an absolute one for the `confidences` of all the data.
    pub fn into_hyperparameters(
        self,
        job: &Job,
        confidences: &dyn RatingStore,
        settings: &ImplicitSettings,
        previous: Option<&Hyperparameters>,
    ) -> Result<Hyperparameters> {
        let estimate =
            self.point.map(|point| point.to_penalty(job, confidences, settings)).transpose()?;
        let penalty = match (previous.map(|previous| previous.penalty), estimate) {
            (Some(old), Some(new)) => Penalty {
                alpha0: prefer_previous(old.alpha0, new.alpha0, AXIS_STEPS[1].alpha0),
                regularization: prefer_previous(
                    old.regularization,
                    new.regularization,
                    AXIS_STEPS[0].relative_regularization,
                ),
            },
            (old, new) => old.or(new).expect("only previous hyperparameters give no point"),
        };
        Ok(Hyperparameters { penalty, link_weight: self.link_weight, search: self.trials })
    }
}

pub(super) fn search_hyperparameters(
    job: &Job,
    source: &dyn HistorySource,
    keys: RowKeys,
    settings: &ImplicitSettings,
) -> Result<SearchResult> {
    let mut link_weight = settings.link_weight.unwrap_or(INITIAL_LINK_WEIGHT);
    let is_open = settings.has_open_values();
    let split =
        if is_open { ValidationSplit::new(job, source, keys, settings.seed)? } else { None };
    let Some(split) = split else {
        return Ok(SearchResult { point: Some(FALLBACK_POINT), link_weight, trials: Vec::new() });
    };
    let mut search = Search { job, split: &split, settings, trials: Vec::new() };
    // Fitted before the confidences are allocated, which lowers the peak memory.
    let fit_weights = || search.fit_item_item_weights(ItemItemSettings::SUPPLEMENTARY);
    let item_item_weights = settings.link_weight.is_none().then(fit_weights).transpose()?;
    let is_balanced = settings.solver == ImplicitSolver::Hybrid;
    let confidences = split.train.compute_confidences(job, None, is_balanced)?.store;
    let best = search.optimize_penalty(&*confidences)?;
    if let Some(weights) = item_item_weights {
        link_weight = search.optimize_link_weight(&best, weights)?;
    }
    Ok(SearchResult { point: Some(best.point), link_weight, trials: search.trials })
}

struct Search<'a> {
    job: &'a Job,
    split: &'a ValidationSplit<'a>,
    settings: &'a ImplicitSettings,
    trials: Vec<Trial>,
}

struct TrialResult<'a> {
    point: SearchPoint,
    penalty: Penalty,
    als: Als<'a>,
    ndcg: PerUserNdcg,
}

impl Search<'_> {
    /// Runs a line search along each open axis in turn.
    fn optimize_penalty<'a>(
        &mut self,
        confidences: &'a dyn RatingStore,
    ) -> Result<TrialResult<'a>> {
        let ImplicitSettings { alpha0, regularization, factors, seed, .. } = *self.settings;
        let als = Als::new_random(
            self.job,
            confidences,
            self.split.keys().item,
            factors.min(MAX_FACTORS),
            seed,
        )?;
        let mut best = self.run_trial(INITIAL_POINT, als, FIRST_TRIAL_ITERATIONS)?;
        let is_axis_open = [regularization.is_none(), alpha0.is_none()];
        let mut last_offset = 0.0f32;
        for (pass, axis) in [0, 1, 0].into_iter().enumerate() {
            // The last pass revisits λ to the extent that α₀ has moved beyond half a step.
            let extent = if pass == 2 { (last_offset.abs() - 0.5).min(1.0) } else { 1.0 };
            last_offset = 0.0;
            if !is_axis_open[axis] || extent <= 0.0 {
                continue;
            }
            let TrialResult { point, als, ndcg, .. } = best;
            let line = LineSearch::run(als, ndcg, MAX_STEPS, |offset, als| {
                let point = point.take_steps(AXIS_STEPS[axis], offset as f32);
                let trial = self.run_trial(point, als.try_clone()?, LATER_TRIAL_ITERATIONS)?;
                Ok((trial.als, trial.ndcg))
            })?;
            last_offset = extent * line.compute_mean_offset();
            let point = point.take_steps(AXIS_STEPS[axis], last_offset);
            let penalty = point.to_penalty(self.job, confidences, self.settings)?;
            best = TrialResult {
                point,
                penalty,
                ndcg: line.compute_mean_ndcg(),
                als: line.best_state,
            };
        }
        Ok(best)
    }

    fn run_trial<'a>(
        &mut self,
        point: SearchPoint,
        mut als: Als<'a>,
        iteration_count: usize,
    ) -> Result<TrialResult<'a>> {
        let (job, total) = (self.job, self.settings.iterations);
        let penalty = point.to_penalty(job, als.store, self.settings)?;
        als.store.send_factors(job, &als.factors)?;
        for _ in 0..iteration_count {
            als.solve_side(job, Side::User, penalty, TRAINING_METHOD)?;
            let cost = als.solve_side(job, Side::Item, penalty, TRAINING_METHOD)?;
            job.report_progress(Progress { completed: 0, total, cost });
        }
        for side in Side::BOTH {
            als.store.fetch_factors(job, side, &mut als.factors[side])?;
        }
        let model = TrialModel { factors: &als.factors, item_item: None };
        let ndcg = self.split.compute_per_user_ndcg(job, model)?;
        self.trials.push(Trial { penalty, link_weight: 0.0, ndcg: ndcg.mean() });
        Ok(TrialResult { point, penalty, als, ndcg })
    }

    /// The weight shrinks to 0 as the term's gain on the factors of `best` falls from 0.75 to
    /// 0.25 standard errors. `weights` are those of a supplementary term.
    fn optimize_link_weight(&mut self, best: &TrialResult, weights: Csr) -> Result<f32> {
        let (job, split) = (self.job, self.split);
        let sample = &split.train.gather_sample(job, split.keys().user, CALIBRATION_USER_COUNT)?;
        let term = self.calibrate_term(best, sample, weights)?;
        let get_weight = |offset: f32| INITIAL_LINK_WEIGHT * LINK_WEIGHT_STEP.powf(offset);
        let ndcg = self.run_link_trial(best, sample, &term, INITIAL_LINK_WEIGHT)?;
        let line = LineSearch::run((), ndcg, 1, |offset, ()| {
            Ok(((), self.run_link_trial(best, sample, &term, get_weight(offset as f32))?))
        })?;
        drop(term);
        let (offset, best_ndcg) = (line.compute_mean_offset(), line.compute_mean_ndcg());
        if offset > MIN_DOMINANT_OFFSET {
            // The work grows with the square of the candidate count, so the trial keeps it low.
            let candidates_per_target = ItemItemSettings::SUPPLEMENTARY.candidates_per_target;
            let settings = ItemItemSettings { candidates_per_target, ..ItemItemSettings::DOMINANT };
            let term = self.calibrate_term(best, sample, self.fit_item_item_weights(settings)?)?;
            let ndcg = self.run_link_trial(best, sample, &term, DOMINANT_LINK_WEIGHT)?;
            if ndcg.compute_z_score(&best_ndcg) > 0.5
                && ndcg.mean() > MIN_DOMINANT_GAIN * best_ndcg.mean()
            {
                return Ok(DOMINANT_LINK_WEIGHT);
            }
        }
        let confidence = (2.0 * best_ndcg.compute_z_score(&best.ndcg) - 0.5).min(1.0);
        let weight = get_weight(offset) * confidence as f32;
        Ok(if weight < MIN_LINK_WEIGHT { 0.0 } else { weight })
    }

    fn fit_item_item_weights(&self, settings: ItemItemSettings) -> Result<Csr> {
        let Self { job, split, .. } = *self;
        split.train.fit_item_item_weights(job, split.keys(), settings, self.settings.seed)
    }

    /// The term whose best scores for `sample` are as large as those of the factors of `best`.
    fn calibrate_term(
        &self,
        best: &TrialResult,
        sample: &HistoryStore,
        weights: Csr,
    ) -> Result<ItemItemTerm> {
        let (job, user_keys) = (self.job, self.split.keys().user);
        let mut term = ItemItemTerm::new(job, weights, sample)?;
        let scale = compute_item_item_scale(job, sample, user_keys, &best.als.factors, &term)?;
        term.scale_weights(scale);
        Ok(term)
    }

    fn run_link_trial(
        &mut self,
        best: &TrialResult,
        sample: &HistoryStore,
        term: &ItemItemTerm,
        link_weight: f32,
    ) -> Result<PerUserNdcg> {
        let item_item = Some(WeightedTerm { term, histories: sample, weight: link_weight });
        let model = TrialModel { factors: &best.als.factors, item_item };
        let ndcg = self.split.compute_per_user_ndcg(self.job, model)?;
        self.trials.push(Trial { penalty: best.penalty, link_weight, ndcg: ndcg.mean() });
        Ok(ndcg)
    }
}
