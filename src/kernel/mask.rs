//! Conversion of a dense 0/1 mask to the indices of its ones.

use fearless_simd::{dispatch, prelude::*};

use super::level::get_dispatch_level;
use super::prefetch::prefetch_line;

/// Elements per chunk: one for each bit of a `u64`.
const CHUNK_LEN: usize = 64;
const BATCH_LEN: usize = 8;
const PREFETCH_DISTANCE_BYTES: usize = 2048;

/// An element type that a mask may have.
pub trait MaskElement: fearless_simd::SimdElement + Sync {
    type Vector<S: Simd>: SimdBase<S, Element = Self>;
}

macro_rules! impl_mask_element {
    ($($element:ty => $vector:ident),+) => {$(
        impl MaskElement for $element {
            type Vector<S: Simd> = S::$vector;
        }
    )+};
}
impl_mask_element!(u8 => u8s, i32 => i32s, i64 => i64s, f32 => f32s, f64 => f64s);

/// Writes the indices of the ones in `mask`, ascending, to the start of `indices`, and returns
/// their count. Returns `None` if an element is neither 0 nor 1.
pub fn find_ones<M: MaskElement>(mask: &[M], indices: &mut Vec<u32>) -> Option<usize> {
    indices.resize(mask.len() + CHUNK_LEN, 0);
    dispatch!(get_dispatch_level(), simd => find_ones_simd(simd, mask, indices))
}

#[inline(always)]
fn find_ones_simd<S: Simd, M: MaskElement>(
    simd: S,
    mask: &[M],
    indices: &mut [u32],
) -> Option<usize> {
    let (chunks, tail) = mask.as_chunks::<CHUNK_LEN>();
    let mut count = 0;
    for (chunk_index, chunk) in chunks.iter().enumerate() {
        count += find_ones_in_chunk(simd, chunk, chunk_index * CHUNK_LEN, &mut indices[count..])?;
    }
    // Copy the tail last, when the loop above has prefetched it.
    let mut padded_tail = [M::from(false); CHUNK_LEN];
    padded_tail[..tail.len()].copy_from_slice(tail);
    let tail_start = chunks.len() * CHUNK_LEN;
    Some(count + find_ones_in_chunk(simd, &padded_tail, tail_start, &mut indices[count..])?)
}

#[inline(always)]
fn find_ones_in_chunk<S: Simd, M: MaskElement>(
    simd: S,
    chunk: &[M; CHUNK_LEN],
    chunk_start: usize,
    indices: &mut [u32],
) -> Option<usize> {
    let lane_count = M::Vector::<S>::LEN;
    let zero = M::Vector::<S>::splat(simd, false.into());
    let one = M::Vector::<S>::splat(simd, true.into());
    let (mut one_bits, mut zero_bits) = (0_u64, 0);
    for (vector_index, elements) in chunk.chunks_exact(lane_count).enumerate() {
        prefetch_line(elements.as_ptr().wrapping_byte_add(PREFETCH_DISTANCE_BYTES));
        let vector = M::Vector::<S>::from_slice(simd, elements);
        one_bits |= vector.simd_eq(one).to_bitmask() << (vector_index * lane_count);
        zero_bits |= vector.simd_eq(zero).to_bitmask() << (vector_index * lane_count);
    }
    if one_bits | zero_bits != u64::MAX {
        return None;
    }
    // A few indices are written whatever the count, which saves a mispredicted branch for each.
    let count = one_bits.count_ones() as usize;
    for batch in indices[..CHUNK_LEN].chunks_exact_mut(BATCH_LEN) {
        for index in batch {
            *index = chunk_start as u32 | one_bits.trailing_zeros();
            one_bits &= one_bits.wrapping_sub(1);
        }
        if one_bits == 0 {
            break;
        }
    }
    Some(count)
}
