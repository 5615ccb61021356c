//! Time spans defined as shares of the events, which makes them independent of the time unit.

use crate::history::HistoryStore;

/// The share of the events that counts as recent.
const RECENT_SHARE: f64 = 0.1;
/// The half-life is the time between these quantiles. The latest events may have outlier dates.
const HALF_LIFE_QUANTILES: [f64; 2] = [0.7, 0.95];

/// For each item, the number of users with a recent event on it.
pub(super) fn count_recent_users(histories: &HistoryStore) -> Vec<u32> {
    let [start_time] = compute_time_quantiles(histories, [1.0 - RECENT_SHARE]);
    let shape = histories.shape();
    let (mut user_counts, mut last_users) = (vec![0; shape.item], vec![u32::MAX; shape.item]);
    for user in 0..shape.user as u32 {
        let events = histories.select_liked_events(user);
        for event in events.iter().rev().take_while(|event| event.time >= start_time) {
            let item = event.item as usize;
            user_counts[item] += u32::from(last_users[item] != user);
            last_users[item] = user;
        }
    }
    user_counts
}

/// The duration of a recent quarter of the events; infinite if they all have the same time.
pub(super) fn compute_half_life(histories: &HistoryStore) -> f64 {
    let [start_time, end_time] = compute_time_quantiles(histories, HALF_LIFE_QUANTILES);
    if end_time > start_time { end_time - start_time } else { f64::INFINITY }
}

/// Each of `quantiles` must be below 1. Without events, the results are 0.
fn compute_time_quantiles<const COUNT: usize>(
    histories: &HistoryStore,
    quantiles: [f64; COUNT],
) -> [f64; COUNT] {
    let users = 0..histories.shape().user as u32;
    let events = users.flat_map(|user| histories.events().get_sequence(user));
    let mut times: Vec<_> = events.map(|event| event.time).collect();
    quantiles.map(|quantile| match times.len() {
        0 => 0.0,
        count => {
            *times.select_nth_unstable_by((quantile * count as f64) as usize, f64::total_cmp).1
        }
    })
}
