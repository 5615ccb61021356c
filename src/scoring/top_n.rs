//! Top-N search by a [`Scorer`].

use std::ops::Range;
use std::sync::Arc;

use super::scorer::Scorer;
use crate::error::Result;
use crate::rank::{IndexEntry, ItemFilter, MipsIndex, QueryBatch, RankedLists, SparseScores};
use crate::runtime::Job;
use crate::sparse::Side;

#[derive(Clone, Copy)]
pub struct TopNRequest<'a> {
    pub n: usize,
    pub exclude_seen: bool,
    pub filter: ItemFilter<'a>,
}

impl Scorer<'_> {
    /// Indexes y_i and item_bias(i) − `get_penalty(i)`. The queries of `sample_users` are typical.
    pub fn build_index(
        &self,
        sample_users: impl Iterator<Item = u32>,
        get_penalty: impl Fn(u32) -> f32,
    ) -> Result<MipsIndex> {
        let compute_query = |user| {
            let mut query = vec![0.0; self.padded_length()];
            self.write_vector(Side::User, user, &mut query);
            query
        };
        let queries = sample_users.map(compute_query).collect();
        MipsIndex::new(
            self.histories().shape().item,
            self.factor_count(),
            queries,
            |item, vector| {
                self.write_vector(Side::Item, item, vector);
                IndexEntry { scale: 1.0, bias: self.get_bias(Side::Item, item) - get_penalty(item) }
            },
        )
    }

    /// The best items of `index` for each of `users`. The lists hold `to_output(user, item, score)`,
    /// where `score` includes the index's penalty and excludes the user bias.
    pub fn search_top_n(
        &self,
        job: &Job,
        index: &MipsIndex,
        users: &[u32],
        request: TopNRequest,
        to_output: impl Fn(u32, u32, f32) -> f64 + Sync,
    ) -> Result<RankedLists> {
        let TopNRequest { n, exclude_seen, filter } = request;
        if exclude_seen || filter.only_seen {
            self.histories().ensure_complete_rows(Side::User, users)?;
        }
        let histories = self.histories();
        let list_dislikes = |&user: &u32| histories.iter_dislikes(user).map(|d| d.1).collect();
        let needs_dislikes = !exclude_seen && histories.allows_dislikes();
        let disliked_items =
            if needs_dislikes { users.iter().map(list_dislikes).collect() } else { Vec::new() };
        let queries = UserQueries { scorer: self, users, exclude_seen, disliked_items, to_output };
        index.search_top_n(job, &queries, n, filter)
    }
}

struct UserQueries<'a, F> {
    scorer: &'a Scorer<'a>,
    users: &'a [u32],
    exclude_seen: bool,
    /// For each query. Empty if the model has no dislikes, or if `exclude_seen` covers them.
    disliked_items: Vec<Vec<u32>>,
    to_output: F,
}

impl<F: Fn(u32, u32, f32) -> f64 + Sync> QueryBatch for UserQueries<'_, F> {
    fn query_count(&self) -> usize {
        self.users.len()
    }

    fn prepare_queries(&self, queries: Range<usize>) {
        self.scorer.prepare_users(&self.users[queries]);
    }

    fn release_queries(&self, queries: Range<usize>) {
        self.scorer.release_users(&self.users[queries]);
    }

    fn get_leading_items(&self, index: &MipsIndex, query: usize) -> Option<Arc<[(u32, f32)]>> {
        self.scorer.get_leading_items(index, self.users[query])
    }

    fn write_query_vector(&self, query: usize, vector: &mut [f32]) {
        self.scorer.write_vector(Side::User, self.users[query], vector);
    }

    fn compute_dot_product(&self, query_vector: &[f32], item: u32) -> f32 {
        self.scorer.compute_dot_product(query_vector, item)
    }

    fn get_excluded_items(&self, query: usize) -> &[u32] {
        if self.exclude_seen {
            self.get_seen_items(query)
        } else {
            self.disliked_items.get(query).map_or(&[], Vec::as_slice)
        }
    }

    fn get_seen_items(&self, query: usize) -> &[u32] {
        self.scorer.histories().get(Side::User, self.users[query]).columns()
    }

    fn count_item_users(&self, item: u32) -> usize {
        self.scorer.histories().get_length(Side::Item, item)
    }

    fn has_sparse_scores(&self) -> bool {
        self.scorer.has_sparse_scores()
    }

    fn collect_sparse_scores(&self, query: usize) -> SparseScores<'_> {
        self.scorer.collect_sparse_scores(self.users[query])
    }

    fn to_output_score(&self, query: usize, item: u32, score: f32) -> f64 {
        (self.to_output)(self.users[query], item, score)
    }
}
