//! The earlier states of a log at which training cases are drawn.

use crate::events::{EventLog, LogPrefix, Sequence, Timeline};
use crate::random::Draw;

/// The least share of the events between two cutoffs.
const PERIOD: f32 = 0.04;
const MAX_CUTOFF_COUNT: usize = 6;
/// Each cutoff refits the signals, so their number times the number of events is bounded.
const EVENT_BUDGET: usize = 12_000_000;
/// An earlier cutoff would leave too few events for the signals.
const MIN_POSITION: f32 = 0.3;
/// Bounds the number of users whose last event is delayed.
const MAX_DELAYED_EVENTS: f64 = 12_000.0;
const STREAM: u64 = 0xc07;

/// At least one prefix of `log`, oldest first, and then the whole of it.
pub fn choose_cutoffs<'a>(
    log: &'a EventLog,
    timeline: &Timeline,
    user_keys: &[u32],
    seed: u64,
) -> Vec<LogPrefix<'a>> {
    let draws: Vec<_> = user_keys.iter().map(|&key| Draw::new(seed, STREAM).derive(key)).collect();
    let whole = log.truncate_at(timeline.now());
    let cutoff_count = (EVENT_BUDGET / whole.event_count().max(1)).clamp(1, MAX_CUTOFF_COUNT);
    let find_previous = |position: &f32| {
        timeline.find_cutoff(position - PERIOD).filter(|&cutoff| cutoff >= MIN_POSITION)
    };
    let positions = std::iter::successors(find_previous(&whole.now), find_previous);
    let mut prefixes: Vec<_> = positions.take(cutoff_count).map(|p| log.truncate_at(p)).collect();
    if prefixes.is_empty() {
        prefixes.push(hold_out_last_rows(&whole, cutoff_count as f32 * PERIOD, &draws));
    }
    prefixes.reverse();
    delay_last_events(&mut prefixes, &whole, &draws);
    prefixes.push(whole);
    prefixes
}

/// For data whose times are nearly all equal: drops `share` of each user's events, by row order.
/// Half of the users with one of the few later events keep all of theirs. Otherwise the prefix would
/// lack those events, and its trends would be unlike those of the final fit.
fn hold_out_last_rows<'a>(whole: &LogPrefix<'a>, share: f32, draws: &[Draw]) -> LogPrefix<'a> {
    let positions = whole.sequences().flat_map(|sequence| sequence.positions).copied();
    let common_position =
        positions.filter(|&position| position > whole.now - PERIOD).fold(whole.now, f32::min);
    let shorten = |(sequence, draw): (Sequence, &Draw)| {
        let length = sequence.len() as u32;
        let has_later_event =
            sequence.positions.last().is_some_and(|&position| position > common_position);
        if has_later_event && draw.derive(2).to_fraction() < 0.5 {
            return length;
        }
        // Rounded at random, so that short sequences lose the same share on average.
        length - (f64::from(share) * f64::from(length) + draw.to_fraction()) as u32
    };
    LogPrefix { lengths: whole.sequences().zip(draws).map(shorten).collect(), ..*whole }
}

/// Holds the last event of some users out of the first prefixes that would have it. Such an event
/// makes a case for the next event of a user who has been inactive since before the cutoff.
fn delay_last_events(prefixes: &mut [LogPrefix], whole: &LogPrefix, draws: &[Draw]) {
    let user_count = whole.lengths.iter().filter(|&&length| length > 0).count();
    let probability = (MAX_DELAYED_EVENTS / user_count as f64).min(0.5);
    for (user, &length) in whole.lengths.iter().enumerate() {
        let first = prefixes.partition_point(|prefix| prefix.lengths[user] < length);
        if length > 1 && first < prefixes.len() && draws[user].derive(0).to_fraction() < probability
        {
            // The users of the first prefix are many, and are spread over all periods.
            let last =
                if first == 0 { draws[user].derive(1).to_index(prefixes.len()) } else { first };
            prefixes[first..=last].iter_mut().for_each(|prefix| prefix.lengths[user] -= 1);
        }
    }
}
