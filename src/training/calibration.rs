//! Puts the item-item scores on the scale of the factor scores.

use super::validation::{LIST_LENGTH, recommend_unseen_items};
use crate::error::Result;
use crate::history::HistoryStore;
use crate::memory::allocate_zeroed;
use crate::random::{Draw, retain_lowest_draws};
use crate::runtime::Job;
use crate::scoring::{ScoreTerm, Scorer};
use crate::sparse::{Side, keep_largest};

/// The scale of a term is estimated from the lists of this many users.
pub(super) const CALIBRATION_USER_COUNT: usize = 512;

/// The `max_count` users with a history whose keys are the lowest.
pub(super) fn sample_active_users(
    histories: &HistoryStore,
    user_keys: &[u32],
    max_count: usize,
) -> Vec<u32> {
    let is_active = |&user: &u32| histories.get_length(Side::User, user) > 0;
    let mut users = (0..histories.shape().user as u32).filter(is_active).collect();
    retain_lowest_draws(&mut users, max_count, |&user| Draw(user_keys[user as usize].into()));
    users
}

/// The multiplier at which the best unseen scores of `item_item` sum to as much as those of
/// `factors`, over a sample of the users.
pub(super) fn compute_item_item_scale(
    job: &Job,
    histories: &HistoryStore,
    user_keys: &[u32],
    factors: &dyn ScoreTerm,
    item_item: &dyn ScoreTerm,
) -> Result<f32> {
    let users = sample_active_users(histories, user_keys, CALIBRATION_USER_COUNT);
    let lists =
        recommend_unseen_items(job, &Scorer::new(histories).with_term(factors, 1.0), &users)?;
    let factor_sum: f64 = lists.scores.iter().map(|score| score.abs()).sum();
    let scorer = Scorer::new(histories).with_term(item_item, 1.0);
    let item_item_sums = job.try_map(&users, |&user| {
        let mut scores =
            scorer.sum_sparse_scores(user, &mut allocate_zeroed(histories.shape().item)?);
        scores.retain(|&(item, _)| !histories.contains_pair(user, item));
        keep_largest(&mut scores, LIST_LENGTH);
        Ok(scores.iter().map(|&(_, score)| f64::from(score)).sum::<f64>())
    })?;
    let ratio = factor_sum / item_item_sums.iter().sum::<f64>();
    // If either term's scores are all near zero, the scale does not affect the ranking.
    Ok(if (1e-4..1e6).contains(&ratio) { ratio as f32 } else { 1.0 })
}
