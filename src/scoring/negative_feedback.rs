//! Moves a user's query vector away from the items that they dislike, as in Rocchio feedback:
//!
//! ```text
//! Δq = −QUERY_WEIGHT × ‖q‖ / √(n × d) × P Σ_j strength_j × y_j / ‖y_j‖
//! ```
//!
//! The history has n items, of which the d items j are disliked. P removes the component along the
//! unknown user's query, which scores popularity: disliking a popular item says little about the
//! other popular ones. Δq is relative to ‖q‖, so one formula serves every term that has vectors.

use std::sync::{Arc, Mutex, OnceLock};

use super::term::{Attribution, ScoreTerm};
use crate::dense::pad_to_cache_line;
use crate::history::HistoryStore;
use crate::ids::UNKNOWN_INDEX;
use crate::kernel::{add_scaled, dot, normalize};
use crate::runtime::lock;
use crate::solver::implicit_als::{compute_geometric_mean, scale_value};
use crate::sparse::Side;

const QUERY_WEIGHT: f32 = 0.25;
/// The item-item scores that a dislike subtracts, relative to those that a like adds.
pub(super) const ITEM_ITEM_WEIGHT: f32 = 0.25;
/// Replaces ‖q‖ × ‖y_j‖ if q is zero, as under a horizon for a user without likes. In logits.
const DEFAULT_SCORE_SCALE: f32 = 4.0;
const CACHE_SLOT_COUNT: usize = 64;

/// The weight of a history's value of either sign, given the geometric mean of its positive values.
#[inline]
pub(super) fn compute_strength(value: f32, geometric_mean: f32) -> f32 {
    scale_value(value.abs(), geometric_mean).sqrt()
}

/// A user and their Δq.
type CacheSlot = Mutex<Option<(u32, Arc<[f32]>)>>;

pub(super) struct NegativeFeedback<'a> {
    term: &'a dyn ScoreTerm,
    histories: &'a HistoryStore,
    /// Of length 1, or zero.
    popularity_direction: OnceLock<Vec<f32>>,
    /// Direct-mapped by user, so that the cost of a pair does not follow the user's history.
    cache: Vec<CacheSlot>,
}

impl<'a> NegativeFeedback<'a> {
    /// `None` if `term` has no vectors, or `histories` cannot hold dislikes.
    pub fn new(term: &'a dyn ScoreTerm, histories: &'a HistoryStore) -> Option<Self> {
        (histories.allows_dislikes() && term.factor_count() > 0).then(|| Self {
            term,
            histories,
            popularity_direction: OnceLock::new(),
            cache: (0..CACHE_SLOT_COUNT).map(|_| Mutex::default()).collect(),
        })
    }

    /// Adds Δq to `query`.
    pub fn shift_query(&self, user: u32, query: &mut [f32]) {
        add_scaled(1.0, &self.get_shift(user), query);
    }

    /// Δq · y_i.
    pub fn score_pair(&self, user: u32, item: u32) -> f32 {
        dot(&self.get_shift(user), self.term.get_item_vector(item))
    }

    /// Splits [`Self::score_pair`] over the disliked items.
    pub fn explain_pair(&self, user: u32, item: u32) -> Attribution {
        let mut target = self.term.get_item_vector(item).to_vec();
        self.remove_popularity(&mut target);
        let mut contributions = vec![0.0; self.histories.get(Side::User, user).len()];
        for (position, vector, coefficient) in self.weigh_dislikes(user) {
            contributions[position] = coefficient * dot(vector, &target);
        }
        Attribution { contributions, ..Default::default() }
    }

    fn get_shift(&self, user: u32) -> Arc<[f32]> {
        let slot = &self.cache[user as usize % CACHE_SLOT_COUNT];
        let cached = lock(slot).clone().filter(|entry| entry.0 == user);
        cached.map_or_else(
            || {
                let shift = self.compute_shift(user);
                *lock(slot) = Some((user, shift.clone()));
                shift
            },
            |(_, shift)| shift,
        )
    }

    fn compute_shift(&self, user: u32) -> Arc<[f32]> {
        let mut shift = self.allocate_vector();
        let dislikes = self.weigh_dislikes(user);
        for &(_, vector, coefficient) in &dislikes {
            add_scaled(coefficient, vector, &mut shift);
        }
        if !dislikes.is_empty() {
            self.remove_popularity(&mut shift);
        }
        shift.into()
    }

    /// The position in the history, the vector y_j and its coefficient in Δq, for each disliked item
    /// whose vector is not zero.
    fn weigh_dislikes(&self, user: u32) -> Vec<(usize, &'a [f32], f32)> {
        const MIN_NORM: f32 = 1e-6;
        let dislike_count = self.histories.iter_dislikes(user).count();
        if dislike_count == 0 {
            return Vec::new();
        }
        let history = self.histories.get(Side::User, user);
        let geometric_mean = compute_geometric_mean(history);
        let query_norm = normalize(&mut self.compute_query(user));
        let weight = -QUERY_WEIGHT / (history.len() as f32 * dislike_count as f32).sqrt();
        let weigh_dislike = |(position, item, value)| {
            let vector = self.term.get_item_vector(item);
            let norm = dot(vector, vector).sqrt();
            let scale = if query_norm > MIN_NORM { query_norm } else { DEFAULT_SCORE_SCALE / norm };
            let coefficient = weight * compute_strength(value, geometric_mean) * scale / norm;
            (norm > MIN_NORM).then_some((position, vector, coefficient))
        };
        self.histories.iter_dislikes(user).filter_map(weigh_dislike).collect()
    }

    fn remove_popularity(&self, vector: &mut [f32]) {
        // Not computed inside the cell: a term may use the thread pool, which could re-enter it.
        let direction = self.popularity_direction.get().unwrap_or_else(|| {
            let mut query = self.compute_query(UNKNOWN_INDEX);
            normalize(&mut query);
            self.popularity_direction.get_or_init(|| query)
        });
        add_scaled(-dot(vector, direction), direction, vector);
    }

    fn compute_query(&self, user: u32) -> Vec<f32> {
        let mut query = self.allocate_vector();
        self.term.write_query_vector(self.histories, user, &mut query);
        query
    }

    fn allocate_vector(&self) -> Vec<f32> {
        vec![0.0; pad_to_cache_line::<f32>(self.term.factor_count())]
    }
}
