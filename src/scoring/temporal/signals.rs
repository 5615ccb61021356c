//! The signals of a pair of a user and an item, and their layout in a row.

use std::ops::Range;

use super::popularity::{DECAY_COUNT, ItemCounts};
use super::profile::{Profile, ProfileEntry, VIEW_COUNT};
use crate::kernel::{apply_ln, run_vectorized};
use crate::solver::transitions::CHANNEL_COUNT;

/// Functions of the item alone: see [`compute_item_signals`].
pub const ITEM: Range<usize> = 0..8;
/// The part of [`ITEM`] that holds the decayed counts, slowest decay first.
pub const TREND: Range<usize> = ITEM.end - DECAY_COUNT..ITEM.end;
/// Cosines between the item and each view: of the factors, and then of the embeddings.
pub const DENSE: Range<usize> = ITEM.end..ITEM.end + 2 * VIEW_COUNT;
/// For each view and each channel, the square root of the view's transitions into the item.
pub const TRANSITION: Range<usize> = DENSE.end..DENSE.end + VIEW_COUNT * CHANNEL_COUNT;
/// Zero unless the user has the item: see [`compute_repeat_signals`].
pub const REPEAT: Range<usize> = TRANSITION.end..TRANSITION.end + 16;
/// The signals so far make up the linear score. The others are inputs of the network only.
pub const LINEAR_COUNT: usize = REPEAT.end;
/// Functions of the user alone: see [`compute_user_signals`].
pub const USER: Range<usize> = LINEAR_COUNT..LINEAR_COUNT + 6;
/// The item's log-probability within the pool by the linear score, and the logarithm of its rank
/// among the pool's seen or unseen items.
pub const RELATIVE: Range<usize> = USER.end..USER.end + 2;
pub const SIGNAL_COUNT: usize = RELATIVE.end;

/// In timeline units.
const NEW_ITEM_AGE: f32 = 0.02;
const USER_COUNT_INDEX: usize = 0;
const REPEAT_RATE_INDEX: usize = 2;
pub const ITEM_AGE_INDEX: usize = 3;

pub type Signals = [f32; SIGNAL_COUNT];
pub type ItemSignals = [f32; ITEM.end];
pub type RepeatSignals = [f32; REPEAT.end - REPEAT.start];
pub type LinearWeights = [f32; LINEAR_COUNT];

/// `factor_norm` is the length of the item's whitened factors, relative to that of all items.
pub fn compute_item_signals(counts: &ItemCounts, factor_norm: f32) -> ItemSignals {
    let [slowest, slow, fast, fastest] = counts.decayed.map(|count| (count + 0.25).ln());
    [
        (counts.users + 1.0).ln(),
        (factor_norm + 0.1).ln(),
        (counts.repeat_users / (counts.users + 5.0)).sqrt(),
        // Nearly constant for old items, so that a catalog without new ones leaves its weight at 0.
        3.0 / (counts.age / NEW_ITEM_AGE + 1.0).sqrt(),
        slowest,
        slow,
        fast,
        fastest,
    ]
}

/// Whether any user had the item when `signals` were computed.
pub fn has_users(signals: &ItemSignals) -> bool {
    signals[USER_COUNT_INDEX] > 0.0
}

/// A row for each entry of `profile`. `item_signals` has a row for each item of the catalog.
pub fn compute_repeat_signals(
    profile: &Profile,
    item_signals: &[ItemSignals],
) -> Vec<RepeatSignals> {
    // The roots and logarithms of all entries are taken together, so that they vectorize.
    let (mut roots, mut logarithms): (Vec<_>, Vec<_>) = (profile.entries.iter())
        .map(|entry| {
            let mean_interval =
                (entry.first_age - entry.last_age) / (entry.visit_count - 1.0).max(1.0);
            let [fast, medium, slow] =
                [0, 1, 2].map(|view| entry.counts[view] * profile.idle_decays[view]);
            let visit_share = entry.visit_count / (profile.visit_count + 1.0);
            (
                [fast, medium, slow, visit_share * visit_share],
                [
                    entry.visit_count,
                    entry.last_age + 1.0,
                    mean_interval + 1.0,
                    entry.later_visit_count + 1.0,
                ],
            )
        })
        .unzip();
    run_vectorized(
        #[inline(always)]
        || roots.as_flattened_mut().iter_mut().for_each(|value| *value = value.sqrt().sqrt()),
    );
    apply_ln(logarithms.as_flattened_mut());
    let to_row = |((entry, roots), logarithms): ((&ProfileEntry, [f32; 4]), [f32; 4])| {
        let [fast_count, medium_count, slow_count, visit_share] = roots;
        let [visit_count, last_age, mean_interval, later_visit_count] = logarithms;
        let item_signals = &item_signals[entry.item as usize];
        [
            1.0,
            visit_count,
            fast_count,
            medium_count,
            slow_count,
            entry.weights[1],
            entry.weights[2],
            entry.weights[3],
            last_age,
            mean_interval,
            later_visit_count,
            visit_share,
            1.0 / (1.0 + profile.mean_value / entry.mean_value.max(f32::MIN_POSITIVE)) - 0.5,
            item_signals[USER_COUNT_INDEX],
            item_signals[REPEAT_RATE_INDEX],
            item_signals[TREND.start + 1],
        ]
    };
    profile.entries.iter().zip(roots).zip(logarithms).map(to_row).collect()
}

pub fn compute_user_signals(profile: &Profile) -> [f32; USER.end - USER.start] {
    let event_count = profile.counts[VIEW_COUNT - 1];
    [
        event_count + 1.0,
        profile.visit_count + 1.0,
        (event_count + 1.0) / (profile.entries.len() as f32 + 1.0),
        profile.counts[1] * profile.idle_decays[1] + 1.0,
        profile.idle_age + 1.0,
        profile.first_age + 1.0,
    ]
    .map(f32::ln)
}
