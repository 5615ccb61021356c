//! Event sequences whose times are positions on a [`Timeline`], and their state at a cutoff.

use std::ops::Range;

use super::event::Event;
use super::timeline::Timeline;
use crate::error::Result;
use crate::runtime::{Job, partition_for_counting};
use crate::sparse::{Csr, DuplicatePolicy, SparseVector};

/// One user's events, oldest first.
#[derive(Clone, Copy)]
pub struct Sequence<'a> {
    pub items: &'a [u32],
    pub positions: &'a [f32],
    pub values: &'a [f32],
}

impl Sequence<'_> {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn slice(self, range: Range<usize>) -> Self {
        Self {
            items: &self.items[range.clone()],
            positions: &self.positions[range.clone()],
            values: &self.values[range],
        }
    }
}

/// The sequences of several users. It has only the events with a positive value.
pub struct EventLog {
    /// Each but the last has [`BLOCK_USERS`] users.
    blocks: Vec<Block>,
}

const BLOCK_USERS: usize = 256;

/// The concatenated sequences of consecutive users.
struct Block {
    offsets: Vec<usize>,
    items: Vec<u32>,
    positions: Vec<f32>,
    values: Vec<f32>,
}

impl Block {
    fn new(sequences: &[&[Event]], timeline: &Timeline) -> Self {
        let capacity = sequences.iter().map(|sequence| sequence.len()).sum();
        let mut block = Self {
            offsets: vec![0],
            items: Vec::with_capacity(capacity),
            positions: Vec::with_capacity(capacity),
            values: Vec::with_capacity(capacity),
        };
        let mut times = Vec::new();
        for sequence in sequences {
            times.clear();
            times.reserve(sequence.len());
            for event in sequence.iter().filter(|event| event.value > 0.0) {
                block.items.push(event.item);
                times.push(event.time);
                block.values.push(event.value);
            }
            timeline.locate_times(&times, &mut block.positions);
            block.offsets.push(block.items.len());
        }
        block
    }
}

impl EventLog {
    pub fn new<'a>(sequences: impl Iterator<Item = &'a [Event]>, timeline: &Timeline) -> Self {
        let sequences: Vec<_> = sequences.collect();
        let blocks = sequences.chunks(BLOCK_USERS).map(|block| Block::new(block, timeline));
        Self { blocks: blocks.collect() }
    }

    /// [`Self::new`], in parallel.
    pub fn build<'a>(
        job: &Job,
        sequences: impl Iterator<Item = &'a [Event]>,
        timeline: &Timeline,
    ) -> Result<Self> {
        let sequences: Vec<_> = sequences.collect();
        let blocks = job.map(sequences.chunks(BLOCK_USERS), |block| Block::new(block, timeline))?;
        Ok(Self { blocks })
    }

    #[inline]
    pub fn get_sequence(&self, user: usize) -> Sequence<'_> {
        let Block { offsets, items, positions, values } = &self.blocks[user / BLOCK_USERS];
        let index = user % BLOCK_USERS;
        Sequence { items, positions, values }.slice(offsets[index]..offsets[index + 1])
    }

    pub fn sequences(&self) -> impl Iterator<Item = Sequence<'_>> + Clone {
        let user_count = self.blocks.iter().map(|block| block.offsets.len() - 1).sum();
        (0..user_count).map(|user| self.get_sequence(user))
    }

    /// The events at or before `position`.
    pub fn truncate_at(&self, position: f32) -> LogPrefix<'_> {
        let count_events = |sequence: Sequence| {
            sequence.positions.partition_point(|&other| other <= position) as u32
        };
        let lengths = self.sequences().map(count_events).collect();
        LogPrefix { log: self, lengths, now: position }
    }
}

/// A log as it was at a cutoff: the first `lengths[user]` events of each user.
pub struct LogPrefix<'a> {
    pub log: &'a EventLog,
    pub lengths: Vec<u32>,
    /// No event of the prefix has a later position.
    pub now: f32,
}

impl<'a> LogPrefix<'a> {
    #[inline]
    pub fn get_sequence(&self, user: usize) -> Sequence<'a> {
        self.log.get_sequence(user).slice(0..self.lengths[user] as usize)
    }

    pub fn sequences(&self) -> impl Iterator<Item = Sequence<'a>> + Clone {
        (0..self.lengths.len()).map(|user| self.get_sequence(user))
    }

    /// Splits the users into ranges with about equally many events, for tasks that each keep a value
    /// for every item. The ranges do not depend on the thread count.
    pub fn partition_users(&self, item_count: usize) -> Vec<Range<usize>> {
        partition_for_counting(self.lengths.iter().map(|&length| length as usize), item_count)
    }

    /// The number of events with each item, for each range of [`Self::partition_users`].
    pub fn count_partition_events(&self, job: &Job, item_count: usize) -> Result<Vec<Vec<u64>>> {
        job.map(self.partition_users(item_count), |users| {
            let mut counts = vec![0; item_count];
            for &item in users.flat_map(|user| self.get_sequence(user).items) {
                counts[item as usize] += 1;
            }
            counts
        })
    }

    /// The number of events with each item.
    pub fn count_item_events(&self, job: &Job, item_count: usize) -> Result<Vec<u64>> {
        let mut totals = vec![0; item_count];
        for counts in self.count_partition_events(job, item_count)? {
            totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        }
        Ok(totals)
    }

    /// A row for each user, with the sum of their values for each item.
    pub fn sum_values(&self, job: &Job, item_count: usize) -> Result<Csr> {
        Csr::from_fn(job, self.lengths.len(), item_count, |user| {
            let Sequence { items, values, .. } = self.get_sequence(user);
            let entries = items.iter().copied().zip(values.iter().copied()).collect();
            SparseVector::from_entries(entries, DuplicatePolicy::Sum).as_row().iter().collect()
        })
    }

    pub fn event_count(&self) -> usize {
        self.lengths.iter().map(|&length| length as usize).sum()
    }
}
