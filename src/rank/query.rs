//! The input of a top-N search.

use std::ops::Range;
use std::sync::Arc;

use super::index::MipsIndex;
use crate::kernel::{for_each_with_lookup, prefetch_row_start};
use crate::sparse::SparseRow;

/// The queries of one search, numbered from 0.
pub trait QueryBatch: Sync {
    fn query_count(&self) -> usize;

    /// Called once for the queries of each task, before any other method for them.
    fn prepare_queries(&self, _queries: Range<usize>) {}

    /// Called once for the queries of each task, after any other method for them.
    fn release_queries(&self, _queries: Range<usize>) {}

    /// Some items with their scores in `index`, best first, that no other item outscores. If enough
    /// of them pass the filters, the index is not scanned.
    fn get_leading_items(&self, _index: &MipsIndex, _query: usize) -> Option<Arc<[(u32, f32)]>> {
        None
    }

    /// Writes q with its padding.
    fn write_query_vector(&self, query: usize, vector: &mut [f32]);

    /// The exact q · y for the vector y with which `item` was indexed.
    fn compute_dot_product(&self, query_vector: &[f32], item: u32) -> f32;

    /// Items that this query may not return.
    fn get_excluded_items(&self, query: usize) -> &[u32];

    /// The ascending items of this query's history, for [`super::ItemFilter::only_seen`].
    fn get_seen_items(&self, _query: usize) -> &[u32] {
        &[]
    }

    /// The number of users who have `item`. It must not change during the life of an index.
    fn count_item_users(&self, _item: u32) -> usize {
        0
    }

    /// Whether any query has sparse scores, which take cache space for each query of a task.
    fn has_sparse_scores(&self) -> bool {
        false
    }

    /// What this query adds to the scores of individual items.
    fn collect_sparse_scores(&self, _query: usize) -> SparseScores<'_> {
        SparseScores::default()
    }

    /// Maps the score that ranked `item` to the one that the result holds.
    fn to_output_score(&self, query: usize, item: u32, score: f32) -> f64;
}

/// A weighted sum of sparse rows over the items. Every term appends its rows, and the search adds
/// them all in one pass.
#[derive(Default)]
pub struct SparseScores<'a> {
    rows: Vec<(f32, SparseRow<'a>)>,
    /// Rows that were computed for this query, as (item, value) in any order.
    owned_rows: Vec<(f32, OwnedRow)>,
    entry_count: usize,
}

type OwnedRow = Arc<[(u32, f32)]>;

impl<'a> SparseScores<'a> {
    /// Appends each row with its weight.
    #[inline]
    pub fn add_rows(&mut self, rows: impl Iterator<Item = (f32, SparseRow<'a>)>) {
        let start = self.rows.len();
        self.rows.extend(rows);
        self.entry_count += self.rows[start..].iter().map(|(_, row)| row.len()).sum::<usize>();
    }

    pub fn add_entries(&mut self, weight: f32, entries: OwnedRow) {
        self.entry_count += entries.len();
        self.owned_rows.push((weight, entries));
    }

    /// The number of calls that [`Self::for_each`] makes.
    pub fn entry_count(&self) -> usize {
        self.entry_count
    }

    /// Calls `visit(item, score)` for each summand, in a fixed order. Items may repeat.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(u32, f32)) {
        self.for_each_with_lookup(
            |item| item,
            #[inline(always)]
            |_, item, score| visit(item, score),
        );
    }

    /// [`Self::for_each`] with `visit(item, look_up(item), score)`.
    #[inline(always)]
    pub fn for_each_with_lookup(
        &self,
        look_up: impl Fn(u32) -> u32,
        mut visit: impl FnMut(u32, u32, f32),
    ) {
        const PREFETCH_DISTANCE: usize = 2;
        for (position, &(weight, row)) in self.rows.iter().enumerate() {
            if let Some(&(_, later_row)) = self.rows.get(position + PREFETCH_DISTANCE) {
                prefetch_row_start(later_row);
            }
            for_each_with_lookup(
                row.columns(),
                row.values(),
                &look_up,
                #[inline(always)]
                |item, value, result| visit(item, result, weight * value),
            );
        }
        for &(weight, ref entries) in &self.owned_rows {
            for_each_with_lookup(
                entries,
                entries,
                |(item, _)| look_up(item),
                #[inline(always)]
                |(item, value), _, result| visit(item, result, weight * value),
            );
        }
    }
}
