//! The stored state behind the temporal scores, and how updates and erasures change it.

use std::sync::Arc;

use foldhash::HashMap;

use super::added_embeddings::AddedEmbeddings;
use super::horizon::PerHorizon;
use super::network::Reranker;
use super::popularity::{ItemCounts, Popularity};
use super::signals::LinearWeights;
use crate::dense::PaddedMatrix;
use crate::error::Result;
use crate::events::{Event, EventLog, LogPrefix, Timeline};
use crate::history::{Erasure, HistoryStore, Selection};
use crate::runtime::{Job, chunk_ranges};
use crate::scoring::HistoryUpdate;
use crate::solver::transitions::TransitionTable;
use crate::sparse::Side;

#[derive(Clone)]
pub struct HorizonWeights {
    pub linear: LinearWeights,
    pub reranker: Reranker,
}

/// An update changes the timeline, the popularity and the added embeddings. The rest stays as
/// fitted, and has no rows for the items that were added since.
pub struct TemporalModel {
    pub timeline: Timeline,
    pub popularity: Popularity,
    pub added_embeddings: AddedEmbeddings,
    pub embeddings: Arc<PaddedMatrix>,
    pub transitions: Arc<TransitionTable>,
    pub weights: Arc<PerHorizon<HorizonWeights>>,
}

impl TemporalModel {
    pub fn apply_update(&self, update: &HistoryUpdate) -> Self {
        let (mut new_events, mut added_embeddings) = (Vec::new(), self.added_embeddings.clone());
        for &user in &update.changed_indices.user {
            let [previous, current] = [update.previous_histories, update.histories]
                .map(|histories| histories.events().get_sequence(user));
            for (index, occurrence) in find_new_events(previous, current) {
                added_embeddings.add_event(&self.embeddings, current, index);
                new_events.push((current[index], occurrence));
            }
        }
        let mut timeline = self.timeline.clone();
        timeline.advance(new_events.iter().map(|(event, _)| event.time));
        let item_count = update.histories.shape().item;
        let mut popularity = self.popularity.advance_to(timeline.now(), item_count);
        for (event, occurrence) in new_events {
            popularity.add_event(event.item, timeline.locate_time(event.time), occurrence);
        }
        Self {
            timeline,
            popularity,
            added_embeddings,
            embeddings: self.embeddings.clone(),
            transitions: self.transitions.clone(),
            weights: self.weights.clone(),
        }
    }

    /// The model for the rows in `selection`, whose histories are `histories`. With an `erasure`,
    /// the erased users' events leave the counts, and what only they caused is dropped.
    pub fn select_rows(
        &self,
        job: &Job,
        selection: &Selection,
        histories: &HistoryStore,
        erasure: Option<&Erasure>,
    ) -> Result<Self> {
        let items = selection.get_old_indices(Side::Item);
        let is_erased = |first, second| erasure.is_some_and(|e| e.is_exclusive_pair(first, second));
        let fitted_count = self.embeddings.row_count();
        let fitted_items = &items[..items.partition_point(|&item| (item as usize) < fitted_count)];
        let mut embeddings =
            PaddedMatrix::zeros(fitted_items.len(), self.embeddings.column_count())?;
        for (row, &item) in fitted_items.iter().enumerate() {
            if !is_erased(item, item) {
                embeddings.row_mut(row).copy_from_slice(self.embeddings.row(item as usize));
            }
        }
        let added_embeddings = self.added_embeddings.0.iter().filter_map(|(&item, &sum)| {
            let new_item = selection.get_new_index(Side::Item, item)?;
            (!is_erased(item, item)).then_some((new_item, sum))
        });
        let transitions =
            self.transitions.select_entries(job, fitted_items, |source, target| {
                selection.get_new_index(Side::Item, target).filter(|_| !is_erased(source, target))
            })?;

        let get_old_counts = |&item: &u32| match self.popularity.items.get(item as usize) {
            Some(&counts) if !is_erased(item, item) => counts,
            _ => ItemCounts::default(),
        };
        let now = self.popularity.now;
        let mut popularity = Popularity { items: items.iter().map(get_old_counts).collect(), now };
        let mut timeline = self.timeline.clone();
        // Without all histories, the counts cannot be recomputed.
        if erasure.is_some() && histories.is_complete() {
            let recounted = recount_events(job, histories, &mut timeline, now)?;
            // A model with no users left retains the aggregate counts, which rank its sessions.
            popularity = recounted.unwrap_or(popularity);
        }
        Ok(Self {
            timeline,
            popularity,
            added_embeddings: AddedEmbeddings(added_embeddings.collect()),
            embeddings: Arc::new(embeddings),
            transitions: Arc::new(transitions),
            weights: self.weights.clone(),
        })
    }
}

/// Removes from `timeline` the times that `histories` lack, and counts their events at `now`.
/// Returns `None` if there are no users.
fn recount_events(
    job: &Job,
    histories: &HistoryStore,
    timeline: &mut Timeline,
    now: f32,
) -> Result<Option<Popularity>> {
    const USERS_PER_TASK: usize = 4096;
    let shape = histories.shape();
    let tasks = chunk_ranges(shape.user, USERS_PER_TASK);
    let tasks = tasks.map(|users| users.map(|user| histories.events().get_sequence(user as u32)));
    let retained_times = job.map(tasks, |sequences| {
        let mut times = Vec::new();
        sequences.for_each(|events| times.extend(events.iter().map(|event| event.time)));
        timeline.select_retained_times(&times)
    })?;
    timeline.retain_times(&retained_times.concat());
    let log = EventLog::build(job, histories.iter_sequences(), timeline)?;
    let prefix = LogPrefix { now, ..log.truncate_at(f32::INFINITY) };
    (shape.user > 0).then(|| Popularity::count_prefix(job, &prefix, shape.item)).transpose()
}

/// The index of each positive event that `current` adds to its subsequence `previous`, with the
/// number of the user's events with that item so far.
fn find_new_events(previous: &[Event], current: &[Event]) -> Vec<(usize, u32)> {
    let (mut remaining, mut new_events) = (previous.iter().peekable(), Vec::new());
    for (index, event) in current.iter().enumerate() {
        if remaining.next_if_eq(&event).is_none() && event.value > 0.0 {
            new_events.push((index, 0));
        }
    }
    let mut occurrences: HashMap<u32, u32> =
        new_events.iter().map(|&(index, _)| (current[index].item, 0)).collect();
    for event in previous.iter().filter(|event| event.value > 0.0) {
        occurrences.get_mut(&event.item).into_iter().for_each(|count| *count += 1);
    }
    for (index, occurrence) in &mut new_events {
        let count = occurrences.entry(current[*index].item).or_default();
        *count += 1;
        *occurrence = *count;
    }
    new_events
}
