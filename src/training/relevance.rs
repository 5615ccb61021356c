//! Fits the choice model with which a rating or binary model ranks by relevance.

use serde_json::json;

use super::calibration::{CALIBRATION_USER_COUNT, sample_active_users};
use super::data::{FitResult, TrainingData};
use super::implicit::fit_implicit;
use super::refit::Refit;
use super::settings::ImplicitSettings;
use super::validation::recommend_unseen_items;
use crate::error::{Error, Result};
use crate::model::{Model, OutputTransform, PreferenceScale, Relevance};
use crate::runtime::Job;
use crate::sparse::Sides;

/// More factors gain little beside the item-item weights, and slow the fit and every list.
const MAX_FACTORS: usize = 64;
const MIN_FACTORS: usize = 4;
const ITERATIONS: usize = 10;
/// Not searched: it is near the optimum on all rating data that was tried, and a search on few users
/// can drop the item-item weights, which dislikes act through.
const LINK_WEIGHT: f32 = 0.6;
/// One standard deviation of the prediction is worth this fraction of a top choice score.
const PREDICTION_WEIGHT: f32 = 0.3;
/// Dislikes show which items go together, and so improve the items' factors and weights. But an
/// update solves an item without them, which would lower its scores if they were a larger share.
const MAX_DISLIKE_SHARE: f64 = 0.15;
/// The difference of logits that counts as one standard deviation of the prediction.
const LOGIT_UNIT: f64 = 3.0;

/// Adds relevance to `result`, which was fitted to `data`. The choice
/// model's feature effects are appended to each row of the result's.
pub fn add_relevance(
    job: &Job,
    data: TrainingData,
    result: FitResult,
    seed: u64,
    refit: Option<Refit>,
) -> Result<FitResult> {
    let values = data.source.summarize_decoded_values(job)?;
    let preference_scale = PreferenceScale::new(values);
    let dislike_count = data.source.count_dislikes(preference_scale)?;
    let keeps_dislikes = dislike_count as f64 <= MAX_DISLIKE_SHARE * values.count as f64;
    let source = data.source.select_choices(job, preference_scale, keeps_dislikes)?;
    let histories = source.gather_sample(job, data.keys.user, CALIBRATION_USER_COUNT)?;
    let shape = histories.shape();
    let entry_count = source.count_entries()?;
    let settings = json!({
        "solver": "hybrid",
        "factors": choose_factor_count(shape, entry_count),
        "iterations": ITERATIONS,
        "link_weight": LINK_WEIGHT,
        "tol": 0.0,
        "exact": false,
        "seed": seed,
    });
    let settings: ImplicitSettings =
        serde_json::from_value(settings).map_err(|error| Error::Invalid(error.to_string()))?;
    let choice_data = TrainingData { source: &*source, histories: &histories, ..data };
    let refit = refit.and_then(|mut refit| {
        refit.previous.model = refit.previous.model.choice_model()?;
        refit.previous.settings.link_weight = LINK_WEIGHT;
        Some(refit)
    });
    let choice = fit_implicit(&job.without_progress(), choice_data, &settings, None, refit)?;
    drop((source, histories));

    let output = result.model.output();
    let prediction_std_dev = match output {
        OutputTransform::Probability { .. } => LOGIT_UNIT,
        _ => values.std_dev,
    };
    // Equal ratings have no spread, and then any positive weight orders by choice alone.
    let spread = prediction_std_dev / output.offset_and_scale().1;
    let spread = if spread > 0.0 { spread.clamp(0.01, 10.0) } else { 1.0 };
    // A top score below the density means that the histories do not predict choices, as in a tiny or
    // a full table. It is noise, and is not scaled up further.
    let density = entry_count as f64 / (shape.user as f64 * shape.item as f64);
    let top_score = compute_top_score(job, &choice.model, data.keys.user)?.max(density);
    let weight = (spread / top_score) as f32 / PREDICTION_WEIGHT;
    let relevance = Relevance::new(job, choice.model, data.histories, preference_scale, weight)?;
    let feature_effects = Sides::try_from_fn(|side| {
        let effects = &result.feature_effects[side];
        match data.features[side] {
            Some(_) => effects.append_columns(&choice.feature_effects[side]),
            None => effects.try_clone(),
        }
    })?;
    Ok(FitResult { model: result.model.with_relevance(relevance), feature_effects, ..result })
}

fn choose_factor_count(shape: Sides<usize>, entry_count: usize) -> usize {
    let data_limit = (entry_count.isqrt() / 2).min(shape.user).min(shape.item);
    1 << data_limit.clamp(MIN_FACTORS, MAX_FACTORS).ilog2()
}

/// The mean score of the best unseen items, over a sample of the users.
fn compute_top_score(job: &Job, model: &Model, user_keys: &[u32]) -> Result<f64> {
    let users = sample_active_users(model.histories(), user_keys, CALIBRATION_USER_COUNT);
    let scores = recommend_unseen_items(job, &model.scorer(), &users)?.scores;
    Ok(scores.iter().sum::<f64>() / scores.len().max(1) as f64)
}
