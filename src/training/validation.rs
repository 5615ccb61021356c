//! A random holdout of the training data, on which the search compares hyperparameters.

use std::ops::RangeInclusive;

use super::holdout::{Holdout, SampleStatistics, UserSample};
use super::source::HistorySource;
use crate::error::Result;
use crate::history::HistoryStore;
use crate::random::{Draw, retain_lowest_draws};
use crate::rank::{ItemFilter, RankedLists, sample_query_indices};
use crate::runtime::Job;
use crate::scoring::{ItemItemTerm, Scorer, TopNRequest};
use crate::solver::{Factors, RowKeys};
use crate::sparse::Sides;

/// The cutoff of the nDCG that the search maximizes.
pub(super) const LIST_LENGTH: usize = 20;
/// Larger data is searched on a sample of its users.
const MAX_SAMPLE_ENTRIES: usize = 1 << 21;
/// In a smaller sample, each item would have far fewer users than in the data.
const MIN_SAMPLE_FRACTION: f64 = 0.25;
/// Every trial ranks all items for each validation user, so a large catalog gets fewer users.
const VALIDATION_USER_COUNTS: RangeInclusive<usize> = 500..=4000;
const MAX_RANKED_PAIRS: usize = 1 << 30;
/// With fewer, the differences between trials are mostly noise.
const MIN_VALIDATION_USERS: usize = 50;
const RANDOM_STREAM: u64 = 0x511ce;

/// The model of one trial of the search.
#[derive(Clone, Copy)]
pub struct TrialModel<'a> {
    pub factors: &'a Sides<Factors>,
    pub item_item: Option<WeightedTerm<'a>>,
}

#[derive(Clone, Copy)]
pub struct WeightedTerm<'a> {
    pub term: &'a ItemItemTerm,
    /// The store with which `term` was created.
    pub histories: &'a HistoryStore,
    pub weight: f32,
}

pub(super) struct ValidationSplit<'a> {
    /// Has only the users and items of the sample, renumbered.
    pub train: Box<dyn HistorySource + 'a>,
    /// The keys of the rows of `train`.
    keys: Sides<Vec<u32>>,
    /// The users of `train` who have held-out items, ascending.
    validation_users: Vec<u32>,
    /// For each validation user, ascending.
    held_out_items: Vec<Vec<u32>>,
}

impl<'a> ValidationSplit<'a> {
    /// `None` if the data is too small.
    pub fn new(
        job: &Job,
        source: &'a dyn HistorySource,
        keys: RowKeys,
        seed: u64,
    ) -> Result<Option<Self>> {
        let sample = sample_users(&source.count_user_entries()?, keys, seed);
        let SampleStatistics { item_lengths, splittable_users } =
            source.describe_sample(job, &sample)?;
        let sampled_items = keys.item.iter().zip(&item_lengths).filter(|&(_, &length)| length > 0);
        let keys: Sides<Vec<_>> = Sides {
            user: sample.users.iter().map(|&user| keys.user[user as usize]).collect(),
            item: sampled_items.map(|(&key, _)| key).collect(),
        };
        let max_user_count = (MAX_RANKED_PAIRS / keys.item.len().max(1))
            .clamp(*VALIDATION_USER_COUNTS.start(), *VALIDATION_USER_COUNTS.end());
        let mut validation_users = splittable_users;
        retain_lowest_draws(&mut validation_users, max_user_count, |&i| sample.draws[i as usize]);
        validation_users.sort_unstable();
        if validation_users.len() < MIN_VALIDATION_USERS {
            return Ok(None);
        }
        let holdout = Holdout { sample, item_lengths, validation_users };
        let (train, held_out_pairs) = source.apply_holdout(job, &holdout)?;
        let pairs_by_user = held_out_pairs.chunk_by(|a, b| a.0 == b.0);
        let held_out_items =
            pairs_by_user.map(|pairs| pairs.iter().map(|&(_, item)| item).collect()).collect();
        Ok(Some(Self { train, keys, validation_users: holdout.validation_users, held_out_items }))
    }

    pub fn keys(&self) -> RowKeys<'_> {
        Sides::from_fn(|side| &self.keys[side][..])
    }

    /// How well `model`, which was fitted to `self.train`, ranks the held-out items.
    pub fn compute_per_user_ndcg(&self, job: &Job, model: TrialModel) -> Result<PerUserNdcg> {
        let lists = self.train.recommend_unseen_items(job, model, &self.validation_users)?;
        let cases = lists.iter().zip(&self.held_out_items);
        Ok(PerUserNdcg(cases.map(|(list, items)| compute_ndcg(list, items)).collect()))
    }
}

/// The users with the lowest draws among those with a history. `lengths` has each history's length.
fn sample_users(lengths: &[u32], keys: RowKeys, seed: u64) -> UserSample {
    let entry_count: f64 = lengths.iter().map(|&length| f64::from(length)).sum();
    let sample_fraction = (MAX_SAMPLE_ENTRIES as f64 / entry_count).max(MIN_SAMPLE_FRACTION);
    let root = Draw::new(seed, RANDOM_STREAM);
    let active_users = (0..).zip(keys.user).filter(|&(user, _)| lengths[user as usize] > 0);
    let mut sample: Vec<_> = active_users.map(|(user, &key)| (user, root.derive(key))).collect();
    let user_count = (sample_fraction * sample.len() as f64).ceil() as usize;
    retain_lowest_draws(&mut sample, user_count, |&(_, draw)| draw);
    sample.sort_unstable();
    let (users, draws) = sample.into_iter().unzip();
    UserSample { users, draws, item_keys: keys.item.to_vec() }
}

/// The nDCG at [`LIST_LENGTH`]. `relevant_items` must ascend and must not be empty.
fn compute_ndcg(list: &[u32], relevant_items: &[u32]) -> f64 {
    let compute_discount = |position: usize| (position as f64 + 2.0).log2().recip();
    let is_hit = |&position: &usize| relevant_items.binary_search(&list[position]).is_ok();
    let dcg = (0..list.len()).filter(is_hit).map(compute_discount).fold(0.0, |a, b| a + b);
    dcg / (0..relevant_items.len().min(LIST_LENGTH)).map(compute_discount).sum::<f64>()
}

/// The best [`LIST_LENGTH`] unseen items of each of `users`.
pub(super) fn recommend_unseen_items(
    job: &Job,
    scorer: &Scorer,
    users: &[u32],
) -> Result<RankedLists> {
    let sample_users = sample_query_indices(users.len()).map(|index| users[index as usize]);
    let index = scorer.build_index(sample_users, |_| 0.0)?;
    let request = TopNRequest { n: LIST_LENGTH, exclude_seen: true, filter: ItemFilter::default() };
    scorer.search_top_n(job, &index, users, request, |_, _, score| f64::from(score))
}

pub(super) struct PerUserNdcg(pub Vec<f64>);

impl PerUserNdcg {
    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len() as f64
    }

    /// There must be at least one term.
    pub fn from_weighted_sum<'a>(terms: impl Iterator<Item = (f64, &'a Self)>) -> Self {
        let mut sums = Vec::new();
        for (weight, ndcg) in terms {
            sums.resize(ndcg.0.len(), 0.0);
            sums.iter_mut().zip(&ndcg.0).for_each(|(sum, value)| *sum += weight * value);
        }
        Self(sums)
    }

    /// The mean paired difference to `other`, in its standard errors.
    pub fn compute_z_score(&self, other: &Self) -> f64 {
        /// Equal lists have no spread.
        const MIN_STANDARD_ERROR: f64 = 1e-6;
        let (gain, user_count) = (self.mean() - other.mean(), self.0.len() as f64);
        let squares = self.0.iter().zip(&other.0).map(|(a, b)| (a - b - gain).powi(2));
        gain / (squares.sum::<f64>().sqrt() / user_count).max(MIN_STANDARD_ERROR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ndcg_divides_by_ideal_dcg() {
        assert_eq!(compute_ndcg(&[4, 2, 0], &[0, 9]), 0.5 / (1.0 + 3f64.log2().recip()));
    }
}
