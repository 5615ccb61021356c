//! The best items for users.

use std::sync::Arc;

use super::index_cache::IndexKey;
use super::snapshot::Model;
use crate::error::{Result, ensure};
use crate::ids::UNKNOWN_INDEX;
use crate::rank::{
    Diversity, ItemFilter, ItemVectors, MipsIndex, RankedLists, sample_query_indices,
};
use crate::runtime::{Job, sample_evenly};
use crate::scoring::{Scorer, TopNRequest};
use crate::sparse::Side;

/// The number of users whose score ranges scale the popularity penalty. It affects the lists.
const CALIBRATION_USER_COUNT: usize = 32;

#[derive(Clone, Copy)]
pub struct RecommendOptions<'a> {
    pub n: usize,
    pub exclude_seen: bool,
    pub filter: ItemFilter<'a>,
    /// The popularity penalty of the most popular item, as a fraction of a typical user's score
    /// range.
    pub novelty: f32,
    /// The weight of [`Diversity`] on the item factors; 0 disables it.
    pub diversity: f32,
}

impl Model {
    pub fn recommend(
        &self,
        job: &Job,
        users: &[u32],
        options: RecommendOptions,
    ) -> Result<RankedLists> {
        let RecommendOptions { n, exclude_seen, filter, novelty, diversity } = options;
        let diversity = (diversity > 0.0).then_some(Diversity { weight: diversity, vectors: self });
        let filter = ItemFilter { diversity, ..filter };
        let (scorer, output_scorer) = (self.ranking_scorer(), self.scorer());
        let index = self.get_recommend_index(&scorer, novelty)?;
        let request = TopNRequest { n, exclude_seen, filter };
        scorer.search_top_n(job, &index, users, request, |user, item, search_score| {
            // The search's score includes any popularity penalty and any choice score.
            self.output.transform_score(if novelty == 0.0 && !self.has_relevance() {
                search_score + scorer.get_bias(Side::User, user)
            } else {
                output_scorer.score_pair(user, item)
            })
        })
    }

    fn get_recommend_index(&self, scorer: &Scorer, novelty: f32) -> Result<Arc<MipsIndex>> {
        if let Some(term) = self.horizon_term.as_ref().filter(|_| novelty == 0.0) {
            return Ok(term.index().clone());
        }
        let key = IndexKey::Recommend { novelty, horizon: self.horizon() };
        self.index_cache.get_or_build(key, || self.build_index(scorer, novelty))
    }

    fn build_index(&self, scorer: &Scorer, novelty: f32) -> Result<MipsIndex> {
        let items = 0..self.histories.shape().item as u32;
        let get_popularity = |item| (self.histories.get_length(Side::Item, item) as f32).ln_1p();
        let penalty_scale = if novelty == 0.0 {
            0.0
        } else {
            let max_popularity = items.map(get_popularity).fold(1.0, f32::max);
            let estimate_range =
                || compute_mean(&self.compute_score_ranges(&self.list_calibration_users()));
            novelty * self.typical_score_range.unwrap_or_else(estimate_range) / max_popularity
        };
        let sample_users = sample_query_indices(self.count_stored_users());
        scorer.build_index(sample_users, |item| penalty_scale * get_popularity(item))
    }

    /// The users whose score ranges scale the popularity penalty.
    pub fn list_calibration_users(&self) -> Vec<u32> {
        match self.count_stored_users() as u32 {
            0 => vec![UNKNOWN_INDEX],
            user_count => sample_evenly(0..user_count, CALIBRATION_USER_COUNT).collect(),
        }
    }

    /// Excludes the fold-in users, on whom no cached index may depend.
    fn count_stored_users(&self) -> usize {
        self.histories.shape().user - self.fold_in_user_count
    }

    pub fn compute_score_ranges(&self, users: &[u32]) -> Vec<f32> {
        let scorer = self.ranking_scorer();
        users.iter().map(|&user| compute_score_range(&scorer, user)).collect()
    }

    /// For a part of a model: its popularity penalty follows the `ranges` of the calibration users
    /// of the whole.
    pub fn with_score_ranges(&self, ranges: &[f32]) -> Result<Self> {
        let range = compute_mean(ranges);
        ensure!(range.is_finite(), "the score ranges must be finite, but their mean is {range}");
        Ok(Self { typical_score_range: Some(range), index_cache: Arc::default(), ..self.clone() })
    }
}

impl ItemVectors for Model {
    fn get_vector(&self, item: u32) -> &[f32] {
        self.factors.get_row(Side::Item, item).vector
    }
}

fn compute_mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len().max(1) as f32
}

/// The user's highest score minus their mean score.
fn compute_score_range(scorer: &Scorer, user: u32) -> f32 {
    let item_count = scorer.histories().shape().item;
    let scores = (0..item_count as u32).map(|item| f64::from(scorer.score_pair(user, item)));
    let (sum, max) =
        scores.fold((0.0, f64::MIN), |(sum, max), score| (sum + score, max.max(score)));
    (max - sum / item_count as f64) as f32
}
