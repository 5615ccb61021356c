//! The nearest neighbors of items or users, by their factors.

use super::index_cache::{IndexKey, SimilarityMetric};
use super::snapshot::Model;
use crate::error::{Result, ensure};
use crate::kernel::{compute_inverse_norm, dot};
use crate::rank::{
    IndexEntry, ItemFilter, MipsIndex, QueryBatch, RankedLists, SparseScores, sample_query_indices,
};
use crate::runtime::{Job, split_by_lengths};
use crate::scoring::{ScoreTerm, TextTerm};
use crate::sparse::Side;

impl Model {
    pub fn find_similar(
        &self,
        job: &Job,
        side: Side,
        indices: &[u32],
        n: usize,
        metric: SimilarityMetric,
        filter: ItemFilter,
    ) -> Result<RankedLists> {
        let row_count = self.histories.shape()[side];
        let is_in_range = indices.iter().all(|&index| (index as usize) < row_count);
        ensure!(is_in_range, "{side} indices must be below {row_count}");
        let uses_text = side == Side::Item && metric == SimilarityMetric::Weighted;
        let text_term = self.text_term().filter(|_| uses_text);
        let queries = NeighborQueries { model: self, side, indices, metric, text_term };
        let index = self.index_cache.get_or_build(IndexKey::Similar(side, metric), || {
            let sample_indices: Vec<u32> = sample_query_indices(row_count).collect();
            let sample = NeighborQueries { indices: &sample_indices, ..queries };
            let compute_query = |query| {
                let mut vector = sample.get_vector(sample_indices[query]).to_vec();
                sample.write_query_vector(query, &mut vector);
                vector
            };
            let vectors = (0..sample.query_count()).map(compute_query).collect();
            MipsIndex::new(row_count, self.factors.factor_count(), vectors, |index, vector| {
                queries.write_entry(index, vector)
            })
        })?;
        let mut lists = index.search_top_n(job, &queries, n, filter)?;
        if metric == SimilarityMetric::Euclidean {
            sort_by_distance(&mut lists);
        }
        Ok(lists)
    }
}

struct NeighborQueries<'a> {
    model: &'a Model,
    side: Side,
    indices: &'a [u32],
    metric: SimilarityMetric,
    /// Its cosines take the weight that shrinkage removes from those of the factors.
    text_term: Option<&'a TextTerm>,
}

impl NeighborQueries<'_> {
    fn get_vector(&self, index: u32) -> &[f32] {
        self.model.factors.get_row(self.side, index).vector
    }

    fn compute_shrinkage(&self, index: u32) -> f32 {
        let history_length = self.model.histories.get_length(self.side, index) as f32;
        (history_length + 1.0) / (history_length + 5.0)
    }

    fn write_entry(&self, index: u32, vector: &mut [f32]) -> IndexEntry {
        vector.copy_from_slice(self.get_vector(index));
        match self.metric {
            SimilarityMetric::Weighted => {
                let scale = self.compute_shrinkage(index) * compute_inverse_norm(vector);
                IndexEntry { scale, bias: 0.0 }
            }
            SimilarityMetric::Cosine => {
                IndexEntry { scale: compute_inverse_norm(vector), bias: 0.0 }
            }
            // −|q − y|² = 2 q·y − |y|² − |q|², and the last term does not affect the order.
            SimilarityMetric::Euclidean => IndexEntry { scale: 2.0, bias: -dot(vector, vector) },
        }
    }
}

impl QueryBatch for NeighborQueries<'_> {
    fn query_count(&self) -> usize {
        self.indices.len()
    }

    fn write_query_vector(&self, query: usize, vector: &mut [f32]) {
        let source = self.get_vector(self.indices[query]);
        let is_normalized = self.metric != SimilarityMetric::Euclidean;
        let scale = if is_normalized { compute_inverse_norm(source) } else { 1.0 };
        vector.iter_mut().zip(source).for_each(|(target, value)| *target = scale * value);
    }

    fn compute_dot_product(&self, query_vector: &[f32], neighbor: u32) -> f32 {
        dot(query_vector, self.get_vector(neighbor))
    }

    fn get_excluded_items(&self, query: usize) -> &[u32] {
        &self.indices[query..=query]
    }

    fn has_sparse_scores(&self) -> bool {
        self.text_term.is_some()
    }

    fn collect_sparse_scores(&self, query: usize) -> SparseScores<'_> {
        let mut scores = SparseScores::default();
        if let Some(term) = self.text_term {
            let weigh_cosine =
                |(item, cosine)| (item, cosine * (1.0 - self.compute_shrinkage(item)));
            let neighbors = term.get_neighbors(self.indices[query]).iter();
            scores.add_entries(term.reliability, neighbors.map(weigh_cosine).collect());
        }
        scores
    }

    fn to_output_score(&self, query: usize, neighbor: u32, score: f32) -> f64 {
        if self.metric != SimilarityMetric::Euclidean {
            return f64::from(score.clamp(-1.0, 1.0));
        }
        let coordinates =
            self.get_vector(self.indices[query]).iter().zip(self.get_vector(neighbor));
        let squared_distance: f64 = coordinates.map(|(a, b)| f64::from(a - b).powi(2)).sum();
        self.model.output.offset_and_scale().1 * squared_distance
    }
}

/// The search's form of the distance suffers cancellation for near neighbors, so each list is
/// sorted again by its exact distances.
fn sort_by_distance(lists: &mut RankedLists) {
    let lengths = lists.lengths.iter().map(|&length| length as usize);
    let index_lists = split_by_lengths(&mut lists.indices, lengths.clone());
    for (indices, distances) in index_lists.zip(split_by_lengths(&mut lists.scores, lengths)) {
        if !distances.is_sorted_by(|a, b| a < b) {
            let mut entries: Vec<_> =
                distances.iter().copied().zip(indices.iter().copied()).collect();
            entries.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
            for (rank, entry) in entries.into_iter().enumerate() {
                (distances[rank], indices[rank]) = entry;
            }
        }
    }
}
