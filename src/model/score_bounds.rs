//! Upper bounds on the scores of users whose exact scores are expensive, as under a horizon.
//!
//! ```text
//! score(u, i) <= user_bias_u + item_bias_i + q_u · y_i + bound on sparse(u, i)
//! ```
//!
//! A user's largest sparse scores of unseen items are stored, and the smallest of those bounds all
//! others. Seen items would fill the store of an active user, so their bound is infinite.

use std::sync::OnceLock;

use super::predict::USER_BATCH_SIZE;
use crate::error::{Result, ensure};
use crate::kernel::dot;
use crate::memory;
use crate::runtime::Job;
use crate::scoring::Scorer;
use crate::sparse::{Side, keep_largest};

/// Twice the unseen items of a pool. With half as many, several times as many users pass the bound.
const STORED_SCORE_COUNT: usize = 128;
/// Covers the rounding differences from an exact score, as a fraction of the summands' magnitudes.
const ROUNDING_MARGIN: f32 = 1e-4;
const USERS_PER_TASK: usize = 16 * USER_BATCH_SIZE;

/// The bounds of one scorer. Each user's are computed on first use.
pub(super) struct ScoreBounds(Vec<OnceLock<UserBound>>);

struct UserBound {
    bias: f32,
    query: Box<[f32]>,
    query_norm: f32,
    /// Ascending.
    items: Box<[u32]>,
    /// The sparse score of each of `items`.
    scores: Box<[f32]>,
    max_other_score: f32,
}

impl ScoreBounds {
    /// Fails unless the bounds of all users fit in memory.
    pub fn new(scorer: &Scorer) -> Result<Self> {
        let user_count = scorer.histories().shape().user;
        let value_count = scorer.padded_length() + 2 * STORED_SCORE_COUNT;
        memory::ensure_available_for_matrices(1, user_count, value_count)?;
        Ok(Self((0..user_count).map(|_| OnceLock::new()).collect()))
    }

    /// Pairs each of `users` with an upper bound on their score of `item`.
    pub fn compute_bounds(
        &self,
        job: &Job,
        scorer: &Scorer,
        users: &[u32],
        item: u32,
    ) -> Result<Vec<(u32, f32)>> {
        let user_count = self.0.len();
        ensure!(
            users.iter().all(|&user| (user as usize) < user_count),
            "user indices must be below {user_count}"
        );
        let item_bias = scorer.get_bias(Side::Item, item);
        let mut item_vector = vec![0.0; scorer.padded_length()];
        scorer.write_vector(Side::Item, item, &mut item_vector);
        let item_norm = dot(&item_vector, &item_vector).sqrt();
        let blocks = job.try_map(users.chunks(USERS_PER_TASK), |users| {
            self.insert_missing_users(scorer, users)?;
            let compute_bound = |&user: &u32| {
                if scorer.histories().contains_pair(user, item) {
                    return (user, f32::INFINITY);
                }
                let bound = self.0[user as usize].get().expect("every user was inserted");
                let position = bound.items.binary_search(&item);
                let sparse_score = position.map_or(bound.max_other_score, |p| bound.scores[p]);
                let parts = [bound.bias, item_bias, sparse_score];
                // The terms of the inner product may cancel, so the norms bound their magnitudes.
                let magnitude =
                    parts.map(f32::abs).iter().sum::<f32>() + bound.query_norm * item_norm;
                let score = parts.iter().sum::<f32>() + dot(&bound.query, &item_vector);
                (user, score + ROUNDING_MARGIN * magnitude)
            };
            Ok(users.iter().map(compute_bound).collect::<Vec<_>>())
        })?;
        Ok(blocks.concat())
    }

    fn insert_missing_users(&self, scorer: &Scorer, users: &[u32]) -> Result<()> {
        let is_missing = |user: &u32| self.0[*user as usize].get().is_none();
        let missing_users: Vec<_> = users.iter().copied().filter(is_missing).collect();
        if missing_users.is_empty() {
            return Ok(());
        }
        let mut sums = memory::allocate_zeroed(scorer.histories().shape().item)?;
        for users in missing_users.chunks(USER_BATCH_SIZE) {
            scorer.prepare_users(users);
            for &user in users {
                self.0[user as usize].get_or_init(|| UserBound::new(scorer, user, &mut sums));
            }
            scorer.release_users(users);
        }
        Ok(())
    }
}

impl UserBound {
    /// `sums` has a zero for each item, and is left so.
    fn new(scorer: &Scorer, user: u32, sums: &mut [f32]) -> Self {
        let mut query = vec![0.0; scorer.padded_length()];
        scorer.write_vector(Side::User, user, &mut query);
        let mut entries = scorer.sum_sparse_scores(user, sums);
        let seen_items = scorer.histories().get(Side::User, user).columns();
        seen_items.iter().for_each(|&item| sums[item as usize] = 1.0);
        entries.retain(|&(item, score)| (score > 0.0) & (sums[item as usize] == 0.0));
        seen_items.iter().for_each(|&item| sums[item as usize] = 0.0);
        let is_truncated = entries.len() > STORED_SCORE_COUNT;
        keep_largest(&mut entries, STORED_SCORE_COUNT);
        entries.sort_unstable_by_key(|&(item, _)| item);
        let (items, scores): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        let min_score = scores.iter().copied().reduce(f32::min);
        Self {
            bias: scorer.get_bias(Side::User, user),
            query_norm: dot(&query, &query).sqrt(),
            query: query.into(),
            items: items.into(),
            scores: scores.into(),
            max_other_score: min_score.filter(|_| is_truncated).unwrap_or(0.0),
        }
    }
}
