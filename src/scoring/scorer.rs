//! Sums weighted terms into the score of a pair, a vector or a sparse row.

use std::ops::Range;
use std::sync::Arc;

use super::negative_feedback::NegativeFeedback;
use super::term::{Attribution, ScoreTerm};
use crate::dense::pad_to_cache_line;
use crate::error::Result;
use crate::history::HistoryStore;
use crate::kernel::dot;
use crate::rank::{MipsIndex, SparseScores};
use crate::sparse::Side;

/// A view that is cheap to build for each call. Its q and y concatenate the terms' padded vectors.
pub struct Scorer<'a> {
    histories: &'a HistoryStore,
    terms: Vec<WeightedTerm<'a>>,
    factor_count: usize,
}

struct WeightedTerm<'a> {
    term: &'a dyn ScoreTerm,
    histories: &'a HistoryStore,
    weight: f32,
    /// The term's part of q and y, with its padding.
    columns: Range<usize>,
    /// Present for a term with vectors, if the histories can hold dislikes.
    feedback: Option<NegativeFeedback<'a>>,
}

impl<'a> Scorer<'a> {
    pub fn new(histories: &'a HistoryStore) -> Self {
        Self { histories, terms: Vec::new(), factor_count: 0 }
    }

    pub fn with_term(self, term: &'a dyn ScoreTerm, weight: f32) -> Self {
        let histories = self.histories;
        self.append_term(term, histories, weight)
    }

    /// Adds the terms of `other`, whose histories must have the same pairs, with any values.
    pub fn with_scorer(self, other: Self, weight: f32) -> Self {
        other.terms.iter().fold(self, |scorer, entry| {
            scorer.append_term(entry.term, entry.histories, weight * entry.weight)
        })
    }

    fn append_term(
        mut self,
        term: &'a dyn ScoreTerm,
        histories: &'a HistoryStore,
        weight: f32,
    ) -> Self {
        let start = self.padded_length();
        if term.factor_count() > 0 {
            self.factor_count = start + term.factor_count();
        }
        self.terms.push(WeightedTerm {
            term,
            histories,
            weight,
            columns: start..self.padded_length(),
            feedback: NegativeFeedback::new(term, histories),
        });
        self
    }

    pub fn histories(&self) -> &'a HistoryStore {
        self.histories
    }

    /// The length of q and y, without the padding of the last term.
    pub fn factor_count(&self) -> usize {
        self.factor_count
    }

    pub fn padded_length(&self) -> usize {
        pad_to_cache_line::<f32>(self.factor_count)
    }

    /// The columns of q and y that are not the padding of a term.
    pub fn list_unpadded_columns(&self) -> impl Iterator<Item = usize> {
        self.terms.iter().flat_map(|entry| entry.columns.clone().take(entry.term.factor_count()))
    }

    #[inline]
    fn sum_terms(&self, get_value: impl Fn(&WeightedTerm) -> f32) -> f32 {
        self.terms.iter().map(|entry| entry.weight * get_value(entry)).sum()
    }

    #[inline]
    pub fn score_pair(&self, user: u32, item: u32) -> f32 {
        self.sum_terms(|entry| {
            let score = entry.term.score_pair(entry.histories, user, item);
            entry
                .feedback
                .as_ref()
                .map_or(score, |feedback| score + feedback.score_pair(user, item))
        })
    }

    #[inline]
    pub fn prefetch_pair(&self, user: u32, item: u32) {
        self.terms.iter().for_each(|entry| entry.term.prefetch_pair(user, item));
    }

    #[inline]
    pub fn get_bias(&self, side: Side, index: u32) -> f32 {
        self.sum_terms(|entry| entry.term.get_bias(side, index))
    }

    /// Writes q_u or y_i. The weights are part of q.
    pub fn write_vector(&self, side: Side, index: u32, vector: &mut [f32]) {
        for WeightedTerm { term, histories, weight, columns, feedback } in &self.terms {
            let part = &mut vector[columns.clone()];
            match side {
                Side::User => {
                    term.write_query_vector(histories, index, part);
                    feedback.iter().for_each(|feedback| feedback.shift_query(index, part));
                    part.iter_mut().for_each(|value| *value *= weight);
                }
                Side::Item => part.copy_from_slice(term.get_item_vector(index)),
            }
        }
    }

    /// q · y_i, without copying y_i.
    #[inline]
    pub fn compute_dot_product(&self, query: &[f32], item: u32) -> f32 {
        let dense_terms = self.terms.iter().filter(|entry| !entry.columns.is_empty());
        dense_terms
            .map(|entry| dot(&query[entry.columns.clone()], entry.term.get_item_vector(item)))
            .sum()
    }

    pub fn has_user_state(&self) -> bool {
        self.terms.iter().any(|entry| entry.term.has_user_state() || entry.feedback.is_some())
    }

    pub fn prepare_users(&self, users: &[u32]) {
        self.terms.iter().for_each(|entry| entry.term.prepare_users(users));
    }

    pub fn release_users(&self, users: &[u32]) {
        self.terms.iter().for_each(|entry| entry.term.release_users(users));
    }

    /// [`ScoreTerm::get_leading_items`], which holds only for a term that is the whole score, and so
    /// not for a user with dislikes.
    pub fn get_leading_items(&self, index: &MipsIndex, user: u32) -> Option<Arc<[(u32, f32)]>> {
        match self.terms[..] {
            [WeightedTerm { term, weight: 1.0, histories, .. }]
                if histories.iter_dislikes(user).next().is_none() =>
            {
                term.get_leading_items(index, user)
            }
            _ => None,
        }
    }

    pub fn has_sparse_scores(&self) -> bool {
        self.terms.iter().any(|entry| entry.term.has_sparse_scores())
    }

    /// sparse(u, ·) of all terms, not yet summed.
    pub fn collect_sparse_scores(&self, user: u32) -> SparseScores<'a> {
        let mut scores = SparseScores::default();
        for entry in &self.terms {
            entry.term.add_sparse_scores(entry.histories, user, entry.weight, &mut scores);
        }
        scores
    }

    /// The items with a non-zero sparse(u, i) and that score, in no particular order. `sums` has a
    /// zero for each item, and is left so.
    pub fn sum_sparse_scores(&self, user: u32, sums: &mut [f32]) -> Vec<(u32, f32)> {
        let scores = self.collect_sparse_scores(user);
        scores.for_each(|item, score| sums[item as usize] += score);
        let mut nonzeros = Vec::with_capacity(scores.entry_count().min(sums.len()));
        scores.for_each(|item, _| {
            if sums[item as usize] != 0.0 {
                nonzeros.push((item, std::mem::take(&mut sums[item as usize])));
            }
        });
        nonzeros
    }

    /// Has a contribution for every item of the user's history.
    pub fn explain_pair(&self, user: u32, item: u32) -> Result<Attribution> {
        let history_length = self.histories.get(Side::User, user).len();
        let mut sum =
            Attribution { contributions: vec![0.0; history_length], ..Default::default() };
        for entry in &self.terms {
            sum.add_scaled(entry.weight, &entry.term.explain_pair(entry.histories, user, item)?);
            if let Some(feedback) = &entry.feedback {
                sum.add_scaled(entry.weight, &feedback.explain_pair(user, item));
            }
        }
        Ok(sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rank::ItemFilter;
    use crate::runtime::Job;
    use crate::scoring::{ItemItemTerm, TopNRequest};
    use crate::solver::Factors;
    use crate::sparse::{Csr, DuplicatePolicy, Sides, Triples};

    const SHAPE: Sides<usize> = Sides { user: 2, item: 150 };

    fn create_factors(factor_count: usize) -> Sides<Factors> {
        Sides::from_fn(|side| {
            let mut factors = Factors::zeros(SHAPE[side], factor_count, 0).unwrap();
            let (counts, seed) = (vec![1; SHAPE[side]], factor_count as u64);
            let keys: Vec<_> = (0..SHAPE[side] as u32).collect();
            factors.randomize(&Job::default(), &counts, &keys, seed, side as u64, 1.0).unwrap();
            (0u8..).zip(&mut factors.bias).for_each(|(index, bias)| *bias = f32::from(index % 3));
            factors
        })
    }

    #[test]
    fn top_n_of_several_dense_and_sparse_terms_matches_pair_scores() {
        let job = Job::default();
        let rows = Triples::new(&[0, 0, 1], &[3, 70, 9], &[1.0, 4.0, 2.0]).unwrap();
        let histories =
            HistoryStore::from_rows(&job, rows, None, SHAPE, DuplicatePolicy::Sum).unwrap();
        let weights = Csr::from_fn(&job, SHAPE.item, SHAPE.item, |item| {
            vec![((item as u32 * 7 + 1) % SHAPE.item as u32, 20.0)]
        });
        let item_item = ItemItemTerm::new(&job, weights.unwrap(), &histories).unwrap();
        let (narrow_factors, wide_factors) = (create_factors(3), create_factors(20));
        let scorer = Scorer::new(&histories)
            .with_term(&narrow_factors, 2.0)
            .with_term(&item_item, 0.25)
            .with_term(&wide_factors, -0.5)
            .with_term(&item_item, 0.5);

        let index = scorer.build_index(0..2, |_| 0.0).unwrap();
        for user in 0..2 {
            let request = TopNRequest { n: 10, exclude_seen: false, filter: ItemFilter::default() };
            let lists = scorer.search_top_n(&job, &index, &[user], request, |_, _, s| s.into());
            let mut expected: Vec<_> = (0..SHAPE.item as u32).collect();
            expected.sort_by(|&a, &b| {
                scorer.score_pair(user, b).total_cmp(&scorer.score_pair(user, a))
            });
            assert_eq!(lists.unwrap().indices, expected[..10]);
        }
    }
}
