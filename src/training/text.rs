//! Weighs the text term of an implicit model by how well text predicts the users' items.

use super::calibration::{compute_item_item_scale, sample_active_users};
use super::data::TrainingData;
use crate::error::Result;
use crate::runtime::Job;
use crate::scoring::{ScoreTerm, TextTerm};
use crate::sparse::Side;

/// The size of the best scores of a fully reliable text, relative to the best factor scores.
const MAX_RELATIVE_WEIGHT: f32 = 0.6;
/// A less reliable text is not worth its memory and its time in every list.
const MIN_RELIABILITY: f32 = 0.05;
const RELIABILITY_USER_COUNT: usize = 4096;

/// `None` if the items have no text, or if it does not predict their users.
pub(super) fn fit_text_term(
    job: &Job,
    data: TrainingData,
    factors: &dyn ScoreTerm,
) -> Result<Option<TextTerm>> {
    let Some(features) = data.features.item.filter(|features| features.word_count() > 0) else {
        return Ok(None);
    };
    let histories = &data.source.gather_sample(job, data.keys.user, RELIABILITY_USER_COUNT)?;
    let documents = features.extract_documents(job, features.word_count())?;
    let mut term = TextTerm::new(job, documents, histories)?;
    term.reliability = estimate_reliability(job, TrainingData { histories, ..data }, &term)?;
    if term.reliability < MIN_RELIABILITY {
        return Ok(None);
    }
    let scale = compute_item_item_scale(job, histories, data.keys.user, factors, &term)?;
    term.weight = MAX_RELATIVE_WEIGHT * term.reliability * scale;
    Ok(Some(term))
}

/// (1 − expected / observed)², where observed is the sum of the cosines between the items of one
/// history, and expected is that sum if its other items were drawn by popularity. Cosines do not
/// depend on the histories, so this needs no holdout.
fn estimate_reliability(job: &Job, data: TrainingData, term: &TextTerm) -> Result<f32> {
    let (histories, ratings) = (data.histories, data.histories.fitted_ratings());
    let entry_count = ratings.user.entry_count() as f64;
    let users = sample_active_users(histories, data.keys.user, RELIABILITY_USER_COUNT);
    let sums = job.map(users, |user| {
        let items = ratings.user.row(user as usize).columns();
        let (mut observed, mut expected) = (0.0, 0.0);
        for (target, cosine) in items.iter().flat_map(|&item| term.get_neighbors(item).iter()) {
            let cosine = f64::from(cosine) / items.len() as f64;
            let popularity = histories.get_length(Side::Item, target) as f64 / entry_count;
            observed += if items.binary_search(&target).is_ok() { cosine } else { 0.0 };
            expected += cosine * (popularity * (items.len() - 1) as f64).min(1.0);
        }
        (observed, expected)
    })?;
    let (observed, expected) = sums.iter().fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
    Ok(if observed > expected { (1.0 - expected / observed).powi(2) as f32 } else { 0.0 })
}
