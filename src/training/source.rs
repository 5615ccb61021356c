//! The operations of an implicit fit that read every user's history. All other steps read a sample.

use super::holdout::{Holdout, SampleStatistics, UserSample};
use super::validation::{TrialModel, recommend_unseen_items};
use crate::error::Result;
use crate::events::{Event, LogPrefix, MAX_OUTLIERS, Timeline};
use crate::history::HistoryStore;
use crate::memory::release_free_pages;
use crate::model::PreferenceScale;
use crate::rank::RankedLists;
use crate::runtime::Job;
use crate::scoring::Scorer;
use crate::scoring::temporal::Popularity;
use crate::solver::implicit_als::{ConfidenceMatrix, RowWeights, Weighting};
use crate::solver::item_item::{ItemItemSettings, fit_item_item_weights};
use crate::solver::transitions::TransitionTable;
use crate::solver::{RatingStore, RowKeys};
use crate::sparse::{Csr, DuplicatePolicy, Ratings, Side, Sides, ValueSummary};

/// The histories of all users, in this process or sharded over a cluster.
pub trait HistorySource {
    /// A store of the full shape, in which each user's history is either complete or empty. It has
    /// those of the `user_count` users with the lowest keys, as far as this process may hold them.
    fn gather_sample(
        &self,
        job: &Job,
        user_keys: &[u32],
        user_count: usize,
    ) -> Result<HistoryStore>;

    /// The number of each user's distinct items.
    fn count_user_entries(&self) -> Result<Vec<u32>>;

    /// The number of distinct pairs.
    fn count_entries(&self) -> Result<usize> {
        Ok(self.count_user_entries()?.into_iter().map(|length| length as usize).sum())
    }

    fn describe_sample(&self, job: &Job, sample: &UserSample) -> Result<SampleStatistics>;

    fn apply_holdout(&self, job: &Job, holdout: &Holdout) -> Result<HoldoutResult<'_>>;

    /// The lists of `users`, who must ascend.
    fn recommend_unseen_items(
        &self,
        job: &Job,
        model: TrialModel,
        users: &[u32],
    ) -> Result<RankedLists>;

    fn summarize_decoded_values(&self, job: &Job) -> Result<ValueSummary>;

    fn count_dislikes(&self, scale: PreferenceScale) -> Result<usize>;

    /// See [`select_choices`].
    fn select_choices(
        &self,
        job: &Job,
        scale: PreferenceScale,
        keeps_dislikes: bool,
    ) -> Result<Box<dyn HistorySource + '_>>;

    /// Of the events up to `cutoff`, or else of all rows.
    fn compute_confidences(
        &self,
        job: &Job,
        cutoff: Option<Cutoff>,
        is_balanced: bool,
    ) -> Result<Confidences<'_>>;

    fn fit_item_item_weights(
        &self,
        job: &Job,
        keys: RowKeys,
        settings: ItemItemSettings,
        seed: u64,
    ) -> Result<Csr>;

    /// `None` if no positive event has a time.
    fn build_timeline(&self, job: &Job) -> Result<Option<Timeline>>;

    fn count_events(&self, job: &Job, cutoff: Cutoff) -> Result<Popularity>;

    fn fit_transitions(&self, job: &Job, cutoff: Cutoff) -> Result<TransitionTable>;
}

/// The results of [`Holdout::select_training_rows`] and [`Holdout::extract_held_out_pairs`].
pub type HoldoutResult<'a> = (Box<dyn HistorySource + 'a>, Vec<(u32, u32)>);

/// An earlier state of all histories.
#[derive(Clone, Copy)]
pub struct Cutoff<'a> {
    pub timeline: &'a Timeline,
    /// The events of the sample. Every other user has those up to `prefix.now`.
    pub prefix: &'a LogPrefix<'a>,
}

/// The input of iALS.
pub struct Confidences<'a> {
    /// Its values are the confidences.
    pub store: Box<dyn RatingStore + 'a>,
    pub weighting: Weighting,
    pub row_weights: Sides<Vec<RowWeights>>,
}

/// The training data of a choice model. With `keeps_dislikes`, dislikes are weak choices in it.
pub(super) fn select_choices(
    job: &Job,
    histories: &HistoryStore,
    scale: PreferenceScale,
    keeps_dislikes: bool,
) -> Result<HistoryStore> {
    let (user_rows, shape) = (&histories.fitted_ratings().user, histories.shape());
    let policy = histories.duplicate_policy();
    let choices = Csr::from_fn(job, shape.user, shape.item, |user| {
        let entries = user_rows.row(user).iter();
        let entries =
            entries.filter(|&(_, value)| keeps_dislikes || !scale.is_dislike(value, policy));
        entries.map(|(item, value)| (item, scale.to_positive_value(value, policy))).collect()
    })?;
    // `from_fn` has freed blocks as large as the matrix.
    release_free_pages();
    Ok(HistoryStore::new(Ratings::from_rows(job, Side::User, choices)?, DuplicatePolicy::Sum))
}

/// The times of the positive events.
pub(super) fn collect_event_times<'a>(sequences: impl Iterator<Item = &'a [Event]>) -> Vec<f64> {
    sequences.flatten().filter(|event| event.value > 0.0).map(|event| event.time).collect()
}

/// Sorts `times`, and returns their part of the inputs of [`Timeline::from_sketch`]: every `stride`th,
/// and the newest. Without the sort, a stride could select the same events of every user.
pub(super) fn sketch_times(times: &mut [f64], stride: usize) -> [Vec<f64>; 2] {
    times.sort_unstable_by(f64::total_cmp);
    let quantiles = times.iter().copied().skip(stride / 2).step_by(stride).collect();
    [quantiles, times[times.len().saturating_sub(MAX_OUTLIERS + 1)..].to_vec()]
}

/// Histories in this process, whose sample is all of them.
impl HistorySource for HistoryStore {
    fn gather_sample(&self, _: &Job, _: &[u32], _: usize) -> Result<HistoryStore> {
        Ok(self.clone())
    }

    fn count_user_entries(&self) -> Result<Vec<u32>> {
        Ok(self.fitted_ratings().user.row_lengths())
    }

    fn describe_sample(&self, job: &Job, sample: &UserSample) -> Result<SampleStatistics> {
        sample.compute_statistics(job, &self.fitted_ratings().user)
    }

    fn apply_holdout(&self, job: &Job, holdout: &Holdout) -> Result<HoldoutResult<'_>> {
        let user_rows = &self.fitted_ratings().user;
        let train = holdout.select_training_rows(job, user_rows)?;
        Ok((Box::new(train), holdout.extract_held_out_pairs(user_rows)))
    }

    fn recommend_unseen_items(
        &self,
        job: &Job,
        model: TrialModel,
        users: &[u32],
    ) -> Result<RankedLists> {
        let mut scorer = Scorer::new(self).with_term(model.factors, 1.0);
        if let Some(item_item) = model.item_item {
            scorer = scorer.with_term(item_item.term, item_item.weight);
        }
        recommend_unseen_items(job, &scorer, users)
    }

    fn summarize_decoded_values(&self, job: &Job) -> Result<ValueSummary> {
        let (matrix, policy) = (&self.fitted_ratings().user, self.duplicate_policy());
        matrix.summarize_mapped_values(job, |value| policy.decode_value(value))
    }

    fn count_dislikes(&self, scale: PreferenceScale) -> Result<usize> {
        let (values, policy) = (self.fitted_ratings().user.values(), self.duplicate_policy());
        Ok(values.iter().filter(|&&value| scale.is_dislike(value, policy)).count())
    }

    fn select_choices(
        &self,
        job: &Job,
        scale: PreferenceScale,
        keeps_dislikes: bool,
    ) -> Result<Box<dyn HistorySource + '_>> {
        Ok(Box::new(select_choices(job, self, scale, keeps_dislikes)?))
    }

    fn compute_confidences(
        &self,
        job: &Job,
        cutoff: Option<Cutoff>,
        is_balanced: bool,
    ) -> Result<Confidences<'_>> {
        let ratings = match cutoff {
            Some(Cutoff { prefix, .. }) => {
                let user_rows = prefix.sum_values(job, self.shape().item)?;
                Ratings::from_rows(job, Side::User, user_rows)?.into()
            }
            None => self.fitted_ratings().clone(),
        };
        let mut matrix = ConfidenceMatrix::new(job, &ratings, is_balanced)?;
        let (weighting, row_weights) = (matrix.weighting, std::mem::take(&mut matrix.row_weights));
        Ok(Confidences { store: Box::new(matrix), weighting, row_weights })
    }

    fn fit_item_item_weights(
        &self,
        job: &Job,
        keys: RowKeys,
        settings: ItemItemSettings,
        seed: u64,
    ) -> Result<Csr> {
        fit_item_item_weights(job, self.fitted_ratings(), keys, settings, seed)
    }

    fn build_timeline(&self, job: &Job) -> Result<Option<Timeline>> {
        /// The knots of a longer log come from an evenly spaced sample of about this many times.
        const MAX_SORTED_TIMES: usize = 1 << 21;
        let user_rows = &self.fitted_ratings().user;
        let stride = user_rows.entry_count().div_ceil(MAX_SORTED_TIMES).max(1);
        let parts = job.map(user_rows.partition_rows(), |users| {
            let sequences = users.map(|user| self.events().get_sequence(user as u32));
            let mut times = collect_event_times(sequences);
            (sketch_times(&mut times, stride), times.len())
        })?;
        let (mut sample, mut newest_times, mut event_count) = (Vec::new(), Vec::new(), 0);
        for ([part_sample, part_newest_times], count) in parts {
            sample.extend(part_sample);
            newest_times.extend(part_newest_times);
            event_count += count;
        }
        job.sort_values(&mut sample)?;
        Ok((event_count > 0).then(|| Timeline::from_sketch(sample, newest_times, event_count)))
    }

    fn count_events(&self, job: &Job, Cutoff { prefix, .. }: Cutoff) -> Result<Popularity> {
        Popularity::count_prefix(job, prefix, self.shape().item)
    }

    fn fit_transitions(&self, job: &Job, cutoff: Cutoff) -> Result<TransitionTable> {
        TransitionTable::fit(job, cutoff.prefix, self.shape().item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sketch_covers_all_times_when_each_user_has_one_stride_of_events() {
        let mut times: Vec<_> = (0..400).map(|index| f64::from(index % 4)).collect();
        let [quantiles, newest_times] = sketch_times(&mut times, 4);
        assert_eq!(quantiles, [[0.0; 25], [1.0; 25], [2.0; 25], [3.0; 25]].concat());
        assert_eq!(newest_times, [3.0; MAX_OUTLIERS + 1]);
    }
}
