//! Random draws as functions of a seed and of keys, which are hashes of the user and item ids.
//!
//! No draw depends on an index, a thread or a shard. Adding a row or an id to the data therefore
//! leaves the other draws as they were, and a refit close to the previous fit.

use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::{SplitMix64, Xoshiro256PlusPlus};

#[inline]
pub fn mix_bits(state: u64) -> u64 {
    SplitMix64::seed_from_u64(state).random()
}

/// Creates the generator for one row. `stream` identifies the use, such as the initial values of one
/// side or one sampling sweep.
pub fn create_generator(seed: u64, stream: u64, row_key: u32) -> Xoshiro256PlusPlus {
    Draw::new(seed, stream).derive(row_key).into_generator()
}

/// Fills `values` with independent draws from N(0, std_dev²).
pub fn fill_normal(generator: &mut impl Rng, std_dev: f32, values: &mut [f32]) {
    values.fill_with(|| std_dev * generator.sample::<f32, _>(StandardNormal));
}

/// 64 uniform bits. Sorting by draws shuffles, and the lowest draws are a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Draw(pub u64);

impl Draw {
    pub fn new(seed: u64, stream: u64) -> Self {
        Self(mix_bits(mix_bits(seed) ^ stream))
    }

    /// An independent draw for each `key`.
    #[inline]
    pub fn derive(self, key: u32) -> Self {
        Self(mix_bits(self.0 ^ u64::from(key)))
    }

    /// In [0, 1).
    #[inline]
    pub fn to_fraction(self) -> f64 {
        (self.0 >> 11) as f64 / (1u64 << 53) as f64
    }

    /// In `0..count`, and monotone in the draw.
    #[inline]
    pub fn to_index(self, count: usize) -> usize {
        ((u128::from(self.0) * count as u128) >> 64) as usize
    }

    pub fn into_generator(self) -> Xoshiro256PlusPlus {
        Xoshiro256PlusPlus::seed_from_u64(self.0)
    }
}

/// Retains the `max_count` of `values` with the lowest draws, in the order of their draws.
pub fn retain_lowest_draws<T>(values: &mut Vec<T>, max_count: usize, draw: impl Fn(&T) -> Draw) {
    if values.len() > max_count {
        values.select_nth_unstable_by_key(max_count, &draw);
        values.truncate(max_count);
    }
    values.sort_unstable_by_key(draw);
}

/// A number of batches that holds about `batch_size` of `total` elements each. It takes only four
/// values per doubling, so that a few more elements rarely change any element's batch.
pub fn choose_batch_count(total: usize, batch_size: usize) -> usize {
    let count = total.div_ceil(batch_size).max(1);
    count.next_multiple_of(1 << count.ilog2().saturating_sub(2))
}

/// Values in a random circular order, as in consistent hashing. Adding a value changes only the
/// samples that then include it.
pub struct SamplingRing(Vec<(Draw, u32)>);

impl SamplingRing {
    /// Of more `entries` than this, the ring holds a sample.
    const MAX_LENGTH: usize = 1 << 18;

    /// `entries` has `entry_count` values, each after its draw.
    pub fn new(entries: impl Iterator<Item = (Draw, u32)>, entry_count: usize) -> Self {
        Self::from_selected(Self::select_entries(entries, entry_count).collect())
    }

    /// What a ring keeps of `entries`, which may be any part of the `entry_count` in all.
    pub fn select_entries(
        entries: impl Iterator<Item = (Draw, u32)>,
        entry_count: usize,
    ) -> impl Iterator<Item = (Draw, u32)> {
        let shift = entry_count.div_ceil(Self::MAX_LENGTH).next_power_of_two().ilog2();
        let sample = entries.filter(move |(draw, _)| draw.0.leading_zeros() >= shift);
        sample.map(move |(draw, value)| (Draw(draw.0 << shift), value))
    }

    /// `entries` come from [`Self::select_entries`].
    pub fn from_selected(mut entries: Vec<(Draw, u32)>) -> Self {
        entries.sort_unstable();
        Self(entries)
    }

    /// The values from `start` on, repeated endlessly.
    pub fn iter_from(&self, start: Draw) -> impl Iterator<Item = u32> {
        let (head, tail) = self.0.split_at(self.0.partition_point(|entry| entry.0 < start));
        tail.iter().chain(head).map(|entry| entry.1).cycle()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adding_a_value_changes_a_ring_sample_by_at_most_that_value() {
        let build_ring = |keys: std::ops::Range<u32>| {
            let entries = keys.clone().map(|key| (Draw::new(0, 0).derive(key), key));
            SamplingRing::new(entries, keys.len())
        };
        let (before, after) = (build_ring(1..100), build_ring(0..100));
        for start in (0..50).map(|stream| Draw::new(1, stream)) {
            let others = after.iter_from(start).filter(|&value| value != 0);
            assert!(before.iter_from(start).take(20).eq(others.take(20)));
        }
    }
}
