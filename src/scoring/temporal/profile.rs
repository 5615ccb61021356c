//! A user's sequence, summarized by distinct item under several decays.
//!
//! A view weighs each distinct item by the square root of its share of the decayed event count, so
//! every view has length 1. The first view decays fastest, and the last one does not decay.

use super::horizon::Horizon;
use crate::events::{MIN_DECAY, Sequence, compute_decays};

pub const VIEW_COUNT: usize = 4;
pub type Views = [f32; VIEW_COUNT];

/// For the next event: the factor by which each view's counts decay with every later event.
const STEP_DECAYS: Views = [0.0, 0.45, 0.85, 1.0];
/// For the next period: the half-life of the third view's counts, in timeline units.
const MAX_HALF_LIFE: f32 = 0.12;
/// The timeline distance that has an age of 1.
const AGE_UNIT: f32 = 0.002;

/// One distinct item of a sequence.
///
/// For the next period, ages are in [`AGE_UNIT`] before now, and the events of one time form a
/// visit. The next event depends on the order alone: ages count events, and each is a visit.
#[derive(Clone, Copy, Default)]
pub struct ProfileEntry {
    pub item: u32,
    /// Event counts, decayed to the user's last event.
    pub counts: Views,
    pub weights: Views,
    pub first_age: f32,
    pub last_age: f32,
    /// The number of visits with this item.
    pub visit_count: f32,
    /// The number of the user's visits after the last one with this item.
    pub later_visit_count: f32,
    pub mean_value: f32,
}

#[derive(Default)]
pub struct Profile {
    /// Ordered by each item's last event, newest first.
    pub entries: Vec<ProfileEntry>,
    pub visit_count: f32,
    pub mean_value: f32,
    /// Event counts, decayed to the user's last event.
    pub counts: Views,
    /// The factors that decay counts from the user's last event to now.
    pub idle_decays: Views,
    pub first_age: f32,
    /// The timeline distance from the user's last event to now, in [`AGE_UNIT`].
    pub idle_age: f32,
}

impl Profile {
    /// `slots` has a zero for each item, and is left so.
    pub fn new(sequence: Sequence, horizon: Horizon, now: f32, slots: &mut [u32]) -> Self {
        let mut profile = Self { idle_decays: [1.0; VIEW_COUNT], ..Self::default() };
        let Some(&last_position) = sequence.positions.last() else { return profile };
        profile.entries.reserve(sequence.len().min(slots.len()));
        let (mut decays, mut age, mut visit_position) = ([1.0; VIEW_COUNT], 0.0, f32::NAN);
        for (step, index) in (0..sequence.len()).rev().enumerate() {
            let (item, position) = (sequence.items[index], sequence.positions[index]);
            if horizon == Horizon::NextEvent {
                if step > 0 {
                    decays = decay_by_step(decays);
                }
                age = step as f32;
                profile.visit_count += 1.0;
            } else if position != visit_position {
                decays = decay_by_distance(last_position - position);
                (age, visit_position) = ((now - position).max(0.0) / AGE_UNIT, position);
                profile.visit_count += 1.0;
            }
            let slot = &mut slots[item as usize];
            if *slot == 0 {
                profile.entries.push(ProfileEntry {
                    item,
                    first_age: f32::NAN,
                    last_age: age,
                    later_visit_count: profile.visit_count - 1.0,
                    ..ProfileEntry::default()
                });
                *slot = profile.entries.len() as u32;
            }
            let entry = &mut profile.entries[*slot as usize - 1];
            entry.visit_count += f32::from(entry.first_age != age);
            entry.first_age = age;
            let counts: Views = std::array::from_fn(|view| entry.counts[view] + decays[view]);
            entry.counts = counts;
            profile.counts = std::array::from_fn(|view| profile.counts[view] + decays[view]);
            // Running means, because a sum of values can overflow.
            let value = sequence.values[index];
            entry.mean_value += (value - entry.mean_value) / counts[VIEW_COUNT - 1];
            profile.mean_value += (value - profile.mean_value) / (step + 1) as f32;
        }
        let idle_distance = (now - last_position).max(0.0);
        (profile.first_age, profile.idle_age) = (age, idle_distance / AGE_UNIT);
        if horizon == Horizon::NextPeriod {
            profile.idle_decays = decay_by_distance(idle_distance);
        }
        for entry in &mut profile.entries {
            slots[entry.item as usize] = 0;
            entry.weights =
                std::array::from_fn(|view| (entry.counts[view] / profile.counts[view]).sqrt());
        }
        profile
    }
}

#[inline]
fn decay_by_step(decays: Views) -> Views {
    let decays: Views = std::array::from_fn(|view| decays[view] * STEP_DECAYS[view]);
    decays.map(|decay| if decay < MIN_DECAY { 0.0 } else { decay })
}

#[inline]
fn decay_by_distance(distance: f32) -> Views {
    let [slow, medium, fast] = compute_decays(distance, MAX_HALF_LIFE);
    [fast, medium, slow, 1.0]
}
