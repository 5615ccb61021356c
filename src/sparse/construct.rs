//! Row-by-row construction of CSR matrices.

use super::{Csr, SparseRow, accumulate_offsets};
use crate::error::Result;
use crate::memory::{allocate_zeroed, copy_slice};
use crate::real::Real;
use crate::runtime::{Job, chunk_ranges, split_by_lengths};

/// Appends rows to a [`Csr`], and validates it at the end.
pub struct CsrBuilder<T = f32>(Csr<T>);

impl<T: Real> CsrBuilder<T> {
    pub fn new(column_count: usize, entry_capacity: usize) -> Result<Self> {
        let (mut columns, mut values) =
            (allocate_zeroed(entry_capacity)?, allocate_zeroed(entry_capacity)?);
        columns.clear();
        values.clear();
        Ok(Self(Csr { offsets: vec![0], columns, values, column_count }))
    }

    /// Appends `row` with `map_column`, which must be strictly increasing, applied to its columns.
    pub fn push(&mut self, row: SparseRow<T>, map_column: impl Fn(u32) -> u32) {
        let Csr { offsets, columns, values, .. } = &mut self.0;
        columns.extend(row.columns.iter().map(|&column| map_column(column)));
        values.extend_from_slice(row.values);
        offsets.push(columns.len());
    }

    pub fn finish(self) -> Result<Csr<T>> {
        Csr::new(self.0.offsets, self.0.columns, self.0.values, self.0.column_count)
    }
}

impl<T: Real> Csr<T> {
    /// The rows of all `blocks`, which have `column_count` columns.
    pub fn concatenate(job: &Job, blocks: Vec<Self>, column_count: usize) -> Result<Self> {
        let offsets = accumulate_offsets(blocks.iter().flat_map(Self::iter).map(|row| row.len()));
        let lengths: Vec<_> = blocks.iter().map(Self::entry_count).collect();
        let mut columns = allocate_zeroed(lengths.iter().sum())?;
        let mut values = allocate_zeroed(columns.len())?;
        let outputs = split_by_lengths(&mut columns, lengths.clone())
            .zip(split_by_lengths(&mut values, lengths));
        job.map(blocks.into_iter().zip(outputs), |(block, (columns, values))| {
            columns.copy_from_slice(&block.columns);
            values.copy_from_slice(&block.values);
        })?;
        Ok(Self { offsets, columns, values, column_count })
    }
}

impl Csr {
    /// Each of `rows` lists its `(column, value)` entries in ascending column order.
    pub fn from_row_entries<'a>(
        rows: impl IntoIterator<Item = &'a Vec<(u32, f32)>> + Clone,
        column_count: usize,
    ) -> Result<Self> {
        let offsets = accumulate_offsets(rows.clone().into_iter().map(Vec::len));
        let entry_count = offsets[offsets.len() - 1];
        let (mut columns, mut values) =
            (allocate_zeroed(entry_count)?, allocate_zeroed(entry_count)?);
        let outputs = columns.iter_mut().zip(&mut values);
        for ((column, value), &entry) in outputs.zip(rows.into_iter().flatten()) {
            (*column, *value) = entry;
        }
        Self::new(offsets, columns, values, column_count)
    }

    /// Calls `compute_row(row_index)` in parallel. It may return the entries in any order.
    pub fn from_fn(
        job: &Job,
        row_count: usize,
        column_count: usize,
        compute_row: impl Fn(usize) -> Vec<(u32, f32)> + Sync,
    ) -> Result<Self> {
        let task_rows = (row_count / 128).clamp(64, 512);
        let compute_sorted_row = |row_index| {
            let mut entries = compute_row(row_index);
            entries.sort_unstable_by_key(|&(column, _)| column);
            entries
        };
        let blocks = job.try_map(chunk_ranges(row_count, task_rows), |rows| {
            Self::from_row_entries(&rows.map(compute_sorted_row).collect::<Vec<_>>(), column_count)
        })?;
        Self::concatenate(job, blocks, column_count)
    }

    /// A copy with `transform` of each value, which must be finite.
    pub fn convert_values(&self, job: &Job, transform: impl Fn(f32) -> f32 + Sync) -> Result<Self> {
        const TASK_ENTRIES: usize = 1 << 16;
        let mut columns = allocate_zeroed(self.entry_count())?;
        let tasks = columns.chunks_mut(TASK_ENTRIES).zip(self.columns.chunks(TASK_ENTRIES));
        job.map(tasks, |(output, input)| output.copy_from_slice(input))?;
        let values = self.map_values(job, |_, _, value| transform(value))?;
        Ok(Self { offsets: copy_slice(&self.offsets)?, columns, values, ..*self })
    }

    /// Returns `transform(row, column, value)` for each entry, in the order of [`Csr::values`].
    pub fn map_values(
        &self,
        job: &Job,
        transform: impl Fn(usize, usize, f32) -> f32 + Sync,
    ) -> Result<Vec<f32>> {
        let mut outputs = allocate_zeroed(self.entry_count())?;
        let row_ranges = self.partition_rows();
        let lengths =
            row_ranges.iter().map(|rows| self.offsets[rows.end] - self.offsets[rows.start]);
        let tasks = row_ranges.iter().cloned().zip(split_by_lengths(&mut outputs, lengths));
        job.map(tasks, |(rows, outputs)| {
            let outputs_by_row =
                split_by_lengths(outputs, rows.clone().map(|row| self.row(row).len()));
            for (row, outputs) in rows.zip(outputs_by_row) {
                for (output, (column, value)) in outputs.iter_mut().zip(self.row(row).iter()) {
                    *output = transform(row, column as usize, value);
                }
            }
        })?;
        Ok(outputs)
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            offsets: copy_slice(&self.offsets)?,
            columns: copy_slice(&self.columns)?,
            values: copy_slice(&self.values)?,
            column_count: self.column_count,
        })
    }
}
