//! The linear score of all items, and the pool of the best ones.
//!
//! The linear score has the shape that the exact search needs: the item signals form a bias, the
//! dense signals an inner product, and the transitions and repeats a sparse row. A pool depends on
//! the user alone, never on a filter, so a pair has one score.

use std::sync::{Arc, Mutex};

use super::horizon::Horizon;
use super::item_tables::ItemTables;
use super::query::{Query, Scratch};
use super::signals::{DENSE, LINEAR_COUNT, LinearWeights, RELATIVE, REPEAT, Signals};
use crate::error::Result;
use crate::events::Sequence;
use crate::kernel::{apply_softmax, dot, for_each_row_dots};
use crate::memory::prefetch_line;
use crate::rank::{IndexEntry, ItemFilter, MipsIndex, QueryBatch, SparseScores, keep_best_entries};
use crate::runtime::{Job, lock};

/// A pool has the best unseen items, and the best of the seen items that outscore the last of them.
const POOL_UNSEEN_COUNT: usize = 64;
const MAX_POOL_SEEN_COUNT: usize = 96;

pub struct Ranker {
    pub tables: Arc<ItemTables>,
    pub(super) weights: LinearWeights,
    pub(super) item_biases: Vec<f32>,
    /// The smallest of `item_biases`, which an unknown item gets.
    pub(super) min_bias: f32,
    pub(super) index: Arc<MipsIndex>,
    idle_scratches: Mutex<Vec<Scratch>>,
}

/// One query's linear scores.
pub struct Retrieval {
    pub(super) query_vector: Vec<f32>,
    /// The transition and repeat parts, by item.
    pub(super) sparse_scores: Arc<[(u32, f32)]>,
    seen_items: Vec<u32>,
    pub pool: Vec<u32>,
    /// The scores of the seen items that qualify for the pool but exceed its size.
    pub(super) surplus: Vec<(u32, f32)>,
}

impl Ranker {
    /// The index is tuned to the queries of `sample_sequences`.
    pub fn new<'a>(
        tables: Arc<ItemTables>,
        weights: &LinearWeights,
        horizon: Horizon,
        sample_sequences: impl Iterator<Item = Sequence<'a>>,
    ) -> Result<Self> {
        let scratch = &mut Scratch::new(&tables);
        let sample_queries = sample_sequences
            .map(|sequence| {
                Query::new(&tables, sequence, horizon, scratch).combine_views(&weights[DENSE])
            })
            .collect();
        let item_biases: Vec<f32> = (tables.signals.iter())
            .map(|signals| signals.iter().zip(weights).map(|(x, weight)| x * weight).sum())
            .collect();
        let (item_count, width) = (tables.item_count(), tables.vectors.padded_width());
        let index = MipsIndex::new(item_count, width, sample_queries, |item, vector| {
            vector.copy_from_slice(tables.vectors.row(item as usize));
            IndexEntry { scale: 1.0, bias: item_biases[item as usize] }
        })?;
        let min_bias = item_biases.iter().copied().reduce(f32::min).unwrap_or(0.0);
        Ok(Self {
            tables,
            weights: *weights,
            item_biases,
            min_bias,
            index: Arc::new(index),
            idle_scratches: Mutex::default(),
        })
    }

    /// Reuses a [`Scratch`], because creating one takes time in proportion to the catalog.
    pub(super) fn run_with_scratch<R>(&self, operation: impl FnOnce(&mut Scratch) -> R) -> R {
        let idle_scratch = lock(&self.idle_scratches).pop();
        let mut scratch = idle_scratch.unwrap_or_else(|| Scratch::new(&self.tables));
        let result = operation(&mut scratch);
        lock(&self.idle_scratches).push(scratch);
        result
    }

    /// Finds the pool of each query on the calling thread. No pool has an unseen `excluded` item.
    pub fn retrieve_pools<'a>(
        &self,
        queries: impl Iterator<Item = Query<'a>>,
        excluded: &[u32],
    ) -> Result<(Vec<Query<'a>>, Vec<Retrieval>)> {
        // One query at a time, while the vectors of its items are in the cache.
        let (mut retrievals, queries): (Vec<_>, Vec<_>) =
            queries.map(|query| (self.compute_user_parts(&query), query)).unzip();
        let batch = UnseenItemQueries { tables: &self.tables, retrievals: &retrievals };
        let filter = ItemFilter { exclude: excluded, ..ItemFilter::default() };
        let lists = self.index.search_top_n(&Job::default(), &batch, POOL_UNSEEN_COUNT, filter)?;
        let mut end = 0;
        for (retrieval, unseen) in retrievals.iter_mut().zip(lists.iter()) {
            end += unseen.len();
            let is_full = unseen.len() == POOL_UNSEEN_COUNT;
            let threshold = if is_full { lists.scores[end - 1] as f32 } else { f32::MIN };
            let mut seen = std::mem::take(&mut retrieval.surplus);
            seen.retain(|&(_, score)| score > threshold);
            keep_best_entries(&mut seen, retrieval.seen_items.len());
            retrieval.surplus = seen.split_off(seen.len().min(MAX_POOL_SEEN_COUNT));
            retrieval.pool = unseen.iter().copied().chain(seen.iter().map(|s| s.0)).collect();
        }
        Ok((queries, retrievals))
    }

    /// The item's bias plus its inner product with the query vector.
    #[inline]
    pub(super) fn score_dense_part(&self, retrieval: &Retrieval, item: u32) -> f32 {
        let item = item as usize;
        self.item_biases[item] + dot(&retrieval.query_vector, self.tables.vectors.row(item))
    }

    /// A retrieval with an empty pool, so that all seen items are surplus.
    fn compute_user_parts(&self, query: &Query) -> Retrieval {
        query.seen_items().for_each(|item| prefetch_line(&self.item_biases[item as usize]));
        let query_vector = query.combine_views(&self.weights[DENSE]);
        let sparse_scores = query.compute_sparse_scores(&self.weights);
        let seen_items: Vec<_> = query.seen_items().collect();
        let mut surplus = sparse_scores[..seen_items.len()].to_vec();
        let item_vectors = self.tables.vectors.view();
        let vectors = seen_items.iter().map(|&item| item_vectors.row(item as usize));
        for_each_row_dots([&query_vector], vectors, |index, [dot_product]| {
            let (item, score) = &mut surplus[index];
            *score += self.item_biases[*item as usize] + dot_product;
        });
        Retrieval { query_vector, sparse_scores, seen_items, pool: Vec::new(), surplus }
    }
}

/// Returns the linear scores of a pool's `rows`, and fills in their [`RELATIVE`] signals.
pub fn score_pool(weights: &LinearWeights, rows: &mut [Signals]) -> Vec<f32> {
    let mut scores = vec![0.0; rows.len()];
    let linear_signals = rows.iter().map(|row| &row[..LINEAR_COUNT]);
    for_each_row_dots([weights], linear_signals, |index, [score]| scores[index] = score);
    let normalizer = apply_softmax(&mut scores.clone());
    let mut partitions = [(); 2].map(|()| Vec::with_capacity(rows.len()));
    for (entry, row) in (0..).zip(scores.iter().copied()).zip(&*rows) {
        let is_seen = row[REPEAT.start] > 0.0;
        partitions[usize::from(is_seen)].push(entry);
    }
    for mut entries in partitions {
        keep_best_entries(&mut entries, rows.len());
        for (rank, (index, score)) in (1u32..).zip(entries) {
            rows[index as usize][RELATIVE]
                .copy_from_slice(&[score - normalizer, (rank as f32).ln()]);
        }
    }
    scores
}

struct UnseenItemQueries<'a> {
    tables: &'a ItemTables,
    retrievals: &'a [Retrieval],
}

impl QueryBatch for UnseenItemQueries<'_> {
    fn query_count(&self) -> usize {
        self.retrievals.len()
    }

    fn write_query_vector(&self, query: usize, vector: &mut [f32]) {
        vector.copy_from_slice(&self.retrievals[query].query_vector);
    }

    fn compute_dot_product(&self, query_vector: &[f32], item: u32) -> f32 {
        dot(query_vector, self.tables.vectors.row(item as usize))
    }

    fn get_excluded_items(&self, query: usize) -> &[u32] {
        &self.retrievals[query].seen_items
    }

    fn has_sparse_scores(&self) -> bool {
        true
    }

    fn collect_sparse_scores(&self, query: usize) -> SparseScores<'_> {
        let mut scores = SparseScores::default();
        scores.add_entries(1.0, self.retrievals[query].sparse_scores.clone());
        scores
    }

    fn to_output_score(&self, _: usize, _: u32, score: f32) -> f64 {
        score.into()
    }
}
