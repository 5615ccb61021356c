//! Fallible allocation: a request that is too large returns an error instead of aborting.

mod limits;

use std::hint::black_box;

use bytemuck::Zeroable;

use crate::error::{Error, Result};

/// Smaller requests skip the checks, which would cost more than the allocation.
const MIN_CHECKED_BYTES: usize = 32 << 20;

fn is_within_limits(bytes: usize) -> bool {
    bytes < MIN_CHECKED_BYTES
        || limits::read_available_bytes()
            .is_none_or(|available_bytes| bytes as u64 <= available_bytes)
}

fn can_allocate(bytes: usize) -> bool {
    bytes < MIN_CHECKED_BYTES || black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).is_ok()
}

/// Fails unless `bytes` can be allocated. Call it with the total of several large allocations to
/// fail before the first.
pub fn ensure_available(bytes: usize) -> Result<()> {
    let is_available = is_within_limits(bytes) && can_allocate(bytes);
    is_available.then_some(()).ok_or(Error::OutOfMemory { bytes })
}

/// [`ensure_available`] for `matrix_count` matrices of `f32`.
pub fn ensure_available_for_matrices(
    matrix_count: usize,
    row_count: usize,
    column_count: usize,
) -> Result<()> {
    let dimensions = [matrix_count, row_count, column_count];
    ensure_available(dimensions.into_iter().fold(size_of::<f32>(), usize::saturating_mul))
}

/// Returns a vector of `len` zeros.
pub fn allocate_zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    let values = is_within_limits(bytes).then(|| bytemuck::try_zeroed_vec(len).ok());
    let mut values = values.flatten().ok_or(Error::OutOfMemory { bytes })?;
    advise_huge_pages(&mut values);
    Ok(values)
}

/// A fallible `to_vec`.
pub fn copy_slice<T: Zeroable + Copy>(values: &[T]) -> Result<Vec<T>> {
    let mut copy = allocate_zeroed(values.len())?;
    copy.copy_from_slice(values);
    Ok(copy)
}

/// Reserves capacity for `additional` elements, or does nothing if the allocation fails.
pub fn reserve_if_available<T>(values: &mut Vec<T>, additional: usize) {
    if values.try_reserve(additional).is_ok() {
        advise_huge_pages(values.spare_capacity_mut());
    }
}

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch_line<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch does not fault on an invalid address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Returns the heap's free pages to the system. Unprompted, glibc returns only those at its end.
pub fn release_free_pages() {
    // SAFETY: `malloc_trim` has no precondition, and changes no allocated block.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Requests transparent huge pages for `values`. With 4 KiB pages, most accesses that scatter
/// ratings or gather factor rows miss the TLB.
#[cfg(target_os = "linux")]
fn advise_huge_pages<T>(values: &mut [T]) {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    let start = values.as_mut_ptr().cast::<u8>();
    let offset = start.align_offset(HUGE_PAGE_BYTES);
    let bytes = size_of_val(values).saturating_sub(offset) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if bytes > 0 {
        // SAFETY: `offset + bytes <= size_of_val(values)`, so the range lies inside `values`, and
        // `MADV_HUGEPAGE` does not change its contents.
        unsafe { libc::madvise(start.add(offset).cast(), bytes, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages<T>(_: &mut [T]) {}
