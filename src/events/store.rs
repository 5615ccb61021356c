//! The event sequences of a model: those of the fit, overlaid with those that updates changed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::event::{Event, keep_last_per_item, sort_by_time};
use super::table::EventTable;
use crate::archive::Archive;
use crate::error::{Result, ensure};
use crate::overlay::Overlay;
use crate::runtime::Job;
use crate::sparse::{Csr, DuplicatePolicy, Side, Triples};

/// Under [`DuplicatePolicy::Sum`] a sequence has every event. Under [`DuplicatePolicy::Latest`] it
/// has the current value of each pair whose time is known. Data without times leaves it empty.
#[derive(Clone, Default)]
pub struct EventStore {
    fitted: Arc<EventTable>,
    changed: Overlay<Box<[Event]>>,
    latest_time: Option<f64>,
}

impl EventStore {
    /// `histories` is the user index that `policy` made of `rows`.
    pub fn new(
        job: &Job,
        rows: Triples,
        times: &[f64],
        histories: &Csr,
        policy: DuplicatePolicy,
    ) -> Result<Self> {
        validate_times(rows, times)?;
        EventTable::from_rows(job, rows, times, histories, policy).map(Self::from_table)
    }

    fn from_table(table: EventTable) -> Self {
        let latest_time = table.latest_time();
        Self { fitted: Arc::new(table), changed: Overlay::default(), latest_time }
    }

    /// Oldest first. Empty for an unknown user.
    #[inline]
    pub fn get_sequence(&self, user: u32) -> &[Event] {
        match self.changed.get(user) {
            Some(sequence) => sequence,
            None => self.fitted.get(user),
        }
    }

    /// `None` if the store has never held an event.
    pub fn latest_time(&self) -> Option<f64> {
        self.latest_time
    }

    /// Makes rows without times follow `time`, even if no stored event is that late.
    pub fn raise_latest_time(&mut self, time: f64) {
        self.latest_time = Some(self.latest_time.map_or(time, |latest| latest.max(time)));
    }

    /// Merges `rows` into the sequences, and returns the indices of the rows that take effect.
    ///
    /// Under [`DuplicatePolicy::Latest`], a row loses to a later row or stored event of its pair.
    /// Rows without `times` follow all stored events.
    pub fn insert_rows(
        &mut self,
        rows: Triples,
        times: Option<&[f64]>,
        policy: DuplicatePolicy,
    ) -> Result<Vec<usize>> {
        let mut row_indices: Vec<_> =
            (0..rows.values().len()).filter(|&row| !policy.ignores(rows.values()[row])).collect();
        if let Some(times) = times {
            validate_times(rows, times)?;
            row_indices.sort_by(|&a, &b| (times[a] + 0.0).total_cmp(&(times[b] + 0.0)));
        }
        // The counts of a fit without times have no sequences that the rows could extend.
        if self.latest_time.is_none() && (times.is_none() || policy != DuplicatePolicy::Latest) {
            return Ok(row_indices);
        }
        let default_time = self.latest_time.unwrap_or_default();
        let to_event = |row: usize| Event {
            time: times.map_or(default_time, |times| times[row] + 0.0),
            item: rows.indices(Side::Item)[row],
            value: rows.values()[row],
        };
        let mut rows_by_user = BTreeMap::<u32, Vec<usize>>::new();
        for row in row_indices {
            rows_by_user.entry(rows.indices(Side::User)[row]).or_default().push(row);
        }

        let mut effective_rows = Vec::new();
        for (user, mut user_rows) in rows_by_user {
            let mut sequence = self.get_sequence(user).to_vec();
            sequence.extend(user_rows.iter().map(|&row| to_event(row)));
            sort_by_time(&mut sequence);
            if policy == DuplicatePolicy::Latest {
                let length = keep_last_per_item(&mut sequence);
                sequence.truncate(length);
                let mut pair_times: HashMap<_, _> =
                    sequence.iter().map(|event| (event.item, event.time)).collect();
                user_rows.retain(|&row| pair_times[&to_event(row).item] == to_event(row).time);
                if times.is_none() {
                    // The pair's time is now unknown, so that any later update replaces it.
                    user_rows.iter().for_each(|&row| _ = pair_times.remove(&to_event(row).item));
                    sequence.retain(|event| pair_times.contains_key(&event.item));
                }
            }
            let last_time = sequence.last().map(|event| event.time);
            self.latest_time = self.latest_time.into_iter().chain(last_time).reduce(f64::max);
            self.changed.insert_row(user, sequence.into());
            effective_rows.extend(user_rows);
        }
        Ok(effective_rows)
    }

    /// The sequences of `users`, without the items that `map_item` maps to `None`.
    pub fn select_users(
        &self,
        job: &Job,
        users: &[u32],
        map_item: impl Fn(u32) -> Option<u32> + Sync,
    ) -> Result<Self> {
        if self.latest_time.is_none() {
            return Ok(Self::default());
        }
        let map_event = |event: &Event| Some(Event { item: map_item(event.item)?, ..*event });
        let iter_events =
            |index: usize| self.get_sequence(users[index]).iter().filter_map(map_event);
        EventTable::from_fn(job, users.len(), iter_events).map(Self::from_table)
    }

    /// Empty for a model without times.
    pub fn to_archive(&self, user_count: usize) -> Result<Archive<'static>> {
        if self.latest_time.is_none() {
            return Ok(Archive::default());
        }
        EventTable::serialize_sequences((0..user_count as u32).map(|user| self.get_sequence(user)))
    }

    pub fn from_archive(job: &Job, archive: &Archive, histories: &Csr) -> Result<Self> {
        if archive.arrays.is_empty() {
            return Ok(Self::default());
        }
        EventTable::from_archive(job, archive, histories).map(Self::from_table)
    }
}

fn validate_times(rows: Triples, times: &[f64]) -> Result<()> {
    let (row_count, time_count) = (rows.values().len(), times.len());
    ensure!(time_count == row_count, "expected {row_count} times, got {time_count}");
    let is_finite = times.iter().fold(true, |is_finite, time| is_finite & time.is_finite());
    ensure!(is_finite, "times must be finite");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sparse::Sides;

    /// One user with the items 1, 0, 1, 2 at the times 30, 10, 20, 10.
    fn create_store(policy: DuplicatePolicy) -> EventStore {
        let rows = Triples::new(&[0; 4], &[1, 0, 1, 2], &[1.0, 2.0, 3.0, 4.0]).unwrap();
        let job = Job::default();
        let histories = rows.to_user_rows(&job, Sides { user: 1, item: 3 }, policy).unwrap();
        EventStore::new(&job, rows, &[30.0, 10.0, 20.0, 10.0], &histories, policy).unwrap()
    }

    fn list_values(store: &EventStore) -> Vec<f32> {
        store.get_sequence(0).iter().map(|event| event.value).collect()
    }

    #[test]
    fn events_are_ordered_by_time_then_by_row() {
        assert_eq!(list_values(&create_store(DuplicatePolicy::Sum)), [2.0, 4.0, 3.0, 1.0]);
        assert_eq!(list_values(&create_store(DuplicatePolicy::Latest)), [2.0, 4.0, 1.0]);
    }

    #[test]
    fn older_rating_loses_and_equal_time_wins() {
        let mut store = create_store(DuplicatePolicy::Latest);
        let rows = Triples::new(&[0, 0], &[1, 0], &[5.0, 6.0]).unwrap();
        let effective_rows = store.insert_rows(rows, Some(&[29.0, 10.0]), DuplicatePolicy::Latest);
        assert_eq!(effective_rows.unwrap(), [1]);
        assert_eq!(list_values(&store), [4.0, 6.0, 1.0]);
    }

    #[test]
    fn count_without_time_follows_all_events() {
        let mut store = create_store(DuplicatePolicy::Sum);
        let rows = Triples::new(&[0], &[0], &[7.0]).unwrap();
        store.insert_rows(rows, None, DuplicatePolicy::Sum).unwrap();
        assert_eq!(store.get_sequence(0).last(), Some(&Event { time: 30.0, item: 0, value: 7.0 }));
    }
}
