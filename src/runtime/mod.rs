//! Thread pools, cancellation and progress reporting.
//!
//! Callers split work into tasks by the shape of the data alone, and results are returned in task
//! order, so results do not depend on the thread count.

mod trace;

pub use trace::{start_trace, stop_trace};

use std::iter::StepBy;
use std::ops::Range;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use rayon::ThreadPool;

use crate::error::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_IDLE_POOLS: usize = 4;

/// The progress of a fit, in iterations, and its latest cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub completed: usize,
    pub total: usize,
    pub cost: f64,
}

/// The execution context of one call: its thread pool, cancellation flag and latest progress.
/// `Job::default()` runs all tasks on the calling thread.
#[derive(Default)]
pub struct Job {
    pool: Option<Arc<ThreadPool>>,
    is_cancelled: Arc<AtomicBool>,
    progress: Mutex<Option<Progress>>,
}

impl Job {
    /// Returns [`Error::Cancelled`] after a cancellation. Long tasks must call this periodically.
    pub fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// A job with the same pool and cancellation flag, whose progress reports are discarded.
    pub fn without_progress(&self) -> Self {
        let (pool, is_cancelled) = (self.pool.clone(), self.is_cancelled.clone());
        Self { pool, is_cancelled, progress: Mutex::default() }
    }

    pub fn report_progress(&self, progress: Progress) {
        *lock(&self.progress) = Some(progress);
    }

    /// Removes and returns the latest progress report.
    pub fn take_progress(&self) -> Option<Progress> {
        lock(&self.progress).take()
    }

    /// Use this to size tasks only where the result does not depend on the task boundaries.
    pub fn thread_count(&self) -> usize {
        self.pool.as_ref().map_or(1, |pool| pool.current_num_threads())
    }

    /// Runs `tasks` in parallel. Returns the results in task order, or the first error in that order.
    #[track_caller]
    pub fn try_map<T: Send, R: Send>(
        &self,
        tasks: impl IntoIterator<Item = T>,
        run_task: impl Fn(T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let slots: Vec<_> = tasks.into_iter().map(|task| Mutex::new((Some(task), None))).collect();
        self.for_each_index(slots.len(), &|index| {
            let (task, result) = &mut *lock(&slots[index]);
            *result = task.take().map(|task| self.check_cancelled().and_then(|()| run_task(task)));
        });
        slots.iter().filter_map(|slot| lock(slot).1.take()).collect()
    }

    /// [`Job::try_map`] for infallible tasks. It fails only if the job is cancelled.
    #[track_caller]
    pub fn map<T: Send, R: Send>(
        &self,
        tasks: impl IntoIterator<Item = T>,
        run_task: impl Fn(T) -> R + Sync,
    ) -> Result<Vec<R>> {
        self.try_map(tasks, |task| Ok(run_task(task)))
    }

    /// Sorts `values`: splits them at their medians, and then sorts the parts in parallel.
    pub fn sort_values(&self, values: &mut [f64]) -> Result<()> {
        const MAX_PART_LEN: usize = 1 << 17;
        let mut parts = vec![values];
        while parts[0].len() > MAX_PART_LEN {
            let halves = self.map(parts, |part| {
                let middle = part.len() / 2;
                part.select_nth_unstable_by(middle, f64::total_cmp);
                <[_; 2]>::from(part.split_at_mut(middle))
            })?;
            parts = halves.into_iter().flatten().collect();
        }
        self.map(parts, |part| part.sort_unstable_by(f64::total_cmp)).map(drop)
    }

    /// Takes a trait object so that rayon's generic code is instantiated only once.
    #[track_caller]
    fn for_each_index(&self, task_count: usize, run_task: &(dyn Fn(usize) + Sync)) {
        let Some(pool) = self.pool.as_ref().filter(|_| task_count > 1) else {
            return (0..task_count).for_each(run_task);
        };
        if trace::is_tracing() {
            return trace::record_region(Location::caller(), task_count, run_task);
        }
        // Tasks start in index order. The calling thread takes part, so that work begins before the
        // pool's threads have woken up.
        let next_index = AtomicUsize::new(0);
        let claim_task =
            || Some(next_index.fetch_add(1, Relaxed)).filter(|&index| index < task_count);
        pool.in_place_scope(|scope| {
            for _ in 1..self.thread_count().min(task_count) {
                scope.spawn(|_| std::iter::from_fn(claim_task).for_each(run_task));
            }
            std::iter::from_fn(claim_task).for_each(run_task);
        });
    }
}

/// Splits `0..len` into consecutive ranges of at most `chunk_size`, which is raised to at least 1.
pub fn chunk_ranges(len: usize, chunk_size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let chunk_size = chunk_size.max(1);
    (0..len).step_by(chunk_size).map(move |start| start..len.min(start + chunk_size))
}

/// At most `max_count` evenly spaced `values`, starting with the first.
pub fn sample_evenly<I: ExactSizeIterator>(values: I, max_count: usize) -> StepBy<I> {
    let step = values.len().div_ceil(max_count).max(1);
    values.step_by(step)
}

/// Splits the indices of `costs` into consecutive ranges. Each ends once it reaches `target_cost`.
pub fn partition_by_cost(
    costs: impl ExactSizeIterator<Item = usize>,
    target_cost: usize,
) -> Vec<Range<usize>> {
    let (len, mut ranges, mut start, mut total) = (costs.len(), Vec::new(), 0, 0);
    for (end, cost) in (1..).zip(costs) {
        total += cost;
        if total >= target_cost || end == len {
            ranges.push(start..end);
            (start, total) = (end, 0);
        }
    }
    ranges
}

/// Splits rows of the given `lengths` into ranges, for tasks that each keep `counter_count` counters.
/// A range has several entries for each counter.
pub fn partition_for_counting(
    lengths: impl ExactSizeIterator<Item = usize> + Clone,
    counter_count: usize,
) -> Vec<Range<usize>> {
    const MAX_TASKS: usize = 96;
    const MIN_TASK_ENTRIES: usize = 1 << 14;
    const MIN_ENTRIES_PER_COUNTER: usize = 4;
    let task_entries = (lengths.clone().sum::<usize>() / MAX_TASKS)
        .max(MIN_TASK_ENTRIES)
        .max(MIN_ENTRIES_PER_COUNTER * counter_count);
    partition_by_cost(lengths, task_entries)
}

/// Splits `values` into consecutive slices of the given `lengths`.
pub fn split_by_lengths<T>(
    mut values: &mut [T],
    lengths: impl IntoIterator<Item = usize>,
) -> impl Iterator<Item = &mut [T]> {
    lengths
        .into_iter()
        .map(move |len| values.split_off_mut(..len).expect("lengths sum to at most values.len()"))
}

/// A thread pool that one job uses exclusively, so that no call queues behind another's fit.
pub struct Pool {
    threads: Arc<ThreadPool>,
    /// The process that spawned the threads.
    process_id: u32,
}

static IDLE_POOLS: Mutex<Vec<Pool>> = Mutex::new(Vec::new());

impl Pool {
    /// Returns an idle pool with `thread_count` threads, or creates one.
    pub fn acquire(thread_count: usize) -> Result<Self> {
        let process_id = std::process::id();
        let mut idle_pools = lock(&IDLE_POOLS);
        // Leak pools inherited through `fork`: they have no threads, so use or drop could deadlock.
        idle_pools.extract_if(.., |pool| pool.process_id != process_id).for_each(std::mem::forget);
        let has_thread_count = |pool: &Self| pool.threads.current_num_threads() == thread_count;
        if let Some(index) = idle_pools.iter().position(has_thread_count) {
            return Ok(idle_pools.remove(index));
        }
        let builder = rayon::ThreadPoolBuilder::new().thread_name(|index| format!("cofi-{index}"));
        Ok(Self { threads: Arc::new(builder.num_threads(thread_count).build()?), process_id })
    }

    /// Caches the pool for [`Pool::acquire`], evicting the oldest idle pool if the cache is full.
    pub fn release(self) {
        let mut idle_pools = lock(&IDLE_POOLS);
        if idle_pools.len() == MAX_IDLE_POOLS {
            idle_pools.remove(0);
        }
        idle_pools.push(self);
    }

    /// Creates a job for the calling thread to run. Nothing polls it, so it is never cancelled.
    pub fn create_job(&self) -> Job {
        Job { pool: Some(self.threads.clone()), ..Job::default() }
    }

    /// Runs `operation` on the pool while the calling thread polls `should_continue`, which cancels
    /// the job by returning false. It receives each progress report at most once, and always
    /// receives the last report of a successful job.
    pub fn run<R: Send>(
        &self,
        operation: impl FnOnce(&Job) -> Result<R> + Send,
        mut should_continue: impl FnMut(Option<Progress>) -> bool,
    ) -> Result<R> {
        let job = &self.create_job();
        let mut result = Err(Error::Cancelled);
        let result_slot = &mut result;
        // Nothing is sent: dropping `sender` signals completion, also after a panic.
        let (sender, receiver) = mpsc::channel::<()>();
        self.threads.in_place_scope(|scope| {
            scope.spawn(move |_| {
                *result_slot = operation(job);
                drop(sender);
            });
            while receiver.recv_timeout(POLL_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                if !should_continue(job.take_progress()) {
                    job.is_cancelled.store(true, Relaxed);
                    break;
                }
            }
        });
        let final_progress = job.take_progress();
        let has_succeeded = result.is_ok() && job.check_cancelled().is_ok();
        if has_succeeded && final_progress.is_some() && !should_continue(final_progress) {
            return Err(Error::Cancelled);
        }
        result
    }
}

/// Locks `mutex`, ignoring poisoning.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn map_returns_results_in_task_order() {
        let squares = Pool::acquire(3).unwrap().run(|job| job.map(0..100, |n| n * n), |_| true);
        assert_eq!(squares.unwrap(), (0..100).map(|n| n * n).collect::<Vec<_>>());
    }

    #[test]
    fn sort_values_sorts_across_parts() {
        let mut values: Vec<_> = (0..300_007u64).map(|n| (n * 7919 % 300_007) as f64).collect();
        Job::default().sort_values(&mut values).unwrap();
        assert!(values.into_iter().eq((0..300_007).map(f64::from)));
    }

    #[test]
    fn run_cancels_job_when_callback_returns_false() {
        let spin_until_cancelled = |job: &Job| -> Result<()> {
            loop {
                job.check_cancelled()?;
            }
        };
        let result = Pool::acquire(1).unwrap().run(spin_until_cancelled, |_| false);
        assert!(matches!(result, Err(Error::Cancelled)));
    }
}
