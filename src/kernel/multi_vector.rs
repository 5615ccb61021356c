//! Dot products and weighted sums for a few vectors at once, which share each load of a row.

use fearless_simd::{dispatch, f32x16, prelude::*};

use super::level::get_dispatch_level;
use super::prefetch::prefetch_slice;
use super::simd::load;

/// Calls `visit(index, dots)` with the dot products of each of `rows` with all `vectors`. All have
/// the same length, a whole number of cache lines.
#[inline]
pub fn for_each_row_dots<'a, const COUNT: usize>(
    vectors: [&[f32]; COUNT],
    rows: impl ExactSizeIterator<Item = &'a [f32]>,
    visit: impl FnMut(usize, [f32; COUNT]),
) {
    // Several rows at a time give enough independent sums to hide the latency of the additions.
    dispatch!(get_dispatch_level(), simd => if COUNT == 1 {
        for_each_row_dots_simd::<_, COUNT, 4>(simd, vectors, rows, visit)
    } else {
        for_each_row_dots_simd::<_, COUNT, 2>(simd, vectors, rows, visit)
    });
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
fn for_each_row_dots_simd<'a, S: Simd, const COUNT: usize, const ROWS: usize>(
    simd: S,
    vectors: [&[f32]; COUNT],
    mut rows: impl ExactSizeIterator<Item = &'a [f32]>,
    mut visit: impl FnMut(usize, [f32; COUNT]),
) {
    let (row_count, chunk_count) = (rows.len(), vectors[0].len() / S::f32s::LEN);
    let vectors = vectors.map(|vector| &vector[..chunk_count * S::f32s::LEN]);
    for start in (0..row_count).step_by(ROWS) {
        // The last group is padded with a vector.
        let mut group = [vectors[0]; ROWS];
        for row in 0..ROWS {
            group[row] = &rows.next().unwrap_or(vectors[0])[..chunk_count * S::f32s::LEN];
        }
        let mut sums = [[S::f32s::splat(simd, 0.0); COUNT]; ROWS];
        for chunk in 0..chunk_count {
            let offset = chunk * S::f32s::LEN;
            for row in 0..ROWS {
                let values = load(simd, group[row], offset);
                for k in 0..COUNT {
                    sums[row][k] = load(simd, vectors[k], offset).mul_add(values, sums[row][k]);
                }
            }
        }
        for row in 0..ROWS {
            let mut dots = [0.0; COUNT];
            for k in 0..COUNT {
                dots[k] = sums[row][k].reduce_sum();
            }
            if start + row < row_count {
                visit(start + row, dots);
            }
        }
    }
}

/// Adds Σ weights[k] × row to the k-th of the `COUNT` consecutive vectors in `sums`. The length of
/// a row is a whole number of cache lines.
pub fn accumulate_weighted_rows<const COUNT: usize>(
    rows: &[([f32; COUNT], &[f32])],
    sums: &mut [f32],
) {
    dispatch!(get_dispatch_level(), simd => accumulate_weighted_rows_simd(simd, rows, sums));
}

#[inline(always)]
fn accumulate_weighted_rows_simd<S: Simd, const COUNT: usize>(
    simd: S,
    rows: &[([f32; COUNT], &[f32])],
    sums: &mut [f32],
) {
    /// The rows of a block stay in the L1 cache for all of their lines.
    const BLOCK_SIZE: usize = 8;
    let width = sums.len() / COUNT;
    rows.iter().take(BLOCK_SIZE).for_each(|(_, row)| prefetch_slice(row));
    let mut later_rows = rows.iter().skip(BLOCK_SIZE);
    for block in rows.chunks(BLOCK_SIZE) {
        for offset in (0..width).step_by(16) {
            // One row per line of sums, so that the cache misses overlap with the arithmetic.
            if let Some((_, row)) = later_rows.next() {
                prefetch_slice(row);
            }
            let mut line_sums = [f32x16::splat(simd, 0.0); COUNT];
            for (k, sum) in line_sums.iter_mut().enumerate() {
                *sum = f32x16::from_slice(simd, &sums[k * width + offset..][..16]);
            }
            for (weights, row) in block {
                let values = f32x16::from_slice(simd, &row[offset..offset + 16]);
                for k in 0..COUNT {
                    line_sums[k] = values.mul_add(weights[k], line_sums[k]);
                }
            }
            for (k, sum) in line_sums.iter().enumerate() {
                sum.store_slice(&mut sums[k * width + offset..][..16]);
            }
        }
    }
}
