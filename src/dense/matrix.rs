//! Row-major matrices whose rows start on a cache line and are zero-padded to whole cache lines, so
//! that kernels never handle a partial SIMD vector.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, ShapeBuilder, s};

use crate::error::Result;
use crate::memory::allocate_zeroed;
use crate::real::Real;

pub const CACHE_LINE_BYTES: usize = 64;

/// Rounds `element_count` elements of type `T` up to whole cache lines.
pub const fn pad_to_cache_line<T>(element_count: usize) -> usize {
    element_count.next_multiple_of(CACHE_LINE_BYTES / size_of::<T>())
}

pub struct PaddedMatrix<T = f32> {
    storage: Vec<T>,
    /// The index of the first cache-aligned element of `storage`, where row 0 starts.
    start: usize,
    row_count: usize,
    column_count: usize,
}

impl<T: Real> PaddedMatrix<T> {
    pub fn zeros(row_count: usize, column_count: usize) -> Result<Self> {
        let value_count = row_count.saturating_mul(pad_to_cache_line::<T>(column_count));
        // One extra cache line allows for the alignment offset.
        let storage = allocate_zeroed::<T>(value_count.saturating_add(pad_to_cache_line::<T>(1)))?;
        let start = storage.as_ptr().align_offset(CACHE_LINE_BYTES);
        Ok(Self { storage, start, row_count, column_count })
    }

    pub fn from_array(array: ArrayView2<T>) -> Result<Self> {
        let mut matrix = Self::zeros(array.nrows(), array.ncols())?;
        // An array with no columns can have any number of rows; `take` skips the loop for it.
        for (index, row) in array.rows().into_iter().take(array.len()).enumerate() {
            row.assign_to(&mut matrix.row_mut(index)[..row.len()]);
        }
        Ok(matrix)
    }

    pub fn into_array(self) -> Array2<T> {
        let (row_count, column_count) = (self.row_count, self.column_count);
        self.into_array_with_shape(row_count, column_count)
    }

    /// Reinterprets the leading values as `row_count` padded rows of `column_count` columns, and
    /// removes the padding in place.
    pub fn into_array_with_shape(self, row_count: usize, column_count: usize) -> Array2<T> {
        let Self { mut storage, start, .. } = self;
        let padded_width = pad_to_cache_line::<T>(column_count);
        if column_count < padded_width {
            for row in 0..row_count {
                let source = start + row * padded_width;
                storage.copy_within(source..source + column_count, start + row * column_count);
            }
        }
        let values =
            Array1::from_vec(storage).slice_move(s![start..start + row_count * column_count]);
        values
            .into_shape_with_order((row_count, column_count))
            .expect("the length matches the shape")
    }

    pub fn as_array(&self) -> ArrayView2<'_, T> {
        // ndarray checks the strides against the slice length even if there are no rows.
        let strides = if self.row_count == 0 { (0, 0) } else { (self.padded_width(), 1) };
        let shape = (self.row_count, self.column_count).strides(strides);
        ArrayView2::from_shape(shape, &self.storage[self.start..])
            .expect("the storage holds all rows")
    }

    pub fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::zeros(self.row_count, self.column_count)?;
        copy.values_mut().copy_from_slice(self.values());
        Ok(copy)
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    pub fn column_count(&self) -> usize {
        self.column_count
    }

    /// The length of a row, including padding.
    pub fn padded_width(&self) -> usize {
        pad_to_cache_line::<T>(self.column_count)
    }

    /// All rows, including padding.
    pub fn values(&self) -> &[T] {
        &self.storage[self.start..][..self.row_count * self.padded_width()]
    }

    pub fn values_mut(&mut self) -> &mut [T] {
        let value_count = self.row_count * self.padded_width();
        &mut self.storage[self.start..][..value_count]
    }

    /// One row, including padding.
    #[inline]
    pub fn row(&self, index: usize) -> &[T] {
        self.view().row(index)
    }

    #[inline]
    pub fn row_mut(&mut self, index: usize) -> &mut [T] {
        let padded_width = self.padded_width();
        &mut self.values_mut()[index * padded_width..][..padded_width]
    }

    #[inline]
    pub fn view(&self) -> MatrixView<'_, T> {
        MatrixView::new(self.values(), self.padded_width())
    }
}

/// A borrowed [`PaddedMatrix`], or a range of its columns.
#[derive(Clone, Copy)]
pub struct MatrixView<'a, T = f32> {
    values: &'a [T],
    row_stride: usize,
    padded_width: usize,
}

impl<'a, T> MatrixView<'a, T> {
    #[inline(always)]
    pub fn new(values: &'a [T], padded_width: usize) -> Self {
        assert_eq!(
            padded_width,
            pad_to_cache_line::<T>(padded_width),
            "rows must be whole cache lines"
        );
        Self { values, row_stride: padded_width, padded_width }
    }

    /// Returns a view of `columns`, which must span whole cache lines.
    pub fn slice_columns(self, columns: Range<usize>) -> Self {
        assert!(columns.end <= self.padded_width);
        Self {
            row_stride: self.row_stride,
            ..Self::new(&self.values[columns.start..], columns.len())
        }
    }

    #[inline(always)]
    pub fn padded_width(&self) -> usize {
        self.padded_width
    }

    pub fn row_count(&self) -> usize {
        self.values.len().div_ceil(self.row_stride.max(1))
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &'a [T] {
        &self.values[index * self.row_stride..][..self.padded_width]
    }

    /// The element offset of a row. Does not check that `index` is in bounds.
    #[inline(always)]
    pub(crate) fn row_offset(&self, index: usize) -> usize {
        index * self.row_stride
    }

    /// The address of a row. It is valid for reads only if `has_rows(index + 1)`.
    #[inline(always)]
    pub(crate) fn row_pointer(&self, index: usize) -> *const T {
        self.values.as_ptr().wrapping_add(self.row_offset(index))
    }

    /// The underlying slice, which starts at row 0.
    #[inline(always)]
    pub(crate) fn values(&self) -> &'a [T] {
        self.values
    }

    /// Whether rows `0..row_count` are in bounds.
    #[inline(always)]
    pub(crate) fn has_rows(&self, row_count: usize) -> bool {
        row_count == 0 || (row_count - 1) * self.row_stride + self.padded_width <= self.values.len()
    }
}
