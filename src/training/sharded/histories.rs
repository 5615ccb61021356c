//! The client's side of each operation: it sends the tasks and merges the shards' results.

use std::ops::AddAssign;

use super::cooccurrence::ShardedCooccurrence;
use super::task::{ShardSet, Task};
use super::trial::write_trial;
use crate::archive::{Archive, ArrayElement};
use crate::error::Result;
use crate::events::Timeline;
use crate::history::HistoryStore;
use crate::model::PreferenceScale;
use crate::rank::RankedLists;
use crate::runtime::Job;
use crate::scoring::temporal::Popularity;
use crate::solver::RowKeys;
use crate::solver::implicit_als::{RowWeights, Weighting};
use crate::solver::item_item::{ItemItemSettings, fit_regressions};
use crate::solver::transitions::TransitionTable;
use crate::sparse::{Csr, DuplicatePolicy, Side, Sides, Triples, ValueSummary};
use crate::training::holdout::{Holdout, SampleStatistics, UserSample};
use crate::training::source::{Confidences, Cutoff, HistorySource, HoldoutResult};
use crate::training::validation::TrialModel;

/// The client gathers at most this many rows in a sample.
const MAX_SAMPLE_ROWS: usize = 1 << 23;
/// The share of all rows that one of two workers has in its user shard or its item shard. With half,
/// small data yields too few cases for the horizons' weights, and can lose over 2% of the nDCG.
const MAX_SAMPLE_SHARE: f64 = 0.75;
/// The timeline is built from about this many quantiles of the event times.
const TIME_SKETCH_SIZE: usize = 1 << 18;
/// A partial table retains this many times the targets of the final one, since a target may be
/// weak in one shard and strong overall.
const TRANSITION_SURPLUS: usize = 2;

pub struct ShardedHistories<S> {
    pub shards: S,
    pub shape: Sides<usize>,
}

/// The length of every row, and each user's geometric mean value.
struct RowStatistics {
    lengths: Sides<Vec<u32>>,
    geometric_means: Vec<f32>,
}

impl<S: ShardSet> ShardedHistories<S> {
    fn sum_counts(&self, task: Task) -> Result<usize> {
        let mut total = 0;
        let add_count = |result: &Archive| result.get_field("count").map(|n: usize| total += n);
        self.shards.for_each_result(task, &[], add_count).map(|()| total)
    }

    /// Takes up to `user_count` users in the order of their keys, and skips those whose rows would
    /// exceed the limits. The result ascends, and does not depend on the number of shards.
    fn select_sample_users(&self, user_keys: &[u32], user_count: usize) -> Result<Vec<u32>> {
        let mut row_counts = Vec::new();
        self.shards.for_each_result(Task::CountUserRows, &[], |result| {
            result.get_vector::<u32>("counts").map(|counts| row_counts.extend(counts))
        })?;
        let total_row_count: f64 = row_counts.iter().map(|&count| f64::from(count)).sum();
        let mut available_rows = MAX_SAMPLE_ROWS.min((MAX_SAMPLE_SHARE * total_row_count) as usize);
        let mut users: Vec<_> = (0..row_counts.len() as u32).collect();
        users.sort_by_key(|&user| user_keys[user as usize]);
        users.retain(|&user| {
            let row_count = row_counts[user as usize] as usize;
            let is_sampled = (1..=available_rows).contains(&row_count);
            available_rows -= if is_sampled { row_count } else { 0 };
            is_sampled
        });
        users.truncate(user_count);
        users.sort_unstable();
        Ok(users)
    }

    fn describe_rows(&self, cutoff: Option<&S::Input>) -> Result<RowStatistics> {
        let mut lengths = Sides { user: Vec::new(), item: vec![0; self.shape.item] };
        let mut geometric_means = Vec::new();
        self.shards.for_each_result(Task::DescribeRows, cutoff.as_slice(), |result| {
            lengths.user.extend(result.get_vector::<u32>("user_lengths")?);
            geometric_means.extend(result.get_vector::<f32>("geometric_means")?);
            add_vector(&mut lengths.item, result, "item_lengths")
        })?;
        Ok(RowStatistics { lengths, geometric_means })
    }

    /// Sends the position of the cutoff, and the sample's users whose last events are held out.
    fn broadcast_cutoff(&self, Cutoff { timeline, prefix }: Cutoff) -> Result<S::Input> {
        let full_lengths = prefix.log.truncate_at(prefix.now).lengths;
        let is_shortened = |&(user, length): &(u32, u32)| length < full_lengths[user as usize];
        let (users, lengths) =
            (0..).zip(prefix.lengths.iter().copied()).filter(is_shortened).unzip();
        let mut archive = Archive::default();
        archive.insert_child("timeline", timeline.to_archive()?);
        archive.insert_field("now", prefix.now)?;
        archive.insert_vector::<u32>("shortened_users", users);
        archive.insert_vector::<u32>("lengths", lengths);
        self.shards.broadcast(archive)
    }
}

impl<S: ShardSet> HistorySource for ShardedHistories<S> {
    fn gather_sample(
        &self,
        job: &Job,
        user_keys: &[u32],
        user_count: usize,
    ) -> Result<HistoryStore> {
        let sample_users = self.select_sample_users(user_keys, user_count)?;
        let input = broadcast_vector(&self.shards, "users", sample_users)?;
        let (mut users, mut items, mut values, mut times) = (vec![], vec![], vec![], vec![]);
        self.shards.for_each_result(Task::ExtractRows, &[&input], |result| {
            users.extend(result.get_vector::<u32>("users")?);
            items.extend(result.get_vector::<u32>("items")?);
            values.extend(result.get_vector::<f32>("values")?);
            times.extend(result.get_vector::<f64>("times")?);
            Ok(())
        })?;
        let rows = Triples::new(&users, &items, &values)?;
        let times = (!times.is_empty()).then_some(&times[..]);
        HistoryStore::from_rows(job, rows, times, self.shape, DuplicatePolicy::Sum)
    }

    fn count_user_entries(&self) -> Result<Vec<u32>> {
        Ok(self.describe_rows(None)?.lengths.user)
    }

    fn describe_sample(&self, _: &Job, sample: &UserSample) -> Result<SampleStatistics> {
        let input = self.shards.broadcast(sample.to_archive())?;
        let (mut item_lengths, mut splittable_users) = (vec![0; self.shape.item], Vec::new());
        self.shards.for_each_result(Task::DescribeSample, &[&input], |result| {
            splittable_users.extend(result.get_vector::<u32>("splittable_users")?);
            add_vector(&mut item_lengths, result, "item_lengths")
        })?;
        Ok(SampleStatistics { item_lengths, splittable_users })
    }

    fn apply_holdout(&self, _: &Job, holdout: &Holdout) -> Result<HoldoutResult<'_>> {
        let (input, mut pairs) = (self.shards.broadcast(holdout.to_archive())?, Vec::new());
        let shards = self.shards.derive_histories(Task::SelectTrainingRows, &[&input])?;
        self.shards.for_each_result(Task::ExtractHeldOutPairs, &[&input], |result| {
            let users = result.get_vector::<u32>("users")?;
            pairs.extend(users.into_iter().zip(result.get_vector::<u32>("items")?));
            Ok(())
        })?;
        let shape = Sides { user: holdout.sample.users.len(), item: holdout.count_items() };
        Ok((Box::new(ShardedHistories { shards, shape }), pairs))
    }

    fn recommend_unseen_items(
        &self,
        _: &Job,
        model: TrialModel,
        users: &[u32],
    ) -> Result<RankedLists> {
        let input = self.shards.broadcast(write_trial(model, users)?)?;
        let (mut lengths, mut indices, mut scores) = (Vec::new(), Vec::new(), Vec::new());
        self.shards.for_each_result(Task::RecommendUnseenItems, &[&input], |result| {
            lengths.extend(result.get_vector::<u32>("lengths")?);
            indices.extend(result.get_vector::<u32>("indices")?);
            scores.extend(result.get_vector::<f64>("scores")?);
            Ok(())
        })?;
        Ok(RankedLists { lengths, indices, scores })
    }

    fn summarize_decoded_values(&self, _: &Job) -> Result<ValueSummary> {
        let mut summaries = Vec::new();
        self.shards.for_each_result(Task::SummarizeValues, &[], |result| {
            summaries.extend(result.get_field::<Option<ValueSummary>>("summary")?);
            Ok(())
        })?;
        Ok(ValueSummary::merge(&summaries))
    }

    fn count_dislikes(&self, scale: PreferenceScale) -> Result<usize> {
        self.sum_counts(Task::CountDislikes(scale))
    }

    fn select_choices(
        &self,
        _: &Job,
        scale: PreferenceScale,
        keeps_dislikes: bool,
    ) -> Result<Box<dyn HistorySource + '_>> {
        let shards =
            self.shards.derive_histories(Task::SelectChoices { scale, keeps_dislikes }, &[])?;
        Ok(Box::new(ShardedHistories { shards, ..*self }))
    }

    fn compute_confidences(
        &self,
        _: &Job,
        cutoff: Option<Cutoff>,
        is_balanced: bool,
    ) -> Result<Confidences<'_>> {
        let cutoff = cutoff.map(|cutoff| self.broadcast_cutoff(cutoff)).transpose()?;
        let RowStatistics { lengths, geometric_means } = self.describe_rows(cutoff.as_ref())?;
        let weighting = Weighting::new(&lengths, is_balanced);
        let row_weights = Sides::from_fn(|side| -> Vec<_> {
            let weigh_row = |(row, &length): (usize, &u32)| RowWeights {
                weight: weighting.compute_weight(side, length as usize),
                geometric_mean: if side == Side::User { geometric_means[row] } else { 1.0 },
            };
            lengths[side].iter().enumerate().map(weigh_row).collect()
        });
        let item_weights = row_weights.item.iter().map(|weights| weights.weight).collect();
        let item_weights = broadcast_vector(&self.shards, "weights", item_weights)?;
        let inputs: Vec<_> = [&item_weights].into_iter().chain(&cutoff).collect();
        let store = self.shards.derive_matrix(
            Task::ComputeConfidences(weighting),
            &inputs,
            self.shape.item,
        )?;
        Ok(Confidences { store, weighting, row_weights })
    }

    fn fit_item_item_weights(
        &self,
        job: &Job,
        keys: RowKeys,
        settings: ItemItemSettings,
        seed: u64,
    ) -> Result<Csr> {
        let user_lengths = self.count_user_entries()?;
        let cooccurrence = ShardedCooccurrence::new(&self.shards, user_lengths, keys, seed)?;
        fit_regressions(job, cooccurrence, keys.item, settings)
    }

    fn build_timeline(&self, _: &Job) -> Result<Option<Timeline>> {
        let event_count = self.sum_counts(Task::CountTimes)?;
        if event_count == 0 {
            return Ok(None);
        }
        let task = Task::SketchTimes { stride: event_count.div_ceil(TIME_SKETCH_SIZE) };
        let (mut quantiles, mut newest_times) = (Vec::new(), Vec::new());
        self.shards.for_each_result(task, &[], |result| {
            quantiles.extend(result.get_vector::<f64>("quantiles")?);
            newest_times.extend(result.get_vector::<f64>("newest")?);
            Ok(())
        })?;
        Ok(Some(Timeline::from_sketch(quantiles, newest_times, event_count)))
    }

    fn count_events(&self, _: &Job, cutoff: Cutoff) -> Result<Popularity> {
        let (input, now) = (self.broadcast_cutoff(cutoff)?, cutoff.prefix.now);
        let mut total = Popularity::count_events(std::iter::empty(), self.shape.item, now);
        self.shards.for_each_result(Task::CountPopularity, &[&input], |result| {
            Popularity::read_counts(result, now).map(|part| total.add_users(&part))
        })?;
        Ok(total)
    }

    fn fit_transitions(&self, job: &Job, cutoff: Cutoff) -> Result<TransitionTable> {
        let (cutoff, item_count) = (self.broadcast_cutoff(cutoff)?, self.shape.item);
        let mut event_counts = vec![0u64; item_count];
        self.shards.for_each_result(Task::CountItemEvents, &[&cutoff], |result| {
            add_vector(&mut event_counts, result, "counts")
        })?;
        let event_counts = broadcast_vector(&self.shards, "counts", event_counts)?;
        let final_count = TransitionTable::choose_target_count(item_count);
        let (target_count, mut total) = (TRANSITION_SURPLUS * final_count, Default::default());
        let task = Task::FitTransitions { target_count };
        self.shards.for_each_result(task, &[&cutoff, &event_counts], |result| {
            let part = TransitionTable::from_archive(result, item_count)?;
            part.add_table(job, &total, target_count).map(|sum| total = sum)
        })?;
        total.add_table(job, &Default::default(), final_count)
    }
}

pub(super) fn broadcast_vector<S: ShardSet, T: ArrayElement>(
    shards: &S,
    name: &str,
    values: Vec<T>,
) -> Result<S::Input> {
    let mut archive = Archive::default();
    archive.insert_vector(name, values);
    shards.broadcast(archive)
}

/// `sums` += the array `name` of `result`.
pub(super) fn add_vector<T: ArrayElement + AddAssign>(
    sums: &mut [T],
    result: &Archive,
    name: &str,
) -> Result<()> {
    let values = result.get_sized_vector::<T>(name, sums.len())?;
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
    Ok(())
}
