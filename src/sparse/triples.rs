//! Conversion of (user, item, value) triples to CSR matrices.

use std::ops::Range;

use super::counting_sort::{EntrySource, RowOrder, choose_partition_size, sort_into_rows};
use super::row::is_strictly_ascending;
use super::{Csr, DuplicatePolicy, Ratings, Side, Sides};
use crate::error::{Result, ensure};
use crate::real::Real;
use crate::runtime::{Job, chunk_ranges, split_by_lengths};

/// Entries in coordinate format, in any order and possibly with duplicate pairs.
#[derive(Clone, Copy)]
pub struct Triples<'a, T = f32> {
    indices: Sides<&'a [u32]>,
    values: &'a [T],
}

impl<'a, T: Real> Triples<'a, T> {
    pub fn new(users: &'a [u32], items: &'a [u32], values: &'a [T]) -> Result<Self> {
        let lengths = [users.len(), items.len(), values.len()];
        ensure!(
            lengths == [values.len(); 3],
            "users, items and values must have the same length, got {lengths:?}"
        );
        Ok(Self { indices: Sides { user: users, item: items }, values })
    }

    pub fn indices(&self, side: Side) -> &'a [u32] {
        self.indices[side]
    }

    pub fn values(&self) -> &'a [T] {
        self.values
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        let indices = Sides::from_fn(|side| &self.indices[side][range.clone()]);
        Self { indices, values: &self.values[range] }
    }

    /// Builds the matrix and its transpose. Input order affects only how duplicates are merged.
    pub fn to_ratings(
        &self,
        job: &Job,
        shape: Sides<usize>,
        policy: DuplicatePolicy,
    ) -> Result<Ratings<T>> {
        Ratings::from_rows(job, Side::User, self.to_user_rows(job, shape, policy)?)
    }

    /// Builds only the matrix with one row per user.
    pub fn to_user_rows(
        &self,
        job: &Job,
        shape: Sides<usize>,
        policy: DuplicatePolicy,
    ) -> Result<Csr<T>> {
        let entry_count = self.values.len();
        let partitions: Vec<_> = chunk_ranges(entry_count, choose_partition_size(entry_count))
            .map(|range| self.slice(range))
            .collect();
        let max_items = job.map(&partitions, |rows| rows.indices.item.iter().copied().max())?;
        if let Some(item) = max_items.into_iter().flatten().max() {
            let item_count = shape.item;
            ensure!(
                (item as usize) < item_count,
                "index {item} is out of range for {item_count} rows"
            );
        }
        let by_item = RowOrder { key_bound: shape.item, get_key: |item| item };
        let (offsets, columns, values) = sort_into_rows(job, &partitions, shape.user, by_item)?;
        let mut user_rows = Csr { offsets, columns, values, column_count: shape.item };
        merge_duplicates(job, &mut user_rows, policy)?;
        Ok(user_rows)
    }
}

impl<T: Real> EntrySource<u32, T> for Triples<'_, T> {
    fn row_indices(&self) -> &[u32] {
        self.indices.user
    }

    fn load_entries(&self) -> impl Fn(usize) -> (u32, T) {
        let (items, values) = (self.indices.item, self.values);
        move |index| (items[index], values[index])
    }
}

/// Applies `policy` in place to rows whose columns are sorted but may repeat.
fn merge_duplicates<T: Real>(
    job: &Job,
    matrix: &mut Csr<T>,
    policy: DuplicatePolicy,
) -> Result<()> {
    let row_ranges = matrix.partition_rows();
    let Csr { offsets, columns, values, .. } = matrix;
    let entry_ranges: Vec<_> =
        row_ranges.iter().map(|rows| offsets[rows.start]..offsets[rows.end]).collect();
    let lengths = || entry_ranges.iter().map(Range::len);
    let tasks = (row_ranges.iter().zip(split_by_lengths(columns, lengths())))
        .zip(split_by_lengths(values, lengths()));
    let ends_by_task = job.map(tasks, |((rows, columns), values)| {
        merge_block(&offsets[rows.start..=rows.end], columns, values, policy)
    })?;
    let mut output_len = 0;
    for ((rows, entries), ends) in row_ranges.iter().zip(entry_ranges).zip(ends_by_task) {
        let kept_entries = entries.start..entries.start + ends[ends.len() - 1];
        if output_len < entries.start {
            columns.copy_within(kept_entries.clone(), output_len);
            values.copy_within(kept_entries.clone(), output_len);
        }
        for (offset, end) in offsets[rows.start + 1..].iter_mut().zip(ends) {
            *offset = output_len + end;
        }
        output_len += kept_entries.len();
    }
    columns.truncate(output_len);
    values.truncate(output_len);
    columns.shrink_to_fit();
    values.shrink_to_fit();
    Ok(())
}

/// Merges the consecutive rows that `offsets` delimit, and moves them to the front of `columns` and
/// `values`, which start at `offsets[0]`. Returns the new end of each row.
fn merge_block<T: Real>(
    offsets: &[usize],
    columns: &mut [u32],
    values: &mut [T],
    policy: DuplicatePolicy,
) -> Vec<usize> {
    let mut output_len = 0;
    let merge_row = |bounds: &[usize]| {
        let (entries, output_start) = (bounds[0] - offsets[0]..bounds[1] - offsets[0], output_len);
        let row_values = values[entries.clone()].iter();
        let is_unchanged = output_len == entries.start
            && is_strictly_ascending(&columns[entries.clone()])
            && !row_values.fold(false, |result, &value| result | policy.ignores(value));
        if is_unchanged {
            output_len = entries.end;
            return output_len;
        }
        for entry in entries {
            if policy.ignores(values[entry]) {
                continue;
            }
            if output_len > output_start && columns[output_len - 1] == columns[entry] {
                values[output_len - 1] = policy.merge(values[output_len - 1], values[entry]);
            } else {
                (columns[output_len], values[output_len]) = (columns[entry], values[entry]);
                output_len += 1;
            }
        }
        output_len
    };
    offsets.windows(2).map(merge_row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPE: Sides<usize> = Sides { user: 3, item: 2 };

    fn build_ratings(policy: DuplicatePolicy) -> Ratings {
        let triples = Triples::new(&[2, 0, 2, 0], &[1, 1, 1, 0], &[1.0, 2.0, 3.0, 0.0]).unwrap();
        triples.to_ratings(&Job::default(), SHAPE, policy).unwrap()
    }

    #[test]
    fn latest_policy_keeps_last_value_in_both_matrices() {
        let ratings = build_ratings(DuplicatePolicy::Latest);
        assert_eq!(ratings.user.into_parts(), (vec![0, 2, 2, 3], vec![0, 1, 1], vec![0., 2., 3.]));
        assert_eq!(ratings.item.into_parts(), (vec![0, 1, 3], vec![0, 0, 2], vec![0., 2., 3.]));
    }

    #[test]
    fn sum_policy_adds_duplicates_and_drops_zeros() {
        let user_rows = build_ratings(DuplicatePolicy::Sum).user;
        assert_eq!(user_rows.into_parts(), (vec![0, 1, 1, 2], vec![1, 1], vec![2., 4.]));
    }

    #[test]
    fn to_ratings_rejects_out_of_range_index() {
        for (users, items) in [([3], [0]), ([0], [2])] {
            let triples = Triples::new(&users, &items, &[1.0]).unwrap();
            assert!(triples.to_ratings(&Job::default(), SHAPE, DuplicatePolicy::Latest).is_err());
        }
    }
}
