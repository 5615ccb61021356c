//! Sparse matrices of observed entries, indexed by user and by item.

mod binomial;
mod construct;
pub mod counting_sort;
mod csr;
mod duplicates;
mod product;
mod ratings;
mod row;
mod shard;
mod side;
mod summary;
mod triples;

pub use binomial::BinomialCount;
pub use construct::CsrBuilder;
pub use csr::Csr;
pub use duplicates::DuplicatePolicy;
pub use product::{RightOperand, RowProduct, keep_largest};
pub use ratings::Ratings;
pub use row::{SparseRow, SparseVector};
pub use shard::Shard;
pub use side::{Side, Sides};
pub use summary::ValueSummary;
pub use triples::Triples;

/// 0, and then the running sums of `lengths`.
pub fn accumulate_offsets(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut offsets = vec![0];
    lengths.for_each(|length| offsets.push(offsets[offsets.len() - 1] + length));
    offsets
}

/// For each of `counts`, the number of nonzero ones before it: its index once the zeros are dropped.
pub fn count_preceding_nonzeros(counts: &[u32]) -> Vec<u32> {
    let mut total = 0;
    let accumulate = |&count: &u32| {
        let preceding = total;
        total += u32::from(count > 0);
        preceding
    };
    counts.iter().map(accumulate).collect()
}
