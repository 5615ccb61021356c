//! The inner loops of every sparse kernel: products with the dense rows y_j that the entries j of
//! one sparse row refer to.
//!
//! A *block* is one SIMD vector's worth of entries. Its dot products y_j·x form one vector, so
//! per-entry work (weights, a loss) is vectorized too. A *chunk* is a few blocks, whose rows are
//! still in the L1 cache when they are accumulated. A dense row is processed in *strips* of a few
//! SIMD vectors, which keeps x and the accumulators in registers for any number of factors.

use std::marker::PhantomData;
use std::ops::Range;

use fearless_simd::prelude::*;

use super::Entries;
use super::prefetch::{PREFETCH_DISTANCE_ENTRIES, prefetch_line};
use super::simd::{MAX_LANES, Vector, load, splat, store};
use super::table::{Encoding, Packed, Plain};
use crate::dense::{CACHE_LINE_BYTES, MatrixView};
use crate::real::Real;

/// A power of two, and a multiple of every lane count.
pub(super) const MAX_CHUNK_ENTRIES: usize = PREFETCH_DISTANCE_ENTRIES;
/// The rows of a chunk and those of the next, which are being prefetched, must share the L1 cache.
const MAX_CHUNK_BYTES: usize = 8 << 10;
/// The number of dot products in progress at once: enough to hide the latency of a multiply-add,
/// and few enough for their row addresses to stay in registers.
const GROUP_ENTRIES: usize = 8;

/// Whether `chunk` is in the sample from which a sum of positive terms over a long row is estimated.
/// The estimate is scaled to the weight of the whole row.
#[inline(always)]
pub(super) fn is_sampled_chunk(chunk: &Range<usize>) -> bool {
    const LEADING_ENTRIES: usize = 64;
    const PERIOD_ENTRIES: usize = 256;
    chunk.start < LEADING_ENTRIES || chunk.start % PERIOD_ENTRIES < MAX_CHUNK_ENTRIES
}

/// The dense rows that one sparse row refers to.
#[derive(Clone, Copy)]
pub(super) struct Gather<'a, S, T, E = Plain> {
    pub simd: S,
    pub entries: &'a Entries<T>,
    /// The number of elements in a dense row, including padding.
    pub width: usize,
    stored_values: MatrixView<'a, T>,
    padded_columns: &'a [u32],
    /// A power of two. It is also the prefetch distance.
    chunk_entries: usize,
    encoding: PhantomData<E>,
}

impl<'a, S: Simd, T: Real> Gather<'a, S, T> {
    #[inline(always)]
    pub fn new(simd: S, matrix: MatrixView<'a, T>, entries: &'a Entries<T>) -> Self {
        Self::from_stored_values(simd, matrix, matrix.padded_width(), entries)
    }
}

impl<'a, S: Simd> Gather<'a, S, f32, Packed> {
    #[inline(always)]
    pub fn new_packed(simd: S, packed: MatrixView<'a>, width: usize, entries: &'a Entries) -> Self {
        Self::from_stored_values(simd, packed, width, entries)
    }
}

/// Expands `$body` once per lane. The compiler does not unroll the equivalent loop, and would then
/// keep the accumulators in memory.
macro_rules! for_each_lane {
    (|$lane:ident| $body:expr) => {
        for_each_lane!($lane, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($lane:ident, $body:expr, $($index:literal)+) => {{$(
        if const { $index < Self::LANES } {
            let $lane: usize = $index;
            $body;
        }
    )+}};
}

/// Runs `$body` for each strip of a dense row, longest first. The strip starts at element
/// `$offset`, and the constant `$vector_count`, one of `$counts`, is its length in SIMD vectors.
macro_rules! for_each_strip {
    ($gather:expr, [$($counts:literal),+], |$offset:ident, $vector_count:ident| $body:expr) => {{
        let mut $offset = 0;
        $(
            // Rows are whole cache lines, and so is every strip.
            if const { ($counts * Self::LANES * size_of::<T>()).is_multiple_of(CACHE_LINE_BYTES) } {
                const $vector_count: usize = $counts;
                while $offset + $counts * Self::LANES <= $gather.width {
                    $body;
                    $offset += $counts * Self::LANES;
                }
            }
        )+
    }};
}

#[expect(clippy::needless_range_loop, reason = "constant ranges unroll into registers")]
impl<'a, S: Simd, T: Real, E: Encoding<T>> Gather<'a, S, T, E> {
    const LANES: usize = Vector::<T, S>::LEN;
    const MIN_CHUNK_ENTRIES: usize =
        if Self::LANES > GROUP_ENTRIES { Self::LANES } else { GROUP_ENTRIES };

    /// Panics unless every column of `entries` has a row of `width` elements in `stored_values`.
    #[inline(always)]
    fn from_stored_values(
        simd: S,
        stored_values: MatrixView<'a, T>,
        width: usize,
        entries: &'a Entries<T>,
    ) -> Self {
        assert!(
            stored_values.has_rows(entries.column_bound())
                && width <= stored_values.padded_width() * E::ELEMENTS_PER_VALUE,
            "a column index exceeds the row count, or the width exceeds that of the matrix"
        );
        let padded_columns = entries.padded_columns();
        let row_bytes = (width * size_of::<T>() / E::ELEMENTS_PER_VALUE).next_power_of_two();
        let chunk_entries = (MAX_CHUNK_BYTES >> row_bytes.ilog2())
            .clamp(Self::MIN_CHUNK_ENTRIES, MAX_CHUNK_ENTRIES);
        Self {
            simd,
            entries,
            width,
            stored_values,
            padded_columns,
            chunk_entries,
            encoding: PhantomData,
        }
    }

    /// For a kernel that accesses a second row of the same size for each entry.
    #[inline(always)]
    pub fn with_half_chunks(self) -> Self {
        Self { chunk_entries: (self.chunk_entries / 2).max(Self::MIN_CHUNK_ENTRIES), ..self }
    }

    /// The range of all entries.
    #[inline(always)]
    pub fn entry_range(&self) -> Range<usize> {
        0..self.entries.len()
    }

    /// The entry range of each chunk.
    #[inline(always)]
    pub fn iter_chunks(&self) -> impl Iterator<Item = Range<usize>> + use<S, T, E> {
        let (entry_count, shift) = (self.entries.len(), self.chunk_entries.ilog2());
        (0..(entry_count + self.chunk_entries - 1) >> shift)
            .map(move |index| index << shift..entry_count.min((index + 1) << shift))
    }

    /// The first entry of each block of `range`.
    #[inline(always)]
    pub fn iter_blocks(&self, range: &Range<usize>) -> impl Iterator<Item = usize> + use<S, T, E> {
        let start = range.start;
        (0..range.len().div_ceil(Self::LANES)).map(move |index| start + index * Self::LANES)
    }

    /// The sum of the weights of a chunk's entries.
    #[inline(always)]
    pub fn sum_weights(&self, chunk: &Range<usize>) -> T {
        let mut sum = splat::<T, S>(self.simd, 0.0);
        for start in self.iter_blocks(chunk) {
            sum += load(self.simd, &self.entries.weights, start);
        }
        sum.reduce_sum()
    }

    /// Returns the vector whose lane j is y·x for the entry `start + j`. Lanes past the last entry
    /// are arbitrary.
    #[inline(always)]
    pub fn compute_dots<const PREFETCH: bool>(&self, start: usize, x: &[T]) -> Vector<T, S> {
        let columns: &[u32; MAX_LANES + PREFETCH_DISTANCE_ENTRIES] =
            self.padded_columns[start..].first_chunk().expect("entries are padded");
        let (x, remaining_count) = (&x[..self.width], self.entries.len() - start);
        let mut sums = [splat::<T, S>(self.simd, 0.0); MAX_LANES];
        // Padding would otherwise dominate the cost of a short sparse row.
        if Self::LANES > GROUP_ENTRIES / 2 && remaining_count <= GROUP_ENTRIES / 2 {
            self.add_products::<0, { GROUP_ENTRIES / 2 }, false>(columns, x, &mut sums);
        } else {
            self.add_products::<0, GROUP_ENTRIES, PREFETCH>(columns, x, &mut sums);
            if Self::LANES > GROUP_ENTRIES && remaining_count > GROUP_ENTRIES {
                self.add_products::<GROUP_ENTRIES, MAX_LANES, PREFETCH>(columns, x, &mut sums);
            }
        }
        // A butterfly reduction. The first steps shuffle only within 128 bits, which is cheapest.
        self.merge_sums::<1>(&mut sums);
        self.merge_sums::<2>(&mut sums);
        self.merge_sums::<4>(&mut sums);
        self.merge_sums::<8>(&mut sums);
        sums[0]
    }

    /// Adds the elementwise product of x and the row of `columns[lane]` to `sums[lane]`, for the
    /// lanes in `START..END`.
    #[inline(always)]
    fn add_products<const START: usize, const END: usize, const PREFETCH: bool>(
        &self,
        columns: &[u32; MAX_LANES + PREFETCH_DISTANCE_ENTRIES],
        x: &[T],
        sums: &mut [Vector<T, S>; MAX_LANES],
    ) {
        if PREFETCH {
            for_each_strip!(self, [8, 4, 2, 1], |offset, N| {
                for_each_lane!(|lane| if (START..END).contains(&lane) {
                    self.prefetch_strip::<N>(
                        columns[lane + self.chunk_entries.min(MAX_CHUNK_ENTRIES)],
                        offset,
                    );
                });
            });
        }
        for_each_strip!(self, [4, 2, 1], |offset, N| {
            let x = Plain::decode::<S, N>(self.simd, &x[offset..]);
            for_each_lane!(|lane| if (START..END).contains(&lane) {
                let y = self.gather_strip::<N>(columns[lane], offset);
                for i in 0..N {
                    sums[lane] = y[i].mul_add(x[i], sums[lane]);
                }
            });
        });
    }

    /// Merges the vectors that are `DISTANCE` apart in pairs (a, b). A lane of the result holds the
    /// sum of two lanes: of b if its index has that bit set, or else of a.
    #[inline(always)]
    fn merge_sums<const DISTANCE: usize>(&self, sums: &mut [Vector<T, S>; MAX_LANES]) {
        for_each_lane!(|first| if DISTANCE < Self::LANES && first.is_multiple_of(2 * DISTANCE) {
            let pair = [sums[first], sums[first + DISTANCE]];
            let (mut lanes, mut partner_lanes) = (pair[0], pair[0]);
            for_each_lane!(|lane| {
                // Adding adjacent lanes would compile to a horizontal addition, which is slow.
                let (source_lane, partner_bit) = match DISTANCE == 1 && size_of::<T>() == 4 {
                    true => (lane / 4 * 4 + lane / 2 % 2, 2),
                    false => (lane, DISTANCE),
                };
                let source = pair[lane / DISTANCE % 2].as_slice();
                lanes.as_mut_slice()[lane] = source[source_lane];
                partner_lanes.as_mut_slice()[lane] = source[source_lane ^ partner_bit];
            });
            sums[first] = lanes + partner_lanes;
        });
    }

    /// sum += Σ_j c_j y_j over the entries in `range`. `c` starts at the first of them.
    #[inline(always)]
    pub fn add_rows(&self, range: Range<usize>, c: &[T], sum: &mut [T]) {
        for_each_strip!(self, [8, 6, 4, 2, 1], |offset, N| {
            let mut accumulators = Plain::decode::<S, N>(self.simd, &sum[offset..]);
            for ((&column, &column_ahead), &c) in self.iter_columns(&range).zip(c) {
                self.prefetch_strip::<N>(column_ahead, offset);
                let y = self.gather_strip::<N>(column, offset);
                for i in 0..N {
                    accumulators[i] = y[i].mul_add(c, accumulators[i]);
                }
            }
            Self::store_strip(accumulators, &mut sum[offset..]);
        });
    }

    /// [`Self::add_rows`], and square_sum += Σ_j w_j y_j², where the square is elementwise.
    #[inline(always)]
    pub fn add_rows_and_squares(
        &self,
        range: Range<usize>,
        c: &[T],
        sum: &mut [T],
        w: &[T],
        square_sum: &mut [T],
    ) {
        for_each_strip!(self, [4, 2, 1], |offset, N| {
            let mut first_moment = Plain::decode::<S, N>(self.simd, &sum[offset..]);
            let mut second_moment = Plain::decode::<S, N>(self.simd, &square_sum[offset..]);
            for (((&column, &column_ahead), &c), &w) in self.iter_columns(&range).zip(c).zip(w) {
                self.prefetch_strip::<N>(column_ahead, offset);
                let y = self.gather_strip::<N>(column, offset);
                for i in 0..N {
                    first_moment[i] = y[i].mul_add(c, first_moment[i]);
                    second_moment[i] = (y[i] * w).mul_add(y[i], second_moment[i]);
                }
            }
            Self::store_strip(first_moment, &mut sum[offset..]);
            Self::store_strip(second_moment, &mut square_sum[offset..]);
        });
    }

    /// The column of each entry in `range`, and the column to prefetch at that entry.
    #[inline(always)]
    fn iter_columns(
        &self,
        range: &Range<usize>,
    ) -> std::iter::Zip<std::slice::Iter<'a, u32>, std::slice::Iter<'a, u32>> {
        let columns_ahead = &self.padded_columns[range.start + self.chunk_entries..];
        self.padded_columns[range.clone()].iter().zip(columns_ahead)
    }

    /// The index in `stored_values` of element `offset` of the row of `column`.
    #[inline(always)]
    fn locate_strip(&self, column: u32, offset: usize) -> usize {
        self.stored_values.row_offset(column as usize) + offset / E::ELEMENTS_PER_VALUE
    }

    /// Call it only within `for_each_strip`, with one of `padded_columns`.
    #[inline(always)]
    fn gather_strip<const N: usize>(&self, column: u32, offset: usize) -> [Vector<T, S>; N] {
        debug_assert!(offset + N * Self::LANES <= self.width);
        let start = self.locate_strip(column, offset);
        let len = N.div_ceil(E::ELEMENTS_PER_VALUE) * Self::LANES;
        // SAFETY: `from_stored_values` asserted that every column has a row of at least `width`
        // elements in `stored_values`, which is still borrowed, and `for_each_strip` keeps the
        // strip within `width`. Rounding `len` up stays within the row's last cache line.
        E::decode(self.simd, unsafe {
            self.stored_values.values().get_unchecked(start..start + len)
        })
    }

    #[inline(always)]
    fn prefetch_strip<const N: usize>(&self, column: u32, offset: usize) {
        let start =
            self.stored_values.row_pointer(0).wrapping_add(self.locate_strip(column, offset));
        Self::prefetch_vectors(start, N.div_ceil(E::ELEMENTS_PER_VALUE));
    }

    #[inline(always)]
    fn prefetch_vectors(start: *const T, vector_count: usize) {
        for line in 0..(vector_count * size_of::<Vector<T, S>>()).div_ceil(CACHE_LINE_BYTES) {
            prefetch_line(start.wrapping_byte_add(line * CACHE_LINE_BYTES));
        }
    }

    #[inline(always)]
    fn store_strip<const N: usize>(strip: [Vector<T, S>; N], values: &mut [T]) {
        let values = &mut values[..N * Self::LANES];
        for i in 0..N {
            store::<T, S>(strip[i], values, i * Self::LANES);
        }
    }
}

impl<S: Simd, T: Real> Gather<'_, S, T> {
    /// Accumulates the gradient of Σ_j c_j x·y_j over the entries in `range`, with respect to both
    /// operands: x_gradient += Σ_j c_j y_j, and row j of `y_gradients` += c_j x. `y_gradients` has
    /// the layout of the gathered matrix.
    #[inline(always)]
    pub fn accumulate_gradients(
        &self,
        range: Range<usize>,
        c: &[T],
        x: &[T],
        x_gradient: &mut [T],
        y_gradients: &mut [T],
    ) {
        assert_eq!(self.stored_values.values().len(), y_gradients.len());
        for_each_strip!(self, [4, 2, 1], |offset, N| {
            let x = Plain::decode::<S, N>(self.simd, &x[offset..]);
            let mut x_sum = Plain::decode::<S, N>(self.simd, &x_gradient[offset..]);
            for ((&column, &column_ahead), &c) in self.iter_columns(&range).zip(c) {
                let start_ahead = self.locate_strip(column_ahead, offset);
                Self::prefetch_vectors(y_gradients.as_ptr().wrapping_add(start_ahead), N);
                let y = self.gather_strip::<N>(column, offset);
                let start = self.locate_strip(column, offset);
                // SAFETY: `gather_strip` has just read this range of the matrix, and `y_gradients`
                // has the same length as the matrix, as asserted above.
                let y_gradient =
                    unsafe { y_gradients.get_unchecked_mut(start..start + N * Self::LANES) };
                let mut y_sum = Plain::decode::<S, N>(self.simd, y_gradient);
                for i in 0..N {
                    x_sum[i] = y[i].mul_add(c, x_sum[i]);
                    y_sum[i] = x[i].mul_add(c, y_sum[i]);
                }
                Self::store_strip(y_sum, y_gradient);
            }
            Self::store_strip(x_sum, &mut x_gradient[offset..]);
        });
    }
}
