//! The learned parameters of the users or of the items.

use std::iter::repeat_n;
use std::ops::Range;

use crate::dense::PaddedMatrix;
use crate::error::{Result, ensure};
use crate::memory::{allocate_zeroed, copy_slice};
use crate::random;
use crate::runtime::{Job, chunk_ranges, split_by_lengths};
use crate::sparse::Sides;

/// The key of each row's random draws, which is a hash of its id.
pub type RowKeys<'a> = Sides<&'a [u32]>;

/// One row per user or item. The factor score of a pair is the dot product of their vectors plus
/// both biases.
pub struct Factors {
    pub vectors: PaddedMatrix,
    pub bias: Vec<f32>,
    /// Solver-specific values for each row. It may have no columns.
    pub state: PaddedMatrix,
}

/// One row of [`Factors`]. The slices include padding.
#[derive(Clone, Copy)]
pub struct RowRef<'a> {
    pub vector: &'a [f32],
    pub bias: f32,
    pub state: &'a [f32],
}

/// The mutable form of [`RowRef`].
pub struct RowMut<'a> {
    pub vector: &'a mut [f32],
    pub bias: &'a mut f32,
    pub state: &'a mut [f32],
}

impl RowMut<'_> {
    pub fn as_ref(&self) -> RowRef<'_> {
        RowRef { vector: self.vector, bias: *self.bias, state: self.state }
    }

    pub fn assign(&mut self, source: RowRef) {
        self.vector.copy_from_slice(source.vector);
        *self.bias = source.bias;
        self.state.copy_from_slice(source.state);
    }
}

impl Factors {
    pub fn new(vectors: PaddedMatrix, bias: Vec<f32>, state: PaddedMatrix) -> Result<Self> {
        let row_counts = [vectors.row_count(), bias.len(), state.row_count()];
        ensure!(
            row_counts == [bias.len(); 3],
            "vectors, bias and state must have the same number of rows, got {row_counts:?}"
        );
        Ok(Self { vectors, bias, state })
    }

    pub fn zeros(row_count: usize, factor_count: usize, state_column_count: usize) -> Result<Self> {
        Self::new(
            PaddedMatrix::zeros(row_count, factor_count)?,
            allocate_zeroed(row_count)?,
            PaddedMatrix::zeros(row_count, state_column_count)?,
        )
    }

    pub fn try_clone(&self) -> Result<Self> {
        Self::new(self.vectors.try_clone()?, copy_slice(&self.bias)?, self.state.try_clone()?)
    }

    /// Copies `rows` into new factors. They must have the same column counts as `self`.
    pub fn collect_rows<'a>(
        &self,
        rows: impl ExactSizeIterator<Item = RowRef<'a>>,
    ) -> Result<Self> {
        let mut factors =
            Self::zeros(rows.len(), self.vectors.column_count(), self.state.column_count())?;
        rows.enumerate().for_each(|(index, row)| factors.row_mut(index).assign(row));
        Ok(factors)
    }

    pub fn row_count(&self) -> usize {
        self.bias.len()
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> RowRef<'_> {
        let (vector, state) = (self.vectors.row(index), self.state.row(index));
        RowRef { vector, bias: self.bias[index], state }
    }

    #[inline]
    pub fn row_mut(&mut self, index: usize) -> RowMut<'_> {
        let (vector, state) = (self.vectors.row_mut(index), self.state.row_mut(index));
        RowMut { vector, bias: &mut self.bias[index], state }
    }

    /// Returns an iterator of `(row_index, row)` for each of `row_ranges`, which must be consecutive
    /// and start at 0.
    pub fn split_mut(
        &mut self,
        row_ranges: &[Range<usize>],
    ) -> impl Iterator<Item = impl Iterator<Item = (usize, RowMut<'_>)> + Send> {
        let iter_lengths =
            move |width: usize| row_ranges.iter().map(move |rows| rows.len() * width);
        let (vector_width, state_width) = (self.vectors.padded_width(), self.state.padded_width());
        let vectors = split_by_lengths(self.vectors.values_mut(), iter_lengths(vector_width));
        let states = split_by_lengths(self.state.values_mut(), iter_lengths(state_width));
        let blocks = vectors.zip(split_by_lengths(&mut self.bias, iter_lengths(1))).zip(states);
        row_ranges.iter().cloned().zip(blocks).map(move |(rows, ((vectors, biases), states))| {
            let vectors = split_by_lengths(vectors, repeat_n(vector_width, rows.len()));
            let states = split_by_lengths(states, repeat_n(state_width, rows.len()));
            let fields = vectors.zip(biases).zip(states);
            rows.zip(fields.map(|((vector, bias), state)| RowMut { vector, bias, state }))
        })
    }

    /// Draws the vector of each row with a nonzero `row_lengths` from N(0, std_dev² I).
    pub fn randomize(
        &mut self,
        job: &Job,
        row_lengths: &[u32],
        row_keys: &[u32],
        seed: u64,
        stream: u64,
        std_dev: f32,
    ) -> Result<()> {
        const ROWS_PER_TASK: usize = 1024;
        let factor_count = self.vectors.column_count();
        let row_ranges: Vec<_> = chunk_ranges(self.row_count(), ROWS_PER_TASK).collect();
        job.map(self.split_mut(&row_ranges), |rows| {
            for (index, row) in rows.filter(|(index, _)| row_lengths[*index] > 0) {
                let mut generator = random::create_generator(seed, stream, row_keys[index]);
                random::fill_normal(&mut generator, std_dev, &mut row.vector[..factor_count]);
            }
        })?;
        Ok(())
    }
}
