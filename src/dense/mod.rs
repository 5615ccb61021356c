//! Cache-aligned dense matrices and their linear algebra.

mod columns;
mod linalg;
mod matrix;

pub use columns::{view_columns, view_columns_mut};
pub use linalg::{
    GramEigen, add_product, compute_dot_products, compute_product_entries, decompose_symmetric,
    multiply, multiply_in_place, multiply_transposed,
};
pub use matrix::{CACHE_LINE_BYTES, MatrixView, PaddedMatrix, pad_to_cache_line};
