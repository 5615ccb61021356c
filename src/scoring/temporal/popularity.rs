//! Each item's event counts, overall and under exponential decay.

use crate::error::Result;
use crate::events::{LogPrefix, Sequence, compute_decays};
use crate::runtime::Job;

pub const DECAY_COUNT: usize = 4;
/// In timeline units. Each further half-life is a quarter of the one before.
const MAX_HALF_LIFE: f32 = 0.16;

#[derive(Clone, Copy, Default)]
pub struct ItemCounts {
    /// The number of distinct users.
    pub users: f32,
    /// The number of users with at least two events.
    pub repeat_users: f32,
    /// The timeline distance from the item's first event to now.
    pub age: f32,
    /// A user's k-th event with the item counts 1 / k, so that no single user makes a trend.
    pub decayed: [f32; DECAY_COUNT],
}

#[derive(Clone)]
pub struct Popularity {
    pub items: Vec<ItemCounts>,
    /// The timeline position to which the counts are decayed.
    pub now: f32,
}

impl Popularity {
    pub fn count_events<'a>(
        sequences: impl Iterator<Item = Sequence<'a>>,
        item_count: usize,
        now: f32,
    ) -> Self {
        let mut popularity = Self { items: vec![ItemCounts::default(); item_count], now };
        let mut occurrences = vec![0u32; item_count];
        for sequence in sequences {
            for (&item, &position) in sequence.items.iter().zip(sequence.positions) {
                occurrences[item as usize] += 1;
                popularity.add_event(item, position, occurrences[item as usize]);
            }
            sequence.items.iter().for_each(|&item| occurrences[item as usize] = 0);
        }
        popularity
    }

    /// [`Self::count_events`] for all users of `prefix`, in parallel.
    pub fn count_prefix(job: &Job, prefix: &LogPrefix, item_count: usize) -> Result<Self> {
        let parts = job.map(prefix.partition_users(item_count), |users| {
            Self::count_events(users.map(|user| prefix.get_sequence(user)), item_count, prefix.now)
        })?;
        let mut total = Self::count_events(std::iter::empty(), item_count, prefix.now);
        parts.iter().for_each(|part| total.add_users(part));
        Ok(total)
    }

    /// Counts an event that is its user's number `occurrence` with `item`, starting at 1.
    #[inline]
    pub fn add_event(&mut self, item: u32, position: f32, occurrence: u32) {
        let (counts, age) = (&mut self.items[item as usize], self.now - position);
        counts.users += f32::from(occurrence == 1);
        counts.repeat_users += f32::from(occurrence == 2);
        counts.age = counts.age.max(age);
        let decays = compute_decays::<DECAY_COUNT>(age, MAX_HALF_LIFE);
        for (sum, decay) in counts.decayed.iter_mut().zip(decays) {
            *sum += decay / occurrence as f32;
        }
    }

    /// Adds the counts of other users at the same position.
    pub fn add_users(&mut self, other: &Self) {
        for (counts, other) in self.items.iter_mut().zip(&other.items) {
            counts.users += other.users;
            counts.repeat_users += other.repeat_users;
            counts.age = counts.age.max(other.age);
            counts.decayed.iter_mut().zip(other.decayed).for_each(|(sum, count)| *sum += count);
        }
    }

    /// The counts at the later position `now`, for `item_count` items.
    pub fn advance_to(&self, now: f32, item_count: usize) -> Self {
        let elapsed = now - self.now;
        let decays = compute_decays::<DECAY_COUNT>(elapsed, MAX_HALF_LIFE);
        let advance = |counts: &ItemCounts| ItemCounts {
            age: if counts.users > 0.0 { counts.age + elapsed } else { 0.0 },
            decayed: std::array::from_fn(|index| counts.decayed[index] * decays[index]),
            ..*counts
        };
        let mut items: Vec<_> = self.items.iter().map(advance).collect();
        items.resize(item_count, ItemCounts::default());
        Self { items, now }
    }
}
