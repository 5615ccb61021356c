//! The item-item regression of one target item, for an item that arrives after the fit.
//!
//! It minimizes the objective of [`super::item_item`] over the target's weights. The co-occurrence
//! matrix G is estimated from a sample of each item's users, so the work is bounded.

use foldhash::HashMap;

use crate::runtime::sample_evenly;
use crate::sparse::{Side, SparseRow, keep_largest};

const CANDIDATE_COUNT: usize = 64;
const MAX_TARGET_USERS: usize = 512;
const MAX_SOURCE_USERS: usize = 48;
/// A longer history says little about any one pair of its items, and would dominate the work.
const MAX_HISTORY_LENGTH: usize = 4096;
const RIDGE: f32 = 25.0;
const RIDGE_PER_USER: f32 = 1.0;
const SWEEP_COUNT: usize = 4;

/// Returns the history of a user or an item.
pub type GetHistory<'a, 'b> = &'a (dyn Fn(Side, u32) -> SparseRow<'b> + Sync);

/// One source item j of a target item i.
pub struct SourceWeight {
    pub source: u32,
    /// G_ij, the number of users who have both.
    pub cooccurrence: f32,
    pub weight: f32,
}

/// The positive weights of `target`.
pub fn regress_target(
    get_history: GetHistory,
    target: u32,
    item_count: usize,
) -> Vec<SourceWeight> {
    let count_users = |item| get_history(Side::Item, item).len() as f32;
    let mut cooccurrences = HashMap::<u32, f32>::default();
    for_each_cooccurrence(get_history, target, MAX_TARGET_USERS, |item, count| {
        *cooccurrences.entry(item).or_default() += count;
    });
    cooccurrences.remove(&target);
    let mut candidates: Vec<_> =
        cooccurrences.iter().map(|(&j, &count)| (j, count / count_users(j).sqrt())).collect();
    candidates.sort_unstable_by_key(|&(source, _)| source);
    keep_largest(&mut candidates, CANDIDATE_COUNT);
    let mut sources: Vec<_> = candidates.into_iter().map(|(source, _)| source).collect();
    sources.sort_by_cached_key(|&source| (get_history(Side::Item, source).len(), source));

    let gram_rows = estimate_gram_matrix(get_history, &sources, item_count);
    let mut weights = vec![0.0; sources.len()];
    for position in (0..SWEEP_COUNT).flat_map(|_| 0..sources.len()) {
        let (source, gram_row) = (sources[position], &gram_rows[position]);
        let ridge = RIDGE + RIDGE_PER_USER * count_users(source);
        let prediction: f32 = gram_row.iter().zip(&weights).map(|(g, weight)| g * weight).sum();
        let gradient = prediction + ridge * weights[position] - cooccurrences[&source];
        weights[position] = (weights[position] - gradient / (gram_row[position] + ridge)).max(0.0);
    }
    let entries = sources.into_iter().zip(weights).filter(|&(_, weight)| weight > 0.0);
    entries
        .map(|(source, weight)| SourceWeight {
            source,
            cooccurrence: cooccurrences[&source],
            weight,
        })
        .collect()
}

/// G among `sources`, which ascend by user count. The sample of the rarer item of a pair estimates
/// the pair's entry, since it covers a larger share of that item's users.
fn estimate_gram_matrix(
    get_history: GetHistory,
    sources: &[u32],
    item_count: usize,
) -> Vec<[f32; CANDIDATE_COUNT]> {
    // The position in `sources` plus 1, or 0 for any other item.
    let mut columns = vec![0u8; item_count];
    (1..).zip(sources).for_each(|(column, &source)| columns[source as usize] = column);
    let mut rows = vec![[0.0; CANDIDATE_COUNT]; sources.len()];
    for (position, &source) in sources.iter().enumerate() {
        let row = &mut rows[position];
        for_each_cooccurrence(get_history, source, MAX_SOURCE_USERS, |item, count| {
            if let column @ 1.. = columns[item as usize] {
                row[usize::from(column - 1)] += count;
            }
        });
        row[position] = get_history(Side::Item, source).len() as f32;
        let (earlier_rows, later_rows) = rows.split_at_mut(position);
        later_rows[0].iter_mut().zip(earlier_rows).for_each(|(entry, row)| *entry = row[position]);
    }
    rows
}

/// Calls `visit(other_item, count)` for each item of an evenly spaced sample of the users of
/// `item`, where `count` is the number of users that a sampled one stands for. A negative
/// value, which is a dislike, is no occurrence.
fn for_each_cooccurrence(
    get_history: GetHistory,
    item: u32,
    max_user_count: usize,
    mut visit: impl FnMut(u32, f32),
) {
    let users = get_history(Side::Item, item);
    let sample = sample_evenly(users.iter(), max_user_count);
    let count = users.len() as f32 / sample.len() as f32;
    let is_occurrence = |&(_, value): &(u32, f32)| value >= 0.0;
    for history in sample.filter(is_occurrence).map(|(user, _)| get_history(Side::User, user)) {
        if history.len() <= MAX_HISTORY_LENGTH {
            history.iter().filter(is_occurrence).for_each(|(other, _)| visit(other, count));
        }
    }
}
