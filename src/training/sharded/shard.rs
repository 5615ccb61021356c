//! The histories of consecutive users, and the tasks that a worker runs on them.

use std::ops::Range;
use std::sync::OnceLock;

use super::cooccurrence::{read_cooccurrence, read_regression};
use super::task::{Task, TaskOutput};
use super::trial::run_trial;
use crate::archive::Archive;
use crate::error::{Error, Result, ensure};
use crate::events::{EventLog, LogPrefix, Timeline};
use crate::history::HistoryStore;
use crate::runtime::Job;
use crate::scoring::temporal::Popularity;
use crate::solver::implicit_als::{
    RowWeights, Weighting, compute_confidence, compute_geometric_mean,
};
use crate::solver::item_item::{CooccurrenceFactors, select_candidates};
use crate::solver::transitions::TransitionTable;
use crate::sparse::{Csr, CsrBuilder, Shard, Side};
use crate::training::holdout::{Holdout, UserSample};
use crate::training::source::{HistorySource, collect_event_times, select_choices, sketch_times};

pub struct HistoryShard {
    /// Has the shape of all the data, and empty histories outside `users`.
    histories: HistoryStore,
    users: Range<usize>,
    /// Cached between the tasks of the item-item fits, which all have the same weighting.
    cooccurrence: OnceLock<CooccurrenceFactors>,
}

impl HistoryShard {
    pub fn new(histories: HistoryStore, users: Range<usize>) -> Result<Self> {
        let user_count = histories.shape().user;
        ensure!(
            users.start <= users.end && users.end <= user_count,
            "the user range {users:?} is not within the {user_count} users"
        );
        Ok(Self { histories, users, cooccurrence: OnceLock::new() })
    }

    pub fn histories(&self) -> &HistoryStore {
        &self.histories
    }

    pub fn users(&self) -> Range<usize> {
        self.users.clone()
    }

    /// The values of the shard's own users, for a solver.
    pub fn to_rating_shard(&self) -> Result<Shard> {
        let user_rows = &self.histories.fitted_ratings().user;
        self.select_own_rows(user_rows, user_rows.values())
    }

    pub fn run_task(&self, job: &Job, task: Task, inputs: &[Archive]) -> Result<TaskOutput> {
        let (histories, shape) = (&self.histories, self.histories.shape());
        let user_rows = &histories.fitted_ratings().user;
        let get_input = |index: usize| {
            inputs.get(index).ok_or_else(|| Error::Invalid(format!("input {index} is missing")))
        };
        let mut output = Archive::default();
        match task {
            Task::ExtractRows => output = self.extract_rows(&get_input(0)?.get_vector("users")?),
            Task::CountUserRows => {
                let count_rows = |user| {
                    let event_count = histories.events().get_sequence(user as u32).len();
                    event_count.max(user_rows.row(user).len()) as u32
                };
                output.insert_vector("counts", self.users().map(count_rows).collect());
            }
            Task::DescribeSample => {
                let sample = UserSample::from_archive(get_input(0)?)?;
                let statistics = sample.compute_statistics(job, user_rows)?;
                output.insert_vector("item_lengths", statistics.item_lengths);
                output.insert_vector("splittable_users", statistics.splittable_users);
            }
            Task::SelectTrainingRows => {
                let holdout = Holdout::from_archive(get_input(0)?)?;
                let [start, end] = [self.users.start, self.users.end]
                    .map(|bound| holdout.sample.users.partition_point(|&user| user < bound as u32));
                let train = holdout.select_training_rows(job, user_rows)?;
                return Ok(TaskOutput::Histories(Self::new(train, start..end)?.into()));
            }
            Task::ExtractHeldOutPairs => {
                let pairs = Holdout::from_archive(get_input(0)?)?.extract_held_out_pairs(user_rows);
                let (users, items) = pairs.into_iter().unzip();
                output.insert_vector::<u32>("users", users);
                output.insert_vector::<u32>("items", items);
            }
            Task::RecommendUnseenItems => {
                let lists = run_trial(job, get_input(0)?, histories, self.users())?;
                output.insert_vector("lengths", lists.lengths);
                output.insert_vector("indices", lists.indices);
                output.insert_vector("scores", lists.scores);
            }
            Task::SummarizeValues => {
                // The range of an empty shard is infinite, which JSON cannot hold.
                let summary = histories.summarize_decoded_values(job)?;
                output.insert_field("summary", (summary.count > 0).then_some(summary))?;
            }
            Task::CountDislikes(scale) => {
                output.insert_field("count", histories.count_dislikes(scale)?)?;
            }
            Task::SelectChoices { scale, keeps_dislikes } => {
                let choices = select_choices(job, histories, scale, keeps_dislikes)?;
                return Ok(TaskOutput::Histories(Self::new(choices, self.users())?.into()));
            }
            Task::DescribeRows => {
                output =
                    self.with_rows(job, inputs.first(), |rows| Ok(self.describe_rows(rows)))?;
            }
            Task::ComputeConfidences(weighting) => {
                let item_weights = get_input(0)?.get_sized_vector("weights", shape.item)?;
                let convert =
                    |rows: &Csr| self.compute_confidences(job, rows, weighting, &item_weights);
                return self.with_rows(job, inputs.get(1), convert).map(TaskOutput::Matrix);
            }
            Task::DescribeCooccurrence => {
                let cooccurrence = self.get_cooccurrence(job, get_input(0)?)?;
                output.insert_vector("user_counts", cooccurrence.user_counts.clone());
                output.insert_vector("diagonal", cooccurrence.compute_diagonal());
            }
            Task::SelectCandidates { candidate_count } => {
                let cooccurrence = self.get_cooccurrence(job, get_input(0)?)?;
                let counts = get_input(1)?.get_sized_vector("user_counts", shape.item)?;
                output.insert_csr(select_candidates(job, cooccurrence, &counts, candidate_count)?);
            }
            Task::ComputeResiduals { sources } => {
                let cooccurrence = self.get_cooccurrence(job, get_input(0)?)?;
                let regression = read_regression(get_input(1)?, &inputs[2..], shape.item)?;
                let residuals =
                    regression.map_residuals(job, cooccurrence, &sources, |step| step.residual)?;
                output.insert_vector("residuals", residuals);
            }
            Task::CountTimes => {
                output
                    .insert_field("count", collect_event_times(histories.iter_sequences()).len())?;
            }
            Task::SketchTimes { stride } => output = self.sketch_times(stride.max(1)),
            Task::CountPopularity => self.with_prefix(job, get_input(0)?, |prefix| {
                Popularity::count_prefix(job, prefix, shape.item)?.write_counts(&mut output);
                Ok(())
            })?,
            Task::CountItemEvents => self.with_prefix(job, get_input(0)?, |prefix| {
                output.insert_vector("counts", prefix.count_item_events(job, shape.item)?);
                Ok(())
            })?,
            Task::FitTransitions { target_count } => {
                let counts = get_input(1)?.get_sized_vector("counts", shape.item)?;
                let fit_part = |prefix: &LogPrefix| {
                    TransitionTable::fit_part(job, prefix, &counts, target_count)
                };
                output = self.with_prefix(job, get_input(0)?, fit_part)?.to_archive();
            }
        }
        Ok(TaskOutput::Arrays(output))
    }

    /// The events of `users`, or their merged values if the shard has no events.
    fn extract_rows(&self, users: &[u32]) -> Archive<'static> {
        let (mut rows, mut times): ((Vec<_>, Vec<_>, Vec<_>), Vec<_>) = Default::default();
        for &user in users {
            let events = self.histories.events().get_sequence(user);
            rows.extend(events.iter().map(|event| (user, event.item, event.value)));
            times.extend(events.iter().map(|event| event.time));
            if events.is_empty() {
                let history = self.histories.get(Side::User, user);
                rows.extend(history.iter().map(|(item, value)| (user, item, value)));
            }
        }
        let mut archive = Archive::default();
        archive.insert_vector("users", rows.0);
        archive.insert_vector("items", rows.1);
        archive.insert_vector("values", rows.2);
        archive.insert_vector("times", times);
        archive
    }

    fn describe_rows(&self, user_rows: &Csr) -> Archive<'static> {
        let (rows, mut archive) =
            (self.users().map(|user| user_rows.row(user)), Archive::default());
        let mut item_lengths = vec![0u32; user_rows.column_count()];
        rows.clone().flat_map(|row| row.columns()).for_each(|&i| item_lengths[i as usize] += 1);
        archive.insert_vector("item_lengths", item_lengths);
        archive.insert_vector("user_lengths", rows.clone().map(|row| row.len() as u32).collect());
        archive.insert_vector("geometric_means", rows.map(compute_geometric_mean).collect());
        archive
    }

    fn compute_confidences(
        &self,
        job: &Job,
        user_rows: &Csr,
        weighting: Weighting,
        item_weights: &[f32],
    ) -> Result<Shard> {
        let weigh_user = |user| weighting.compute_row_weights(Side::User, user_rows.row(user));
        let user_weights: Vec<_> = self.users().map(weigh_user).collect();
        let confidences = user_rows.map_values(job, |user, item, value| {
            let item_weights = RowWeights { weight: item_weights[item], geometric_mean: 1.0 };
            compute_confidence(user_weights[user - self.users.start], item_weights, value)
        })?;
        self.select_own_rows(user_rows, &confidences)
    }

    fn select_own_rows(&self, user_rows: &Csr, values: &[f32]) -> Result<Shard> {
        let mut builder = CsrBuilder::new(user_rows.column_count(), user_rows.entry_count())?;
        for user in self.users() {
            builder.push(user_rows.row_with_values(values, user), |item| item);
        }
        Shard::new(builder.finish()?)
    }

    fn sketch_times(&self, stride: usize) -> Archive<'static> {
        let (mut times, mut archive) =
            (collect_event_times(self.histories.iter_sequences()), Archive::default());
        let [quantiles, newest_times] = sketch_times(&mut times, stride);
        archive.insert_vector("quantiles", quantiles);
        archive.insert_vector("newest", newest_times);
        archive
    }

    fn get_cooccurrence(&self, job: &Job, weighting: &Archive) -> Result<&CooccurrenceFactors> {
        if let Some(cooccurrence) = self.cooccurrence.get() {
            return Ok(cooccurrence);
        }
        let cooccurrence = read_cooccurrence(job, self.histories.fitted_ratings(), weighting)?;
        Ok(self.cooccurrence.get_or_init(|| cooccurrence))
    }

    /// Calls `consume` with the summed values of the events up to `cutoff`, or else of all rows.
    fn with_rows<R>(
        &self,
        job: &Job,
        cutoff: Option<&Archive>,
        consume: impl FnOnce(&Csr) -> Result<R>,
    ) -> Result<R> {
        let Some(cutoff) = cutoff else { return consume(&self.histories.fitted_ratings().user) };
        let item_count = self.histories.shape().item;
        consume(&self.with_prefix(job, cutoff, |prefix| prefix.sum_values(job, item_count))?)
    }

    /// `cutoff` is from `ShardedHistories::broadcast_cutoff`.
    fn with_prefix<R>(
        &self,
        job: &Job,
        cutoff: &Archive,
        consume: impl FnOnce(&LogPrefix) -> Result<R>,
    ) -> Result<R> {
        let timeline = Timeline::from_archive(&cutoff.get_child("timeline"))?;
        let log = EventLog::build(job, self.histories.iter_sequences(), &timeline)?;
        let mut prefix = log.truncate_at(cutoff.get_field("now")?);
        let users = cutoff.get_vector::<u32>("shortened_users")?;
        for (user, max_length) in users.into_iter().zip(cutoff.get_vector::<u32>("lengths")?) {
            if let Some(length) = prefix.lengths.get_mut(user as usize) {
                *length = max_length.min(*length);
            }
        }
        consume(&prefix)
    }
}
