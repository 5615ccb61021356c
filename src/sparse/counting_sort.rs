//! The parallel, stable sort that groups entries into rows.
//!
//! A direct scatter would miss the cache for every entry. So the entries first go to a few hundred
//! *buckets* of consecutive rows, and each bucket is then sorted within the cache. A bucket is a
//! run of *cells*, which are equal ranges of rows, so that skewed data has even buckets too.

use std::ops::Range;

use bytemuck::Zeroable;

use crate::dense::CACHE_LINE_BYTES;
use crate::error::{Error, Result};
use crate::memory::{allocate_zeroed, prefetch_line};
use crate::runtime::{Job, chunk_ranges, split_by_lengths};

/// The number of partitions, and of buckets, of a large input.
const TASK_COUNT: usize = 128;
const MIN_TASK_ENTRIES: usize = 1 << 13;
/// A bucket ends with the cell that takes it to this size.
const MAX_BUCKET_ENTRIES: usize = 1 << 17;
/// The low 16 bits of a row index identify the row within its bucket.
const MAX_BUCKET_ROWS: usize = 1 << 16;
const CELL_COUNT: usize = 1 << 12;
const MAX_DIGIT_BITS: u32 = 11;

pub trait Element: Copy + Zeroable + Send + Sync {}

impl<T: Copy + Zeroable + Send + Sync> Element for T {}

/// One partition of the entries to sort.
pub trait EntrySource<C, V>: Sync {
    /// The output row of each entry. Every call must return the same values.
    fn row_indices(&self) -> &[u32];

    /// Returns the function from an index of [`Self::row_indices`] to that entry's column and value.
    fn load_entries(&self) -> impl Fn(usize) -> (C, V);
}

/// The number of entries that each partition should have.
pub fn choose_partition_size(entry_count: usize) -> usize {
    (entry_count / TASK_COUNT).max(MIN_TASK_ENTRIES)
}

/// The order of the entries within each output row. Ties keep the input order.
pub struct RowOrder<F> {
    /// An exclusive upper bound on the keys. With 0 or 1, the keys are never computed.
    pub key_bound: usize,
    pub get_key: F,
}

impl<C> RowOrder<fn(C) -> u32> {
    pub const INPUT: Self = Self { key_bound: 0, get_key: |_| 0 };
}

/// Returns the offsets of the rows, and the columns and values of their entries.
pub fn sort_into_rows<C: Element, V: Element>(
    job: &Job,
    partitions: &[impl EntrySource<C, V>],
    row_count: usize,
    order: RowOrder<impl Fn(C) -> u32 + Sync>,
) -> Result<(Vec<usize>, Vec<C>, Vec<V>)> {
    let layout = BucketLayout::new(job, partitions, row_count)?;
    let (mut row_tags, mut columns, mut values) = layout.scatter_entries(job, partitions)?;
    let mut offsets = allocate_zeroed(row_count + 1)?;
    let lengths = || layout.buckets.iter().map(|bucket| bucket.entries.len());
    let row_counts = layout.buckets.iter().map(|bucket| bucket.rows.len());
    let tasks = (layout.buckets.iter().zip(split_by_lengths(&mut offsets[1..], row_counts)))
        .zip(split_by_lengths(&mut row_tags, lengths()))
        .zip(split_by_lengths(&mut columns, lengths()))
        .zip(split_by_lengths(&mut values, lengths()));
    job.try_map(tasks, |((((bucket, row_ends), row_tags), columns), values)| {
        bucket.sort_entries(&order, row_tags, columns, values, row_ends)
    })?;
    Ok((offsets, columns, values))
}

struct Bucket {
    rows: Range<usize>,
    entries: Range<usize>,
}

struct BucketLayout {
    /// The cell of a row is its index shifted right by this many bits.
    cell_shift: u32,
    bucket_by_cell: Vec<u32>,
    buckets: Vec<Bucket>,
    /// The index at which each partition starts to write in each bucket.
    cursors_by_partition: Vec<Vec<usize>>,
}

/// A pointer to an output array that several tasks write to.
struct SharedPointer<T>(*mut T);

// SAFETY: its only user, `scatter_entries`, writes through it at indices that are disjoint between
// tasks, and reads nothing until all tasks have finished.
unsafe impl<T: Send> Sync for SharedPointer<T> {}

impl BucketLayout {
    fn new<C, V>(
        job: &Job,
        partitions: &[impl EntrySource<C, V>],
        row_count: usize,
    ) -> Result<Self> {
        let rows_per_cell = row_count.div_ceil(CELL_COUNT).next_power_of_two().min(MAX_BUCKET_ROWS);
        let (cell_shift, cell_count) = (rows_per_cell.ilog2(), row_count.div_ceil(rows_per_cell));
        let counts_by_partition = job.try_map(partitions, |partition| {
            let rows = partition.row_indices();
            let max_row = rows.iter().copied().max();
            if let Some(row) = max_row.filter(|&row| row as usize >= row_count) {
                return Err(Error::Invalid(format!(
                    "index {row} is out of range for {row_count} rows"
                )));
            }
            let mut counts = vec![0; cell_count];
            assign_slots(rows, |row| (row >> cell_shift) as usize, &mut counts, |_, _| ());
            Ok(counts)
        })?;
        let mut cell_sizes = vec![0; cell_count];
        for counts in &counts_by_partition {
            cell_sizes.iter_mut().zip(counts).for_each(|(size, &count)| *size += count);
        }

        let bucket_size = choose_partition_size(cell_sizes.iter().sum()).min(MAX_BUCKET_ENTRIES);
        let (mut buckets, mut bucket_by_cell) = (Vec::<Bucket>::new(), Vec::new());
        let mut entry_count = 0;
        for (rows, size) in chunk_ranges(row_count, rows_per_cell).zip(cell_sizes) {
            match buckets.last_mut() {
                Some(last)
                    if last.entries.len() < bucket_size && last.rows.len() < MAX_BUCKET_ROWS =>
                {
                    (last.rows.end, last.entries.end) = (rows.end, entry_count + size);
                }
                _ => buckets.push(Bucket { rows, entries: entry_count..entry_count + size }),
            }
            entry_count += size;
            bucket_by_cell.push(buckets.len() as u32 - 1);
        }

        let mut cursors: Vec<_> = buckets.iter().map(|bucket| bucket.entries.start).collect();
        let take_cursors = |counts: &Vec<usize>| {
            let starts = cursors.clone();
            for (cursor, Bucket { rows, .. }) in cursors.iter_mut().zip(&buckets) {
                let cells = rows.start >> cell_shift..rows.end.div_ceil(rows_per_cell);
                *cursor += counts[cells].iter().sum::<usize>();
            }
            starts
        };
        let cursors_by_partition = counts_by_partition.iter().map(take_cursors).collect();
        Ok(Self { cell_shift, bucket_by_cell, buckets, cursors_by_partition })
    }

    /// Returns the low 16 bits of the row index, the column and the value of each entry, grouped by
    /// bucket. `partitions` are those that the layout was built from.
    fn scatter_entries<C: Element, V: Element>(
        &self,
        job: &Job,
        partitions: &[impl EntrySource<C, V>],
    ) -> Result<(Vec<u16>, Vec<C>, Vec<V>)> {
        let entry_count = self.buckets.last().map_or(0, |bucket| bucket.entries.end);
        let mut row_tags = allocate_mapped::<u16>(job, entry_count)?;
        let mut columns = allocate_mapped::<C>(job, entry_count)?;
        let mut values = allocate_mapped::<V>(job, entry_count)?;
        let outputs = &(
            SharedPointer(row_tags.as_mut_ptr()),
            SharedPointer(columns.as_mut_ptr()),
            SharedPointer(values.as_mut_ptr()),
        );
        job.map(partitions.iter().zip(&self.cursors_by_partition), move |(partition, cursors)| {
            let (row_tags, columns, values) = (outputs.0.0, outputs.1.0, outputs.2.0);
            let (rows, get_entry) = (partition.row_indices(), partition.load_entries());
            let (bucket_by_cell, cell_shift) = (&self.bucket_by_cell[..], self.cell_shift);
            let get_bucket = |row: u32| bucket_by_cell[(row >> cell_shift) as usize] as usize;
            assign_slots(rows, get_bucket, &mut cursors.clone(), |source_index, index| {
                let (row, (column, value)) = (rows[source_index], get_entry(source_index));
                assert!(index < entry_count);
                // There are more streams than the hardware prefetcher tracks.
                prefetch_line(row_tags.wrapping_add(index).wrapping_byte_add(CACHE_LINE_BYTES));
                prefetch_line(columns.wrapping_add(index).wrapping_byte_add(CACHE_LINE_BYTES));
                prefetch_line(values.wrapping_add(index).wrapping_byte_add(CACHE_LINE_BYTES));
                // SAFETY: the arrays have `entry_count` elements, so the writes are in bounds. This
                // partition has an exclusive range in each bucket, with one index for each of its
                // `row_indices` in that bucket, so no two tasks write the same index.
                unsafe {
                    row_tags.add(index).write(row as u16);
                    columns.add(index).write(column);
                    values.add(index).write(value);
                }
            });
        })?;
        Ok((row_tags, columns, values))
    }
}

/// Zeros whose pages are mapped in parallel. Every task of a scatter starts on all pages at once, and
/// each thread would clear a huge page that only one of them gets to map.
pub fn allocate_mapped<T: Zeroable + Send>(job: &Job, len: usize) -> Result<Vec<T>> {
    const PAGE_BYTES: usize = 4 << 10;
    const TASK_PAGES: usize = 1 << 9;
    let mut values = allocate_zeroed(len)?;
    if let Some(page_len) = PAGE_BYTES.checked_div(size_of::<T>()) {
        job.map(values.chunks_mut(TASK_PAGES * page_len), |chunk| {
            chunk.iter_mut().step_by(page_len).for_each(|value| *value = T::zeroed());
        })?;
    }
    Ok(values)
}

impl Bucket {
    /// A least-significant-digit radix sort: by each digit of the key, and then by row.
    fn sort_entries<C: Element, V: Element>(
        &self,
        order: &RowOrder<impl Fn(C) -> u32>,
        row_tags: &[u16],
        columns: &mut [C],
        values: &mut [V],
        row_ends: &mut [usize],
    ) -> Result<()> {
        let mut entries = allocate_zeroed::<(u16, C, V)>(row_tags.len())?;
        let inputs = row_tags.iter().zip(&*columns).zip(&*values);
        for (entry, ((&tag, &column), &value)) in entries.iter_mut().zip(inputs) {
            *entry = (tag.wrapping_sub(self.rows.start as u16), column, value);
        }
        let key_bits = order.key_bound.next_power_of_two().ilog2();
        if key_bits > 0 {
            let digit_bits = key_bits.div_ceil(key_bits.div_ceil(MAX_DIGIT_BITS));
            let mut sorted = allocate_zeroed(entries.len())?;
            for shift in (0..key_bits).step_by(digit_bits as usize) {
                let mut ends = vec![0; 1 << digit_bits];
                let mask = ends.len() - 1;
                let get_digit =
                    |entry: (u16, C, V)| ((order.get_key)(entry.1) >> shift) as usize & mask;
                scatter_by_key(&entries, get_digit, &mut ends, |index, entry| {
                    sorted[index] = entry
                });
                std::mem::swap(&mut entries, &mut sorted);
            }
        }
        scatter_by_key(
            &entries,
            |entry| entry.0.into(),
            row_ends,
            |index, (_, column, value)| {
                (columns[index], values[index]) = (column, value);
            },
        );
        row_ends.iter_mut().for_each(|end| *end += self.entries.start);
        Ok(())
    }
}

/// A stable counting sort: calls `write(sorted_index, entry)` for each entry. `ends` has a zero for
/// each key, and receives the index after that key's last entry.
fn scatter_by_key<E: Copy>(
    entries: &[E],
    get_key: impl Fn(E) -> usize,
    ends: &mut [usize],
    mut write: impl FnMut(usize, E),
) {
    assign_slots(entries, &get_key, ends, |_, _| ());
    let mut start = 0;
    ends.iter_mut().for_each(|count| start += std::mem::replace(count, start));
    assign_slots(entries, get_key, ends, |source_index, index| write(index, entries[source_index]));
}

/// For each of `entries` in order, calls `visit(entry_index, cursor)` with the cursor of its key,
/// and increments that cursor.
///
/// Where speculative store bypass is disabled, as on many cloud hosts, a load waits for the address
/// of every earlier store. Batching each stage keeps the latencies from adding up.
#[inline(always)]
fn assign_slots<E: Copy>(
    entries: &[E],
    get_key: impl Fn(E) -> usize,
    cursors: &mut [usize],
    mut visit: impl FnMut(usize, usize),
) {
    const BATCH_SIZE: usize = 8;
    let mut take_slot = |key: usize| {
        cursors[key] += 1;
        cursors[key] - 1
    };
    let (batches, remainder) = entries.as_chunks::<BATCH_SIZE>();
    for (batch_index, batch) in batches.iter().enumerate() {
        let mut slots = [0; BATCH_SIZE];
        slots.iter_mut().zip(batch).for_each(|(slot, &entry)| *slot = get_key(entry));
        slots.iter_mut().for_each(|slot| *slot = take_slot(*slot));
        for (offset, &slot) in slots.iter().enumerate() {
            visit(batch_index * BATCH_SIZE + offset, slot);
        }
    }
    for (index, &entry) in (entries.len() - remainder.len()..).zip(remainder) {
        visit(index, take_slot(get_key(entry)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Row indices, and a column for each. An entry's value is its index in the whole input.
    struct Entries<'a>(&'a [u32], &'a [u32], usize);

    impl EntrySource<u32, usize> for Entries<'_> {
        fn row_indices(&self) -> &[u32] {
            self.0
        }

        fn load_entries(&self) -> impl Fn(usize) -> (u32, usize) {
            |index| (self.1[index], self.2 + index)
        }
    }

    #[test]
    fn sort_matches_a_stable_comparison_sort() {
        // The shapes have buckets of one row and of the most rows, and keys of 0 to 3 digits.
        let shapes = [(0, 0, 0), (1, 1, 30_000), (700, 5000, 60_000), (400_000, 1 << 31, 20_000)];
        for (row_count, column_count, entry_count) in shapes {
            let draw_skewed = |bound: usize, multiplier: f64| -> Vec<u32> {
                let fractions = (0..entry_count).map(|index| (index as f64 * multiplier).fract());
                fractions.map(|fraction| (fraction.powi(6) * bound as f64) as u32).collect()
            };
            let (rows, columns) =
                (draw_skewed(row_count, 0.618), draw_skewed(column_count, 0.4142));
            let partitions: Vec<_> = chunk_ranges(entry_count, 7001)
                .map(|range| Entries(&rows[range.clone()], &columns[range.clone()], range.start))
                .collect();
            let order = RowOrder { key_bound: column_count, get_key: |column| column };
            let (offsets, sorted_columns, indices) =
                sort_into_rows(&Job::default(), &partitions, row_count, order).unwrap();

            let mut expected = Vec::from_iter(0..entry_count);
            expected.sort_by_key(|&index| (rows[index], columns[index]));
            assert_eq!(indices, expected);
            assert!(sorted_columns.into_iter().eq(expected.iter().map(|&index| columns[index])));
            let find_start = |row| expected.partition_point(|&index| (rows[index] as usize) < row);
            assert!(offsets.into_iter().eq((0..=row_count).map(find_start)));
        }
    }
}
