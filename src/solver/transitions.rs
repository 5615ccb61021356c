//! Item-to-item transition counts: how often one item follows, precedes or accompanies another.
//!
//! ```text
//! T_c[j, i] = Σ_pairs kernel_c(distance) / ((n_j + 3)^0.6 (n_i + 3)^0.4)
//! ```
//!
//! The sum runs over the pairs of an event with item j and an event with item i in one sequence,
//! and n is an item's number of events.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::error::{Result, ensure};
use crate::events::LogPrefix;
use crate::memory::{allocate_zeroed, reserve_if_available};
use crate::runtime::{Job, chunk_ranges};
use crate::sparse::counting_sort::allocate_mapped;
use crate::sparse::{accumulate_offsets, keep_largest};

/// The channels are: the next event, later events, earlier events, and co-occurrence.
pub const CHANNEL_COUNT: usize = 4;
pub type Channels = [f32; CHANNEL_COUNT];

/// The largest distance, in events, of the two directed channels, which weigh 1 / distance.
const DIRECTED_WINDOW: usize = 8;
/// The largest distance of the co-occurrence channel, which weighs 1 / √(events in the window).
const WINDOW: usize = 32;
/// An item with more events is estimated from an evenly spaced sample of them.
const MAX_SAMPLED_EVENTS: usize = 4096;
/// Each item keeps as many targets as [`ENTRY_BUDGET`] allows, within these bounds.
const MIN_TARGETS: usize = 96;
const MAX_TARGETS: usize = 192;
const ENTRY_BUDGET: usize = 1 << 20;
const COUNT_PRIOR: f32 = 3.0;
const SOURCE_EXPONENT: f32 = 0.6;

/// For each source item its strongest target items, in compressed sparse rows.
#[derive(Default)]
pub struct TransitionTable {
    pub offsets: Vec<usize>,
    pub targets: Vec<u32>,
    pub weights: Vec<Channels>,
}

impl TransitionTable {
    pub fn fit(job: &Job, prefix: &LogPrefix, item_count: usize) -> Result<Self> {
        let event_counts = prefix.count_item_events(job, item_count)?;
        Self::fit_part(job, prefix, &event_counts, Self::choose_target_count(item_count))
    }

    pub fn choose_target_count(item_count: usize) -> usize {
        (ENTRY_BUDGET / item_count.max(1)).clamp(MIN_TARGETS, MAX_TARGETS)
    }

    /// What the users of `prefix` add to the table of a log with `total_counts` events of each item.
    pub fn fit_part(
        job: &Job,
        prefix: &LogPrefix,
        total_counts: &[u64],
        target_count: usize,
    ) -> Result<Self> {
        let item_count = total_counts.len();
        let index = OccurrenceIndex::build(job, prefix, item_count)?;
        let scale = |&count: &u64| (count as f32 + COUNT_PRIOR).powf(SOURCE_EXPONENT - 1.0);
        let target_scales: Vec<f32> = total_counts.iter().map(scale).collect();
        let tasks = chunk_ranges(item_count, item_count.div_ceil(32 * job.thread_count()));
        let blocks = job.try_map(tasks, |sources| {
            let mut sums: Vec<Channels> = allocate_zeroed(item_count)?;
            let mut block = Self::default();
            for source in sources {
                job.check_cancelled()?;
                let occurrences = index.get_occurrences(source);
                let touched = count_pairs(prefix, occurrences, &mut sums);
                let strength = |&target: &u32| {
                    let [next, later, earlier, nearby] = sums[target as usize];
                    (target, (next + later + earlier + nearby) * target_scales[target as usize])
                };
                let others = touched.iter().filter(|&&target| target as usize != source);
                let mut strongest = others.map(strength).collect();
                keep_largest(&mut strongest, target_count);
                strongest.sort_unstable_by_key(|entry| entry.0);
                let source_scale = index.event_counts[source] as f32 / occurrences.len() as f32
                    * (total_counts[source] as f32 + COUNT_PRIOR).powf(-SOURCE_EXPONENT);
                for (target, _) in strongest {
                    let scale = source_scale * target_scales[target as usize];
                    block.targets.push(target);
                    block.weights.push(sums[target as usize].map(|sum| sum * scale));
                }
                block.offsets.push(block.targets.len());
                touched.iter().for_each(|&target| sums[target as usize] = Channels::default());
            }
            Ok(block)
        })?;
        Ok(Self::concatenate(blocks))
    }

    /// The sum of two tables, with the strongest `target_count` targets of each source of `self`.
    pub fn add_table(&self, job: &Job, other: &Self, target_count: usize) -> Result<Self> {
        let blocks = job.map(chunk_ranges(self.offsets.len() - 1, 256), |sources| {
            let mut block = Self::default();
            for source in sources {
                let rows = [self, other].map(|table| table.get_row(source as u32));
                let mut entries: Vec<_> = rows
                    .iter()
                    .flat_map(|row| row.0.iter().copied().zip(row.1.iter().copied()))
                    .collect();
                entries.sort_by_key(|entry| entry.0);
                entries.dedup_by(|(target, weights), (first_target, sums)| {
                    let is_duplicate = target == first_target;
                    if is_duplicate {
                        sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += *weight);
                    }
                    is_duplicate
                });
                let strengths = entries.iter().map(|entry| entry.1.iter().sum());
                let mut strongest = (0..).zip(strengths).collect();
                keep_largest(&mut strongest, target_count);
                strongest.sort_unstable_by_key(|entry| entry.0);
                for (position, _) in strongest {
                    block.targets.push(entries[position as usize].0);
                    block.weights.push(entries[position as usize].1);
                }
                block.offsets.push(block.targets.len());
            }
            block
        })?;
        Ok(Self::concatenate(blocks))
    }

    /// A table with a row for each of `sources`. `map_target(source, target)` gives each entry's new
    /// target, or `None` to drop it, and must preserve their order.
    pub fn select_entries(
        &self,
        job: &Job,
        sources: &[u32],
        map_target: impl Fn(u32, u32) -> Option<u32> + Sync,
    ) -> Result<Self> {
        let blocks = job.map(sources.chunks(1024), |sources| {
            let mut block = Self::default();
            for &source in sources {
                let (targets, weights) = self.get_row(source);
                for (&target, &weights) in targets.iter().zip(weights) {
                    if let Some(new_target) = map_target(source, target) {
                        block.targets.push(new_target);
                        block.weights.push(weights);
                    }
                }
                block.offsets.push(block.targets.len());
            }
            block
        })?;
        Ok(Self::concatenate(blocks))
    }

    /// Checks the structure of a table from a file.
    pub fn validate(&self, item_count: usize) -> Result<()> {
        let is_valid_row = |source: usize| {
            let targets = self.get_row(source as u32).0;
            targets.is_sorted_by(|a, b| a < b)
                && targets.last().is_none_or(|&last| (last as usize) < item_count)
        };
        ensure!(
            self.offsets.len() == item_count + 1
                && self.offsets.is_sorted()
                && [self.targets.len(), self.weights.len()] == [self.offsets[item_count]; 2]
                && (0..item_count).all(is_valid_row),
            "the transitions must have a row of ascending items for each of {item_count} items"
        );
        Ok(())
    }

    /// The `offsets` of each block hold only the end of each row.
    fn concatenate(blocks: Vec<Self>) -> Self {
        let mut table = Self { offsets: vec![0], ..Self::default() };
        let entry_count = blocks.iter().map(|block| block.targets.len()).sum();
        reserve_if_available(&mut table.targets, entry_count);
        reserve_if_available(&mut table.weights, entry_count);
        for block in blocks {
            table.offsets.extend(block.offsets.iter().map(|end| end + table.targets.len()));
            table.targets.extend(block.targets);
            table.weights.extend(block.weights);
        }
        table
    }

    /// The targets of `source`, ascending, and their weights. Empty for an item added after the fit.
    #[inline]
    pub fn get_row(&self, source: u32) -> (&[u32], &[Channels]) {
        match self.offsets.get(source as usize..source as usize + 2) {
            Some(&[start, end]) => (&self.targets[start..end], &self.weights[start..end]),
            _ => (&[], &[]),
        }
    }
}

/// Adds the kernels around each occurrence to `sums`, and returns the items that it touched.
fn count_pairs(prefix: &LogPrefix, occurrences: &[AtomicU64], sums: &mut [Channels]) -> Vec<u32> {
    let kernels: [Channels; 2 * WINDOW + 1] = std::array::from_fn(|index| {
        let distance = index.abs_diff(WINDOW);
        let is_near = (1..=DIRECTED_WINDOW).contains(&distance);
        let weight = if is_near { 1.0 / distance as f32 } else { 0.0 };
        let (later, earlier) = if index > WINDOW { (weight, 0.0) } else { (0.0, weight) };
        [f32::from(index == WINDOW + 1), later, earlier, 0.0]
    });
    let mut touched = vec![0; sums.len().min(occurrences.len() * kernels.len()) + 1];
    let mut touched_count = 0;
    for occurrence in occurrences.iter().map(|occurrence| occurrence.load(Relaxed)) {
        let items = prefix.get_sequence((occurrence >> 32) as usize).items;
        let index = occurrence as u32 as usize;
        let start = index.saturating_sub(WINDOW);
        let window = &items[start..items.len().min(index + WINDOW + 1)];
        let nearby = [0.0, 0.0, 0.0, (window.len() as f32).sqrt().recip()];
        for (&target, kernel) in window.iter().zip(&kernels[start + WINDOW - index..]) {
            let sum = &mut sums[target as usize];
            // Branch-free, because whether a target is new is unpredictable.
            touched[touched_count] = target;
            touched_count += usize::from(sum[CHANNEL_COUNT - 1] == 0.0);
            *sum = std::array::from_fn(|channel| sum[channel] + kernel[channel] + nearby[channel]);
        }
    }
    touched.truncate(touched_count);
    touched
}

/// For each item up to [`MAX_SAMPLED_EVENTS`] of its events, as a user and an index in the sequence.
struct OccurrenceIndex {
    event_counts: Vec<u64>,
    offsets: Vec<usize>,
    /// The user is in the high half of each value. Tasks write to disjoint but scattered slots.
    occurrences: Vec<AtomicU64>,
}

impl OccurrenceIndex {
    fn build(job: &Job, prefix: &LogPrefix, item_count: usize) -> Result<Self> {
        // A prefix sum gives each partition the number of each item's events before it.
        let mut counts_by_partition = prefix.count_partition_events(job, item_count)?;
        let mut event_counts = vec![0; item_count];
        for counts in &mut counts_by_partition {
            for (total, count) in event_counts.iter_mut().zip(counts) {
                *total += std::mem::replace(count, *total);
            }
        }
        let offsets = accumulate_offsets(
            event_counts.iter().map(|&count| (count as usize).min(MAX_SAMPLED_EVENTS)),
        );
        let occurrences: Vec<AtomicU64> = allocate_mapped(job, offsets[item_count])?;
        let tasks = prefix.partition_users(item_count).into_iter().zip(counts_by_partition);
        job.map(tasks, |(users, mut visited)| {
            for user in users {
                for (index, &item) in (0..).zip(prefix.get_sequence(user).items) {
                    let (item, occurrence) = (item as usize, (user as u64) << 32 | index);
                    let (total, slot_count) =
                        (event_counts[item], (offsets[item + 1] - offsets[item]) as u64);
                    let position = visited[item] * slot_count;
                    visited[item] += 1;
                    // Of the consecutive events that share a slot, the last is kept.
                    if position % total + slot_count >= total {
                        let slot = offsets[item] + (position / total) as usize;
                        occurrences[slot].store(occurrence, Relaxed);
                    }
                }
            }
        })?;
        Ok(Self { event_counts, offsets, occurrences })
    }

    fn get_occurrences(&self, item: usize) -> &[AtomicU64] {
        &self.occurrences[self.offsets[item]..self.offsets[item + 1]]
    }
}
