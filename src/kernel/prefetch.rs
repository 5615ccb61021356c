//! Software prefetching for the sparse kernels. It has no effect outside x86-64.

use super::TableView;
use crate::dense::CACHE_LINE_BYTES;
pub(super) use crate::memory::prefetch_line;
use crate::sparse::SparseRow;

/// How far ahead in a sparse row the kernels prefetch dense rows.
pub(super) const PREFETCH_DISTANCE_ENTRIES: usize = 32;
const FLOATS_PER_LINE: usize = CACHE_LINE_BYTES / size_of::<f32>();

#[inline(always)]
pub fn prefetch_slice<T>(values: &[T]) {
    let misalignment = values.as_ptr().addr() % CACHE_LINE_BYTES;
    for offset in (0..misalignment + size_of_val(values)).step_by(CACHE_LINE_BYTES) {
        prefetch_line(values.as_ptr().wrapping_byte_add(offset));
    }
}

/// Prefetches the columns and values of `row`.
#[inline]
pub fn prefetch_sparse_row(row: SparseRow) {
    prefetch_slice(row.columns());
    prefetch_slice(row.values());
}

/// Prefetches the first cache lines of `row`, without a branch on its length. The hardware
/// prefetcher follows a longer row.
#[inline(always)]
pub fn prefetch_row_start(row: SparseRow) {
    for offset in [0, FLOATS_PER_LINE, 2 * FLOATS_PER_LINE] {
        prefetch_line(row.columns().as_ptr().wrapping_add(offset));
        prefetch_line(row.values().as_ptr().wrapping_add(offset));
    }
}

/// Prefetches the row that lies `row_distance` rows after the padded row `vector` in its matrix.
/// The hardware prefetcher misses this sequential access when gathers are interleaved with it.
#[inline]
pub fn prefetch_vector_ahead(vector: &[f32], row_distance: usize) {
    for line in vector.chunks(FLOATS_PER_LINE) {
        prefetch_line(line.as_ptr().wrapping_add(row_distance * vector.len()));
    }
}

/// Prefetches the vectors and biases at the first `PREFETCH_DISTANCE_ENTRIES` of `indices`, which
/// the kernels' own prefetching does not cover.
#[inline(always)]
pub fn prefetch_vectors<'a>(vectors: impl Into<TableView<'a>>, biases: &[f32], indices: &[u32]) {
    let vectors = vectors.into().stored_values();
    for &index in indices.iter().take(PREFETCH_DISTANCE_ENTRIES) {
        prefetch_line(biases.as_ptr().wrapping_add(index as usize));
        for offset in (0..vectors.padded_width()).step_by(FLOATS_PER_LINE) {
            prefetch_line(vectors.row_pointer(index as usize).wrapping_add(offset));
        }
    }
}
