//! A clock that advances with each event, in place of the data's own time.
//!
//! A time's position is the number of events up to it, divided by the number of events in the fit.
//! Positions do not depend on the unit or the origin of the times, a gap in the data has length 0,
//! and an outlier date is merely the first or the last event.

use std::hint::select_unpredictable;

use crate::archive::Archive;
use crate::error::{Result, ensure};

/// Positions are interpolated between this many quantiles of the fitted times.
const KNOT_COUNT: usize = 1024;
/// Bounds the number of newest events that can be outliers.
pub const MAX_OUTLIERS: usize = 50;

#[derive(Clone)]
pub struct Timeline {
    /// Strictly ascending. The last one is the reference time.
    times: Vec<f64>,
    /// The position of each of `times`.
    positions: Vec<f64>,
    /// The number of events that advance the position by 1.
    unit_event_count: usize,
    /// Event times far after the reference time, which count once enough others have joined them.
    outlier_times: Vec<f64>,
}

impl Timeline {
    /// `times` must be finite, and there must be at least one.
    pub fn new(mut times: Vec<f64>) -> Self {
        times.sort_unstable_by(f64::total_cmp);
        let bulk_count = count_bulk_times(&times, compute_span(&times), times.len());
        let outlier_times = times.split_off(bulk_count);
        let mut timeline = Self {
            times: Vec::new(),
            positions: Vec::new(),
            unit_event_count: times.len(),
            outlier_times,
        };
        timeline.append_knots(&times, 0.0);
        timeline
    }

    /// From evenly spaced `quantiles` of `event_count` times. `newest_times` must include the newest
    /// [`MAX_OUTLIERS`] + 1 of them, so that the reference time is exact.
    pub fn from_sketch(
        mut quantiles: Vec<f64>,
        mut newest_times: Vec<f64>,
        event_count: usize,
    ) -> Self {
        if quantiles.len() != event_count {
            newest_times.sort_unstable_by(f64::total_cmp);
            let newest_times = &newest_times[newest_times.len().saturating_sub(MAX_OUTLIERS + 1)..];
            quantiles.retain(|&time| time <= newest_times[0]);
            quantiles.extend(newest_times);
        }
        let timeline = Self::new(quantiles);
        Self { unit_event_count: event_count - timeline.outlier_times.len(), ..timeline }
    }

    /// The newest time that is not an outlier.
    pub fn reference_time(&self) -> f64 {
        self.times[self.times.len() - 1]
    }

    /// The position of the reference time, which is 1 after the fit.
    pub fn now(&self) -> f32 {
        self.positions[self.positions.len() - 1] as f32
    }

    /// A time outside the timeline has the position of the nearest end.
    #[inline]
    pub fn locate_time(&self, time: f64) -> f32 {
        self.interpolate_position(time, self.times.partition_point(|&knot| knot < time))
    }

    /// Appends [`Self::locate_time`] of each of `times` to `positions`.
    pub fn locate_times(&self, times: &[f64], positions: &mut Vec<f32>) {
        positions.reserve(times.len());
        self.for_each_next_knot(times, |time, next| {
            positions.push(self.interpolate_position(time, next));
        });
    }

    /// Calls `visit(time, next)` for each of `times`, with the number of knots before it. The binary
    /// searches of several times advance together, so that their latencies overlap.
    #[inline(always)]
    fn for_each_next_knot(&self, times: &[f64], mut visit: impl FnMut(f64, usize)) {
        let (batches, remainder) = times.as_chunks::<8>();
        for batch in batches {
            let (mut starts, mut length) = ([0; 8], self.times.len());
            while length > 1 {
                let half = length / 2;
                for (start, &time) in starts.iter_mut().zip(batch) {
                    *start = select_unpredictable(
                        self.times[*start + half] < time,
                        *start + half,
                        *start,
                    );
                }
                length -= half;
            }
            for (&start, &time) in starts.iter().zip(batch) {
                visit(time, start + usize::from(self.times[start] < time));
            }
        }
        for &time in remainder {
            visit(time, self.times.partition_point(|&knot| knot < time));
        }
    }

    /// `next` is the number of knots before `time`.
    #[inline]
    fn interpolate_position(&self, time: f64, next: usize) -> f32 {
        if next == 0 || next == self.times.len() {
            return self.positions[next.saturating_sub(1)] as f32;
        }
        // Halved, so that no difference of finite times overflows.
        let [start, end, time] = [self.times[next - 1], self.times[next], time].map(|t| t / 2.0);
        let fraction = if time < end { (time - start) / (end - start) } else { 1.0 };
        let (low, high) = (self.positions[next - 1], self.positions[next]);
        (low + fraction * (high - low)) as f32
    }

    /// The last position at or before `position` that separates two distinct times.
    pub fn find_cutoff(&self, position: f32) -> Option<f32> {
        self.positions.iter().rev().map(|&knot| knot as f32).find(|&knot| knot <= position)
    }

    /// Advances the clock by those of `new_times` that are not before the reference time.
    pub fn advance(&mut self, new_times: impl Iterator<Item = f64>) {
        let reference_time = self.reference_time();
        let mut times = vec![reference_time];
        times.append(&mut self.outlier_times);
        times.extend(new_times.filter(|&time| time >= reference_time));
        times.sort_unstable_by(f64::total_cmp);
        let bulk_count = count_bulk_times(&times, compute_span(&self.times), self.unit_event_count);
        self.outlier_times = times.split_off(bulk_count);
        self.append_knots(&times[1..], self.positions[self.positions.len() - 1]);
    }

    /// Removes every stored time that is not among `event_times`, as an erasure requires. A knot
    /// moves back to the latest event since the previous knot, or is dropped if there is none.
    /// [`Self::now`] does not change.
    pub fn retain_times(&mut self, event_times: &[f64]) {
        let now = self.positions[self.positions.len() - 1];
        let (latest_times, later_times) = self.find_latest_times(event_times);
        self.outlier_times.retain(|time| later_times.contains(time));
        let knots = latest_times.into_iter().zip(&self.positions);
        (self.times, self.positions) =
            knots.filter_map(|(time, &position)| Some((time?, position))).unzip();
        if self.times.is_empty() {
            // The time 0 is the origin of the time scale, which is no event's exact time.
            self.times.push(self.outlier_times.first().map_or(0.0, |time| time.min(0.0)));
        }
        self.positions.pop();
        self.positions.push(now);
    }

    /// A few of `event_times` that have the same effect on [`Self::retain_times`] as all of them.
    pub fn select_retained_times(&self, event_times: &[f64]) -> Vec<f64> {
        let (latest_times, later_times) = self.find_latest_times(event_times);
        latest_times.into_iter().flatten().chain(later_times).collect()
    }

    /// For each knot the latest of `times` since the previous knot, and the times after all knots.
    fn find_latest_times(&self, times: &[f64]) -> (Vec<Option<f64>>, Vec<f64>) {
        let (mut latest_times, mut later_times) = (vec![None::<f64>; self.times.len()], Vec::new());
        self.for_each_next_knot(times, |time, next| match latest_times.get_mut(next) {
            Some(latest) => *latest = Some(latest.map_or(time, |other| other.max(time))),
            None => later_times.push(time),
        });
        (latest_times, later_times)
    }

    /// Appends quantiles of `sorted_times`, whose events follow the position `start`.
    fn append_knots(&mut self, sorted_times: &[f64], start: f64) {
        let quantiles = sorted_times.iter().step_by(self.unit_event_count.div_ceil(KNOT_COUNT));
        for &time in quantiles.chain(sorted_times.last()) {
            // A last knot that is close to its predecessor is replaced, so that a stream of small
            // updates adds knots no faster than one large update.
            let is_close = matches!(self.positions[..], [.., previous, last]
                if last - previous < 0.25 / KNOT_COUNT as f64);
            if is_close || self.times.last() == Some(&time) {
                self.times.pop();
                self.positions.pop();
            }
            let event_count = sorted_times.partition_point(|&other| other <= time);
            self.times.push(time);
            self.positions.push(start + event_count as f64 / self.unit_event_count as f64);
        }
    }

    pub fn to_archive(&self) -> Result<Archive<'static>> {
        let mut archive = Archive::default();
        archive.insert_field("unit_event_count", self.unit_event_count)?;
        archive.insert_vector("times", self.times.clone());
        archive.insert_vector("positions", self.positions.clone());
        archive.insert_vector("outlier_times", self.outlier_times.clone());
        Ok(archive)
    }

    pub fn from_archive(archive: &Archive) -> Result<Self> {
        const MAX_POSITION: f64 = 1e12;
        let timeline = Self {
            times: archive.get_vector("times")?,
            positions: archive.get_vector("positions")?,
            unit_event_count: archive.get_field("unit_event_count")?,
            outlier_times: archive.get_vector("outlier_times")?,
        };
        let Self { times, positions, outlier_times, .. } = &timeline;
        let all_times = times.iter().chain(outlier_times);
        ensure!(
            timeline.unit_event_count > 0
                && !times.is_empty()
                && times.len() == positions.len()
                && all_times.clone().all(|time| time.is_finite())
                && all_times.is_sorted()
                && positions.iter().all(|position| (0.0..MAX_POSITION).contains(position))
                && positions.is_sorted(),
            "the timeline must have finite, ascending times and a position for each"
        );
        Ok(timeline)
    }
}

/// The range of the central 90% of `sorted_times`.
fn compute_span(sorted_times: &[f64]) -> f64 {
    let margin = sorted_times.len().div_ceil(20).min(sorted_times.len() / 4);
    sorted_times[sorted_times.len() - 1 - margin] - sorted_times[margin]
}

/// The number of `sorted_times` before the outliers: a few last times that follow a gap of more
/// than half of `span`. What counts as a few grows with `event_count`.
fn count_bulk_times(sorted_times: &[f64], span: f64, event_count: usize) -> usize {
    let max_outliers = (event_count / 1000).clamp(2, MAX_OUTLIERS).min(event_count / 5);
    let first_candidate = sorted_times.len().saturating_sub(max_outliers).max(1);
    (first_candidate..sorted_times.len())
        .find(|&index| sorted_times[index] - sorted_times[index - 1] > span / 2.0)
        .unwrap_or(sorted_times.len())
}

/// 2^(−age / h) for h = `half_life`, `half_life` / 4, `half_life` / 16, and so on. A factor below
/// [`MIN_DECAY`] is 0.
#[inline]
pub fn compute_decays<const COUNT: usize>(age: f32, half_life: f32) -> [f32; COUNT] {
    let mut next = (-age / half_life).exp2();
    std::array::from_fn(|_| {
        let decay = if next < MIN_DECAY { 0.0 } else { next };
        next = (decay * decay) * (decay * decay);
        decay
    })
}

/// Powers of a smaller factor would be subnormal, which is slow.
pub const MIN_DECAY: f32 = 1e-6;

#[cfg(test)]
mod tests {
    use super::*;

    fn create_timeline(extra_times: &[f64]) -> Timeline {
        Timeline::new((1..=100).map(f64::from).chain(extra_times.iter().copied()).collect())
    }

    #[test]
    fn position_is_the_share_of_events_up_to_a_time() {
        let timeline = Timeline::new(vec![5.0, 1.0, 5.0, 7.0]);
        let positions = [0.0, 1.0, 3.0, 5.0, 7.0, 9.0].map(|time| timeline.locate_time(time));
        assert_eq!(positions, [0.25, 0.25, 0.5, 0.75, 1.0, 1.0]);
        assert_eq!(timeline.find_cutoff(0.7), Some(0.25));
    }

    #[test]
    fn sketch_gives_the_reference_time_and_positions_of_all_times() {
        let times: Vec<_> = (0..1_000_000).map(f64::from).chain([1e9]).collect();
        let quantiles = times.iter().copied().step_by(7).collect();
        let timeline = Timeline::from_sketch(quantiles, times[999_900..].to_vec(), times.len());
        assert_eq!((timeline.reference_time(), timeline.unit_event_count), (999_999.0, 1_000_000));
        assert!((timeline.locate_time(900_000.0) - 0.9).abs() < 1e-3);
    }

    #[test]
    fn outliers_do_not_move_the_reference_time() {
        let mut timeline = create_timeline(&[-1e9, 1e9]);
        assert_eq!((timeline.reference_time(), timeline.now()), (100.0, 1.0));
        timeline.advance([101.0, 2e9].into_iter());
        assert_eq!(timeline.reference_time(), 101.0);
    }

    #[test]
    fn enough_events_after_a_gap_advance_the_clock_by_their_count() {
        let mut timeline = create_timeline(&[]);
        for (time, expected) in [(1000.0, 100.0), (1001.0, 100.0), (1002.0, 1002.0)] {
            timeline.advance([time].into_iter());
            assert_eq!(timeline.reference_time(), expected);
        }
        assert_eq!((timeline.locate_time(100.0), timeline.now()), (1.0, 1.03));
    }

    #[test]
    fn retain_times_removes_other_times_and_keeps_now() {
        let original = create_timeline(&[1e9]);
        let retain = |times: &[f64]| {
            let mut timeline = original.clone();
            timeline.retain_times(&original.select_retained_times(times));
            assert_eq!((timeline.now(), timeline.positions.len()), (1.0, timeline.times.len()));
            (timeline.times, timeline.outlier_times)
        };
        assert_eq!(retain(&original.times), (original.times.clone(), vec![]));
        assert_eq!(retain(&[50.0, 1e9, 2.5, 2.25]), (vec![2.5, 50.0], vec![1e9]));
        assert_eq!(retain(&[]), (vec![0.0], vec![]));
    }

    #[test]
    fn small_updates_add_few_knots() {
        let mut timeline = Timeline::new((0..1_000_000).map(f64::from).collect());
        (1_000_000..1_010_000).for_each(|time| timeline.advance([f64::from(time)].into_iter()));
        assert!(timeline.times.len() < KNOT_COUNT + 50);
        assert!((timeline.locate_time(1_005_000.0) - 1.005).abs() < 1e-5);
    }
}
