//! The dense rows that the sparse kernels gather: a matrix, or a copy of it in 16 bits per element.
//!
//! Gathering is bound by cache and memory bandwidth once a matrix outgrows the L2 cache. The 16-bit
//! copy halves the traffic, at a relative error of at most 2⁻⁸ per element, as in bfloat16.

use fearless_simd::{dispatch, prelude::*};

use super::level::get_dispatch_level;
use super::simd::{Vector, load, splat, store};
use crate::dense::{MatrixView, PaddedMatrix, pad_to_cache_line};
use crate::error::Result;
use crate::real::Real;
use crate::runtime::Job;

/// A smaller matrix is gathered from the caches as fast as its copy would be decoded.
const MIN_PACKED_BYTES: usize = 2 << 20;
/// With fewer gathers of each row, packing costs more than it saves.
const MIN_GATHERS_PER_ROW: usize = 16;

/// How the elements of a row are stored.
pub(super) trait Encoding<T: Real>: Copy {
    /// The number of elements in one stored value.
    const ELEMENTS_PER_VALUE: usize;

    /// Decodes the first `N` SIMD vectors of elements from `values`.
    fn decode<S: Simd, const N: usize>(simd: S, values: &[T]) -> [Vector<T, S>; N];
}

#[derive(Clone, Copy)]
pub(super) struct Plain;

impl<T: Real> Encoding<T> for Plain {
    const ELEMENTS_PER_VALUE: usize = 1;

    #[inline(always)]
    fn decode<S: Simd, const N: usize>(simd: S, values: &[T]) -> [Vector<T, S>; N] {
        let lane_count = Vector::<T, S>::LEN;
        let (values, mut vectors) = (&values[..N * lane_count], [splat::<T, S>(simd, 0.0); N]);
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = load(simd, values, index * lane_count);
        }
        vectors
    }
}

/// One stored SIMD vector holds two consecutive vectors of f32: the second in the low 16 bits of
/// each lane, and the first in the high 16 bits. The first is read with the second's bits as its
/// low bits, which [`pack_row`] accounts for, so decoding both takes one shift.
#[derive(Clone, Copy)]
pub(super) struct Packed;

impl Encoding<f32> for Packed {
    const ELEMENTS_PER_VALUE: usize = 2;

    #[inline(always)]
    fn decode<S: Simd, const N: usize>(simd: S, values: &[f32]) -> [S::f32s; N] {
        let mut vectors = [splat::<f32, S>(simd, 0.0); N];
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = load(simd, values, index / 2 * S::f32s::LEN);
            if index % 2 == 1 {
                *vector = (vector.bitcast::<S::u32s>() << 16).bitcast();
            }
        }
        vectors
    }
}

#[inline(always)]
fn pack_row<S: Simd>(simd: S, row: &[f32], packed_row: &mut [f32]) {
    const HALF_ULP: u32 = 0x8000;
    let lane_count = S::f32s::LEN;
    for (index, pair) in row.chunks(2 * lane_count).enumerate() {
        let first: S::u32s = load(simd, pair, 0).bitcast();
        let low_bits = match pair.len() > lane_count {
            true => (load(simd, pair, lane_count).bitcast::<S::u32s>() + HALF_ULP) >> 16,
            false => S::u32s::splat(simd, 0),
        };
        // The nearest value that ends in `low_bits`. The `max` keeps a zero from borrowing the sign.
        let magnitude = ((first & 0x7fff_ffff) + HALF_ULP).max(low_bits) - low_bits;
        let bits = (first & 0x8000_0000) | (magnitude & 0xffff_0000) | low_bits;
        store::<f32, S>(bits.bitcast(), packed_row, index * lane_count);
    }
}

/// The rows of a matrix, stored in the form that is fastest to gather.
pub struct GatherTable<'a> {
    matrix: MatrixView<'a>,
    /// Its layout is specific to the selected SIMD level.
    packed: Option<PaddedMatrix>,
}

impl<'a> GatherTable<'a> {
    /// `gather_count` is the number of sparse entries that will refer to the rows of `matrix`. With
    /// 0, the table has full precision.
    pub fn new(job: &Job, matrix: MatrixView<'a>, gather_count: usize) -> Result<Self> {
        let (row_count, width) = (matrix.row_count(), matrix.padded_width());
        let should_pack = row_count * width * size_of::<f32>() >= MIN_PACKED_BYTES
            && gather_count >= MIN_GATHERS_PER_ROW * row_count
            && pad_to_cache_line::<f32>(width / 2) < width;
        if should_pack { Self::pack(job, matrix) } else { Ok(Self { matrix, packed: None }) }
    }

    fn pack(job: &Job, matrix: MatrixView<'a>) -> Result<Self> {
        let mut packed = PaddedMatrix::zeros(matrix.row_count(), matrix.padded_width() / 2)?;
        packed.for_each_row(job, |index, packed_row| {
            dispatch!(get_dispatch_level(), simd => pack_row(simd, matrix.row(index), packed_row));
        })?;
        Ok(Self { matrix, packed: Some(packed) })
    }

    #[inline]
    pub fn view(&self) -> TableView<'_> {
        TableView { matrix: self.matrix, packed: self.packed.as_ref().map(PaddedMatrix::view) }
    }
}

/// A borrowed [`GatherTable`].
#[derive(Clone, Copy)]
pub struct TableView<'a> {
    pub(super) matrix: MatrixView<'a>,
    pub(super) packed: Option<MatrixView<'a>>,
}

impl<'a> TableView<'a> {
    pub fn count_stored_bytes(self) -> usize {
        size_of_val(self.stored_values().values())
    }

    /// The values that the kernels read.
    #[inline(always)]
    pub(super) fn stored_values(self) -> MatrixView<'a> {
        self.packed.unwrap_or(self.matrix)
    }
}

impl<'a> From<MatrixView<'a>> for TableView<'a> {
    #[inline(always)]
    fn from(matrix: MatrixView<'a>) -> Self {
        Self { matrix, packed: None }
    }
}

/// Evaluates `$body` at the selected SIMD level, with `$rows` bound to the [`super::gather::Gather`]
/// of `$entries` in the [`TableView`] `$table`.
macro_rules! dispatch_gather {
    ($table:expr, $entries:expr, |$rows:ident| $body:expr) => {{
        use $crate::kernel::gather::Gather;
        let (table, level) = ($table, $crate::kernel::level::get_dispatch_level());
        match table.packed {
            Some(packed) => fearless_simd::dispatch!(level, simd => {
                let $rows = Gather::new_packed(simd, packed, table.matrix.padded_width(), $entries);
                $body
            }),
            None => fearless_simd::dispatch!(level, simd => {
                let $rows = Gather::new(simd, table.matrix, $entries);
                $body
            }),
        }
    }};
}
pub(super) use dispatch_gather;
