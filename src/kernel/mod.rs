//! All SIMD code in the crate. Each kernel is written once, generic over the instruction set, and
//! its public function dispatches on the SIMD level at run time.

mod entries;
mod gather;
mod gradient;
mod level;
mod logistic;
mod lookup;
mod mask;
mod multi_vector;
mod outer_sums;
mod pattern_product;
mod prefetch;
mod query_basis;
mod row_system;
mod simd;
mod softmax;
mod sparse_dot;
mod table;
mod threshold;
mod tile;
mod vector_ops;

pub use entries::Entries;
pub use gradient::{Loss, RowsMut, accumulate_row_gradient};
pub use level::{get_simd_level, list_simd_levels, run_vectorized, set_simd_level};
pub use logistic::{apply_ln, sigmoid};
pub use lookup::for_each_with_lookup;
pub use mask::{MaskElement, find_ones};
pub use multi_vector::{accumulate_weighted_rows, for_each_row_dots};
pub use outer_sums::{OuterProduct, WeightedRow, compute_outer_sum_roots};
pub use prefetch::{
    prefetch_row_start, prefetch_slice, prefetch_sparse_row, prefetch_vector_ahead,
    prefetch_vectors,
};
pub use query_basis::QueryBasis;
pub use row_system::{BiasPrior, RowSystem, SolveMethod};
pub use softmax::apply_softmax;
pub use sparse_dot::sparse_dot;
pub use table::{GatherTable, TableView};
pub use threshold::TopNThreshold;
pub use tile::{CandidateCollector, ItemTiles, TILE_ITEMS, scan_tiles};
pub use vector_ops::{
    add_scaled, add_weighted_rows, compute_entry_dots, compute_inverse_norm, dot,
    estimate_weighted_sum, normalize,
};
