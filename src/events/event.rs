//! One row of the input, with its time.

use std::collections::HashSet;

use foldhash::fast::RandomState;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    /// Finite. Only differences and order matter: the caller chooses the origin and the unit.
    pub time: f64,
    pub item: u32,
    pub value: f32,
}

// SAFETY: every field is a number, for which all zero bits are a valid value.
unsafe impl bytemuck::Zeroable for Event {}

/// Stable, so events with equal times keep the order of their rows.
pub(super) fn sort_by_time(events: &mut [Event]) {
    events.sort_by(|a, b| a.time.total_cmp(&b.time));
}

/// Moves the events that satisfy `predicate` to the front, in order, and returns them.
pub(super) fn retain_events(
    events: &mut [Event],
    predicate: impl Fn(&Event) -> bool,
) -> &mut [Event] {
    let mut len = 0;
    for index in 0..events.len() {
        events[len] = events[index];
        len += usize::from(predicate(&events[len]));
    }
    &mut events[..len]
}

/// Moves each item's last event to the front, in order, and returns the number of such events.
pub(super) fn keep_last_per_item(events: &mut [Event]) -> usize {
    let mut items = HashSet::with_capacity_and_hasher(events.len(), RandomState::default());
    let mut start = events.len();
    for index in (0..events.len()).rev() {
        if items.insert(events[index].item) {
            start -= 1;
            events[start] = events[index];
        }
    }
    events.copy_within(start.., 0);
    events.len() - start
}
