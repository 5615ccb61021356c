//! The event sequences of all users in one allocation.

use ndarray::Ix1;

use super::event::{Event, keep_last_per_item, retain_events, sort_by_time};
use crate::archive::Archive;
use crate::error::{Result, ensure};
use crate::memory::allocate_zeroed;
use crate::runtime::{Job, chunk_ranges, split_by_lengths};
use crate::sparse::counting_sort::{EntrySource, RowOrder, choose_partition_size, sort_into_rows};
use crate::sparse::{Csr, DuplicatePolicy, Side, Triples, accumulate_offsets};

/// Enough that threads seldom wait on the page fault of the same huge page.
const USERS_PER_TASK: usize = 2048;

/// The default table has no users.
#[derive(Default)]
pub(super) struct EventTable {
    /// User `u` has `events[offsets[u]..offsets[u + 1]]`.
    offsets: Vec<usize>,
    events: Vec<Event>,
}

/// Rows and their times.
impl EntrySource<(), Event> for (Triples<'_>, &[f64]) {
    fn row_indices(&self) -> &[u32] {
        self.0.indices(Side::User)
    }

    fn load_entries(&self) -> impl Fn(usize) -> ((), Event) {
        let (items, values, times) = (self.0.indices(Side::Item), self.0.values(), self.1);
        // Adding zero turns −0 into +0, so that the two times are equal.
        move |row| ((), Event { time: times[row] + 0.0, item: items[row], value: values[row] })
    }
}

impl EventTable {
    /// `histories` is the user index that `policy` made of `rows`, so all indices are in range.
    pub fn from_rows(
        job: &Job,
        rows: Triples,
        times: &[f64],
        histories: &Csr,
        policy: DuplicatePolicy,
    ) -> Result<Self> {
        let partitions: Vec<_> = chunk_ranges(times.len(), choose_partition_size(times.len()))
            .map(|range| (rows.slice(range.clone()), &times[range]))
            .collect();
        let (offsets, _, events) =
            sort_into_rows(job, &partitions, histories.row_count(), RowOrder::INPUT)?;
        let mut table = Self { offsets, events };
        let tasks = histories.partition_rows();
        let offsets = &table.offsets;
        let task_lengths = tasks.iter().map(|users| offsets[users.end] - offsets[users.start]);
        let chunks = split_by_lengths(&mut table.events, task_lengths);
        let lengths = job.map(tasks.iter().cloned().zip(chunks), |(users, chunk)| {
            let lengths = users.clone().map(|user| offsets[user + 1] - offsets[user]);
            let order_sequence = |(user, sequence): (usize, &mut [Event])| {
                let sequence = retain_events(sequence, |event| !policy.ignores(event.value));
                sort_by_time(sequence);
                let has_superseded_events =
                    policy == DuplicatePolicy::Latest && sequence.len() > histories.row(user).len();
                if has_superseded_events { keep_last_per_item(sequence) } else { sequence.len() }
            };
            users.zip(split_by_lengths(chunk, lengths)).map(order_sequence).collect::<Vec<_>>()
        })?;
        let lengths = lengths.concat();
        if lengths.iter().sum::<usize>() == table.events.len() {
            return Ok(table);
        }
        Self::from_fn(job, lengths.len(), |user| {
            table.get(user as u32)[..lengths[user]].iter().copied()
        })
    }

    /// Calls `iter_events(user)` twice for each user, in parallel: to count, and to copy.
    pub fn from_fn<I: Iterator<Item = Event>>(
        job: &Job,
        user_count: usize,
        iter_events: impl Fn(usize) -> I + Sync,
    ) -> Result<Self> {
        let tasks = chunk_ranges(user_count, USERS_PER_TASK);
        let lengths = job.map(tasks.clone(), |users| -> Vec<_> {
            users.map(|user| iter_events(user).count()).collect()
        })?;
        let offsets = accumulate_offsets(lengths.into_iter().flatten());
        let mut events = allocate_zeroed(offsets[user_count])?;
        let lengths = tasks.clone().map(|users| offsets[users.end] - offsets[users.start]);
        job.map(tasks.zip(split_by_lengths(&mut events, lengths)), |(users, output)| {
            let events = users.flat_map(&iter_events).enumerate();
            events.for_each(|(index, event)| output[index] = event);
        })?;
        Ok(Self { offsets, events })
    }

    /// Empty for a user past the end.
    #[inline]
    pub fn get(&self, user: u32) -> &[Event] {
        match self.offsets.get(user as usize..) {
            Some(&[start, end, ..]) => &self.events[start..end],
            _ => &[],
        }
    }

    pub fn latest_time(&self) -> Option<f64> {
        let last_events = (0..self.offsets.len() as u32).filter_map(|user| self.get(user).last());
        last_events.map(|event| event.time).reduce(f64::max)
    }

    /// The inverse of [`Self::from_archive`].
    pub fn serialize_sequences<'a>(
        sequences: impl Iterator<Item = &'a [Event]> + Clone,
    ) -> Result<Archive<'static>> {
        let offsets = accumulate_offsets(sequences.clone().map(<[Event]>::len));
        let count = offsets[offsets.len() - 1];
        let (mut items, mut values, mut times) =
            (allocate_zeroed(count)?, allocate_zeroed(count)?, allocate_zeroed(count)?);
        sequences.flatten().enumerate().for_each(|(index, event)| {
            (items[index], values[index], times[index]) = (event.item, event.value, event.time);
        });
        let mut archive = Archive::default();
        archive.insert_vector("items", items);
        archive.insert_vector("values", values);
        archive.insert_vector("times", times);
        archive.insert_offsets(offsets);
        Ok(archive)
    }

    pub fn from_archive(job: &Job, archive: &Archive, histories: &Csr) -> Result<Self> {
        let offsets = archive.get_offsets()?;
        let items = archive.get_array::<u32, Ix1>("items")?;
        let values = archive.get_array::<f32, Ix1>("values")?;
        let times = archive.get_array::<f64, Ix1>("times")?;
        let (user_count, event_count) = (histories.row_count(), items.len());
        ensure!(
            offsets.len() == user_count + 1
                && offsets.is_sorted()
                && [offsets[0], offsets[user_count]] == [0, event_count]
                && [values.len(), times.len()] == [event_count; 2],
            "the event arrays must describe {event_count} events of {user_count} users"
        );
        let to_event =
            |index| Event { time: times[index], item: items[index], value: values[index] };
        let table = Self::from_fn(job, user_count, |user| {
            (offsets[user]..offsets[user + 1]).map(to_event)
        })?;
        let is_valid = |event: &Event| {
            (event.item as usize) < histories.column_count()
                && event.time.is_finite()
                && event.value.is_finite()
        };
        job.try_map(chunk_ranges(user_count, USERS_PER_TASK), |users| {
            for user in users {
                let events = table.get(user as u32);
                ensure!(
                    events.iter().all(is_valid) && events.is_sorted_by_key(|event| event.time),
                    "the events of user {user} must have known items, finite values and ascending \
                     times"
                );
            }
            Ok(())
        })?;
        Ok(table)
    }
}
