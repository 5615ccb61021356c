//! Models of implicit feedback: iALS factors, plus item-item weights.

use std::sync::Arc;

use super::calibration::{CALIBRATION_USER_COUNT, compute_item_item_scale};
use super::data::{FitResult, TrainingData};
use super::refit::Refit;
use super::search::{Hyperparameters, search_hyperparameters};
use super::settings::{ImplicitSettings, ImplicitSolver};
use super::source::Confidences;
use super::temporal::fit_temporal_model;
use super::text::fit_text_term;
use crate::dense::PaddedMatrix;
use crate::error::{Error, Result, ensure};
use crate::memory;
use crate::model::OutputTransform;
use crate::runtime::Job;
use crate::scoring::{ItemItemTerm, ScoreTerm, StoredTerm};
use crate::solver::implicit_als::{Als, build_solution};
use crate::solver::item_item::ItemItemSettings;
use crate::solver::{AnyRowSolver, CostHistory, StoppingRule};
use crate::sparse::Sides;

/// One of the default ten iterations for a change below 0.5%. More would move the lists for no gain.
const MIN_REFIT_SHARE: f32 = 0.125;

/// Reads `data.source`, whose values must be summed counts, and not `data.store`.
pub fn fit_implicit(
    job: &Job,
    data: TrainingData,
    settings: &ImplicitSettings,
    init: Option<Sides<PaddedMatrix>>,
    refit: Option<Refit>,
) -> Result<FitResult> {
    let TrainingData { source, keys, .. } = data;
    let (shape, seed) = (data.histories.shape(), settings.seed);
    let is_hybrid = settings.solver == ImplicitSolver::Hybrid;
    let factors = refit.map_or(settings.factors, |refit| {
        let previous_count = refit.previous.model.factors().factor_count();
        if refit.can_grow() { settings.factors.max(previous_count) } else { previous_count }
    });
    let settings = &ImplicitSettings { factors, ..*settings };
    memory::ensure_available_for_matrices(1, shape.user + shape.item, factors)?;
    ensure!(source.count_entries()? > 0, "every value is 0, so there is nothing to learn from");
    let values = data.histories.fitted_ratings().user.values();
    let is_positive = values.iter().fold(true, |all, &value| all & (value > 0.0));
    ensure!(is_positive, "the indexed counts must be positive");

    // The search, the item-item fit and the confidences each allocate up to 8 bytes an entry, so
    // they run one after another.
    let previous = refit.map(get_validated_hyperparameters).transpose()?.flatten();
    let search_result = match (&previous, refit) {
        (Some(previous), Some(refit)) if !refit.is_search_due() => previous.to_search_result(),
        _ => search_hyperparameters(job, source, keys, settings)?
            .prefer_previous_weight(previous.as_ref()),
    };
    let link_weight = search_result.link_weight;
    let item_item_settings = ItemItemSettings::for_link_weight(link_weight, shape.item);
    let fit_weights = || source.fit_item_item_weights(job, keys, item_item_settings, seed);
    let item_item_weights = (link_weight > 0.0).then(fit_weights).transpose()?;
    let Confidences { store, weighting, row_weights } =
        source.compute_confidences(job, None, is_hybrid)?;
    let hyperparameters =
        search_result.into_hyperparameters(job, &*store, settings, previous.as_ref())?;
    let penalty = hyperparameters.penalty;

    let mut als = Als::new_random(job, &*store, keys.item, settings.factors, seed)?;
    if let Some(init) = init {
        als.set_initial_factors(&init)?;
    }
    let mut max_iterations = settings.iterations;
    if let Some(refit) = refit {
        als.resume_from(job, &refit.build_warm_start()?, penalty, data.features)?;
        let has_same_cost = previous.is_some_and(|previous| previous.penalty == penalty)
            && factors == refit.previous.model.factors().factor_count();
        if has_same_cost {
            max_iterations = refit.change.scale_iterations(max_iterations, MIN_REFIT_SHARE);
        }
    }
    let stopping_rule =
        StoppingRule { max_iterations, tolerance: settings.tol, required_converged_iterations: 2 };
    let mut history = CostHistory::new(job, stopping_rule);
    als.minimize_cost(job, penalty, data.features, settings.exact, &mut history)?;

    let mut extra_terms: Vec<Arc<dyn StoredTerm>> = Vec::new();
    if let Some(weights) = item_item_weights {
        let sample = &source.gather_sample(job, keys.user, CALIBRATION_USER_COUNT)?;
        let mut term = ItemItemTerm::new(job, weights, sample)?;
        let scale = compute_item_item_scale(job, sample, keys.user, &als.factors, &term)?;
        term.scale_weights(link_weight * scale);
        extra_terms.push(Arc::new(term));
    }
    if is_hybrid && settings.link_weight != Some(0.0) {
        let term = fit_text_term(job, data, &als.factors)?;
        extra_terms.extend(term.map(|term| Arc::new(term) as Arc<dyn StoredTerm>));
    }
    let (solution, effects) =
        build_solution(job, als, penalty, weighting, &row_weights, history.into_costs())?;
    drop(store);
    let result = FitResult::new(data.histories, solution, extra_terms, OutputTransform::Score)?
        .with_details(hyperparameters, effects)?;
    if !is_hybrid {
        return Ok(result);
    }
    let temporal = fit_temporal_model(job, data, settings.factors, penalty, seed, refit)?;
    Ok(FitResult { model: result.model.with_temporal(temporal), ..result })
}

/// Those of the previous model, if they were searched under the current keywords.
fn get_validated_hyperparameters(refit: Refit) -> Result<Option<Hyperparameters>> {
    let AnyRowSolver::ImplicitAls(solver) = refit.previous.model.factors().solver() else {
        return Err(Error::Invalid("init is not a model of implicit feedback".into()));
    };
    let (penalty, settings) = (solver.penalty, refit.previous.settings);
    let link_weight = settings.link_weight;
    Ok(settings.unvalidated_change.map(|_| Hyperparameters {
        penalty,
        link_weight,
        search: Vec::new(),
    }))
}
