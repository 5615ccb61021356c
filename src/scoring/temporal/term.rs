//! The scores of one horizon as a term of a `Scorer`.
//!
//! ```text
//! score(u, i) = linear(u, i) + [i in pool(u)] (correction(u, i) + shift(u)) − normalizer(u)
//! ```
//!
//! The shift is the smallest that keeps the whole pool ahead of the unseen items outside it. The
//! normalizer makes exp(score) sum to 1 over the pool, so that scores compare across users.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;

use super::horizon::{Horizon, PerHorizon};
use super::item_tables::{FactorDirections, ItemTables};
use super::model::TemporalModel;
use super::query::{Query, Scratch};
use super::ranker::{Ranker, Retrieval, score_pool};
use super::signals::Signals;
use crate::error::Result;
use crate::events::EventLog;
use crate::history::HistoryStore;
use crate::ids::UNKNOWN_INDEX;
use crate::kernel::apply_softmax;
use crate::rank::{MipsIndex, SparseScores, keep_best_entries, sample_query_indices};
use crate::runtime::lock;
use crate::scoring::{Attribution, FactorTerm, ScoreTerm};
use crate::sparse::Side;

/// Enough for the batches that all threads work on at once.
const MAX_CACHED_USERS: usize = 1024;

/// The rankers of one model snapshot, each built on first use.
#[derive(Default)]
pub struct RankerCache(Mutex<PerHorizon<Option<Arc<Ranker>>>>);

impl RankerCache {
    fn get_or_build(
        &self,
        horizon: Horizon,
        model: &TemporalModel,
        factors: &FactorTerm,
        histories: &HistoryStore,
    ) -> Result<Arc<Ranker>> {
        let rankers = lock(&self.0).clone();
        if let Some(ranker) = &rankers[horizon as usize] {
            return Ok(ranker.clone());
        }
        // Built outside the lock, so that no reader waits for a ranker that it does not need.
        let shape = histories.shape();
        let tables = match rankers.iter().flatten().next() {
            Some(other) => other.tables.clone(),
            None => {
                let get_factors = |item| factors.get_item_vector(item as u32);
                Arc::new(ItemTables::new(
                    FactorDirections::new(shape.item, factors.factor_count(), get_factors)?,
                    &model.embeddings,
                    &model.added_embeddings,
                    model.transitions.clone(),
                    &model.popularity,
                )?)
            }
        };
        let sample =
            sample_query_indices(shape.user).map(|user| histories.events().get_sequence(user));
        let sample = EventLog::new(sample, &model.timeline);
        let weights = &model.weights[horizon as usize].linear;
        let ranker = Arc::new(Ranker::new(tables, weights, horizon, sample.sequences())?);
        lock(&self.0)[horizon as usize] = Some(ranker.clone());
        Ok(ranker)
    }
}

/// Computes each user's scores on first use, and retains those of the most recent users.
pub struct HorizonTerm {
    pub(super) horizon: Horizon,
    pub(super) model: Arc<TemporalModel>,
    pub(super) ranker: Arc<Ranker>,
    histories: HistoryStore,
    factors: FactorTerm,
    /// The vector of an unknown item.
    zero_vector: Vec<f32>,
    cache: Mutex<UserCache>,
}

#[derive(Default)]
struct UserCache {
    scores: HashMap<u32, Arc<UserScores>>,
    insertion_order: VecDeque<u32>,
}

pub(super) struct UserScores {
    pub retrieval: Retrieval,
    /// The correction plus the shift, for each item of the pool.
    adjustments: Arc<[(u32, f32)]>,
    pub shift: f32,
    pub normalizer: f32,
    /// The pool and its surplus with their scores before normalization, best first.
    leading_items: Arc<[(u32, f32)]>,
    sparse_sums: OnceLock<HashMap<u32, f32>>,
}

impl HorizonTerm {
    pub fn new(
        horizon: Horizon,
        model: &Arc<TemporalModel>,
        factors: &FactorTerm,
        histories: &HistoryStore,
        rankers: &RankerCache,
    ) -> Result<Self> {
        let ranker = rankers.get_or_build(horizon, model, factors, histories)?;
        Ok(Self {
            horizon,
            model: model.clone(),
            zero_vector: vec![0.0; ranker.tables.vectors.padded_width()],
            ranker,
            histories: histories.clone(),
            factors: factors.clone(),
            cache: Mutex::default(),
        })
    }

    pub fn horizon(&self) -> Horizon {
        self.horizon
    }

    /// The index of the item vectors and biases.
    pub fn index(&self) -> &Arc<MipsIndex> {
        &self.ranker.index
    }

    pub(super) fn create_query(&self, user: u32, scratch: &mut Scratch) -> Query<'_> {
        let events = self.histories.select_liked_events(user);
        let log = EventLog::new([&*events].into_iter(), &self.model.timeline);
        let mut query = Query::new(&self.ranker.tables, log.get_sequence(0), self.horizon, scratch);
        let [factors, unknown_factors] =
            [user, UNKNOWN_INDEX].map(|user| self.factors.get_row(Side::User, user).vector);
        // Such a user has factors of their own only through side features.
        if events.is_empty() && factors != unknown_factors {
            query.set_user_factors(factors);
        }
        query
    }

    /// The complete signals of a pool, and its linear scores.
    pub(super) fn compute_pool_signals(
        &self,
        query: &Query,
        pool: &[u32],
        scratch: &mut Scratch,
    ) -> (Vec<Signals>, Vec<f32>) {
        let mut rows = query.compute_signals(pool, scratch);
        let linear_scores = score_pool(&self.ranker.weights, &mut rows);
        (rows, linear_scores)
    }

    fn rerank_pool(
        &self,
        query: &Query,
        retrieval: Retrieval,
        scratch: &mut Scratch,
    ) -> UserScores {
        let (rows, linear_scores) = self.compute_pool_signals(query, &retrieval.pool, scratch);
        let mut scores = linear_scores.clone();
        self.model.weights[self.horizon as usize].reranker.add_corrections(rows, &mut scores);
        let find_min = |scores: &[f32]| scores.iter().copied().reduce(f32::min).unwrap_or(0.0);
        let shift = find_min(&linear_scores) - find_min(&scores);
        scores.iter_mut().for_each(|score| *score += shift);

        let pool_scores = retrieval.pool.iter().copied().zip(scores.iter().copied());
        let adjustments = pool_scores.clone().zip(&linear_scores);
        let adjustments =
            adjustments.map(|((item, score), linear)| (item, score - linear)).collect();
        let mut leading_items: Vec<_> = pool_scores.chain(retrieval.surplus.clone()).collect();
        keep_best_entries(&mut leading_items, scores.len() + retrieval.surplus.len());
        UserScores {
            normalizer: if scores.is_empty() { 0.0 } else { apply_softmax(&mut scores) },
            retrieval,
            adjustments,
            shift,
            leading_items: leading_items.into(),
            sparse_sums: OnceLock::new(),
        }
    }

    fn compute_user_scores(&self, users: &[u32]) -> Vec<Arc<UserScores>> {
        let scores: Vec<_> = self.ranker.run_with_scratch(|scratch| {
            let queries = users.iter().map(|&user| self.create_query(user, scratch));
            let result = self.ranker.retrieve_pools(queries, &[]);
            let (queries, retrievals) =
                result.expect("a small search without a filter cannot fail");
            (queries.iter().zip(retrievals))
                .map(|(query, retrieval)| Arc::new(self.rerank_pool(query, retrieval, scratch)))
                .collect()
        });
        let mut cache = lock(&self.cache);
        for (&user, scores) in users.iter().zip(&scores) {
            if cache.scores.insert(user, scores.clone()).is_none() {
                cache.insertion_order.push_back(user);
            }
        }
        while cache.scores.len() > MAX_CACHED_USERS
            && let Some(oldest) = cache.insertion_order.pop_front()
        {
            cache.scores.remove(&oldest);
        }
        scores
    }

    pub(super) fn get_user_scores(&self, user: u32) -> Arc<UserScores> {
        let cached = lock(&self.cache).scores.get(&user).cloned();
        cached.unwrap_or_else(|| self.compute_user_scores(&[user]).remove(0))
    }
}

impl ScoreTerm for HorizonTerm {
    fn factor_count(&self) -> usize {
        self.zero_vector.len()
    }

    fn has_user_state(&self) -> bool {
        true
    }

    fn prepare_users(&self, users: &[u32]) {
        let cache = lock(&self.cache);
        let is_missing = |user: &u32| !cache.scores.contains_key(user);
        let missing: Vec<u32> = users.iter().copied().filter(is_missing).collect();
        drop(cache);
        if !missing.is_empty() {
            self.compute_user_scores(&missing);
        }
    }

    fn release_users(&self, users: &[u32]) {
        let mut cache = lock(&self.cache);
        let released: Vec<_> = users.iter().map(|user| cache.scores.remove(user)).collect();
        cache.insertion_order.retain(|user| !users.contains(user));
        // The scores are freed outside the lock.
        drop((cache, released));
    }

    fn get_leading_items(&self, index: &MipsIndex, user: u32) -> Option<Arc<[(u32, f32)]>> {
        // Any other index has a penalty in its biases.
        std::ptr::eq(index, &*self.ranker.index)
            .then(|| self.get_user_scores(user).leading_items.clone())
    }

    fn write_query_vector(&self, _: &HistoryStore, user: u32, query: &mut [f32]) {
        query.copy_from_slice(&self.get_user_scores(user).retrieval.query_vector);
    }

    fn get_item_vector(&self, item: u32) -> &[f32] {
        let (vectors, item) = (&self.ranker.tables.vectors, item as usize);
        if item < vectors.row_count() { vectors.row(item) } else { &self.zero_vector }
    }

    fn get_bias(&self, side: Side, index: u32) -> f32 {
        let item_biases = &self.ranker.item_biases;
        match side {
            Side::User => -self.get_user_scores(index).normalizer,
            Side::Item => item_biases.get(index as usize).copied().unwrap_or(self.ranker.min_bias),
        }
    }

    fn has_sparse_scores(&self) -> bool {
        true
    }

    fn add_sparse_scores<'a>(
        &'a self,
        _: &HistoryStore,
        user: u32,
        weight: f32,
        scores: &mut SparseScores<'a>,
    ) {
        let user_scores = self.get_user_scores(user);
        scores.add_entries(weight, user_scores.retrieval.sparse_scores.clone());
        scores.add_entries(weight, user_scores.adjustments.clone());
    }

    fn score_pair(&self, _: &HistoryStore, user: u32, item: u32) -> f32 {
        let scores = self.get_user_scores(user);
        if item as usize >= self.ranker.tables.item_count() {
            return self.ranker.min_bias - scores.normalizer;
        }
        let sparse_sums = scores.sparse_sums.get_or_init(|| {
            let mut sums: HashMap<_, _> = scores.retrieval.sparse_scores.iter().copied().collect();
            for &(item, adjustment) in scores.adjustments.iter() {
                *sums.entry(item).or_default() += adjustment;
            }
            sums
        });
        let sparse_score = sparse_sums.get(&item).copied().unwrap_or_default();
        self.ranker.score_dense_part(&scores.retrieval, item) + sparse_score - scores.normalizer
    }

    fn explain_pair(&self, histories: &HistoryStore, user: u32, item: u32) -> Result<Attribution> {
        if item as usize >= self.ranker.tables.item_count() {
            let score = self.score_pair(histories, user, item);
            return Ok(Attribution::from_baseline_terms(vec![("offset", score)], Vec::new()));
        }
        Ok(self.attribute_score(user, histories.get(Side::User, user).columns(), item))
    }
}
