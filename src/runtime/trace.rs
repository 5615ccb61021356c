//! Records the parallel regions of the process, so that a benchmark can bound what does not scale.

use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use serde::Serialize;

use super::lock;

static IS_TRACING: AtomicBool = AtomicBool::new(false);
static REGIONS: Mutex<Vec<Region>> = Mutex::new(Vec::new());
static TIME_ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// One call of [`super::Job::map`] or [`super::Job::try_map`] that would run on a pool.
#[derive(Serialize)]
pub struct Region {
    /// The file and line of the call.
    location: String,
    /// The start and the end of each task, in seconds from an arbitrary origin.
    task_intervals: Vec<[f64; 2]>,
}

/// Until [`stop_trace`], every job runs its tasks serially, but partitions them as usual.
pub fn start_trace() {
    IS_TRACING.store(true, Relaxed);
}

/// Returns the regions that have ended since [`start_trace`], in that order.
pub fn stop_trace() -> Vec<Region> {
    IS_TRACING.store(false, Relaxed);
    std::mem::take(&mut lock(&REGIONS))
}

pub(super) fn is_tracing() -> bool {
    IS_TRACING.load(Relaxed)
}

/// Runs the tasks on the calling thread, so that their times do not depend on the core count.
pub(super) fn record_region(location: &Location, task_count: usize, run_task: &dyn Fn(usize)) {
    let time_task = |index| {
        let start = TIME_ORIGIN.elapsed().as_secs_f64();
        run_task(index);
        [start, TIME_ORIGIN.elapsed().as_secs_f64()]
    };
    let task_intervals = (0..task_count).map(time_task).collect();
    let location = format!("{}:{}", location.file(), location.line());
    lock(&REGIONS).push(Region { location, task_intervals });
}
