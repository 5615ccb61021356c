//! A dense matrix with a 0/1 mask, read as sparse rows. Values where the mask is 0 are never read.

use ndarray::ArrayView2;
use num_traits::AsPrimitive;

use crate::error::{Error, Result, ensure};
use crate::kernel::{MaskElement, find_ones};
use crate::runtime::{Job, chunk_ranges};
use crate::sparse::{Csr, CsrBuilder, SparseRow};

const ELEMENTS_PER_TASK: usize = 1 << 18;

// The closures erase the element types, so that code is generated once per mask type and once per
// value type, not once per combination.
type FindColumns<'a> = Box<dyn Fn(usize, &mut Vec<u32>) -> Option<usize> + Sync + 'a>;
type ReadValues<'a> = Box<dyn Fn(usize, &[u32], &mut Vec<f64>) + Sync + 'a>;

pub struct Mask<'a> {
    /// Applies [`find_ones`] to the row at the given index.
    find_columns: FindColumns<'a>,
    shape: (usize, usize),
}

impl<'a> Mask<'a> {
    pub fn new<M: MaskElement>(mask: ArrayView2<'a, M>) -> Result<Self> {
        let shape @ (row_count, column_count) = mask.dim();
        ensure!(
            row_count.max(column_count) < u32::MAX as usize,
            "each dimension of the mask must be less than 2**32 - 1, got shape {shape:?}"
        );
        let elements = mask
            .to_slice()
            .ok_or_else(|| Error::Invalid("the mask must be C-contiguous".into()))?;
        let find_columns = move |row_index, columns: &mut _| {
            find_ones(&elements[row_index * column_count..][..column_count], columns)
        };
        Ok(Self { find_columns: Box::new(find_columns), shape })
    }
}

pub struct DenseValues<'a> {
    /// Copies the values at the given row and columns into a buffer.
    read_values: ReadValues<'a>,
    shape: (usize, usize),
}

impl<'a> DenseValues<'a> {
    pub fn new<V: AsPrimitive<f64> + Sync>(matrix: ArrayView2<'a, V>) -> Self {
        let read_values = move |row_index: usize, columns: &[u32], values: &mut Vec<f64>| {
            let row = matrix.row(row_index);
            values.clear();
            values.extend(columns.iter().map(|&column| row[column as usize].as_()));
        };
        Self { read_values: Box::new(read_values), shape: matrix.dim() }
    }
}

/// Scratch space for [`MaskedMatrix::read_row`], reused across rows.
#[derive(Default)]
pub struct RowBuffer {
    columns: Vec<u32>,
    values: Vec<f64>,
}

pub struct MaskedMatrix<'a> {
    mask: Mask<'a>,
    values: DenseValues<'a>,
}

impl<'a> MaskedMatrix<'a> {
    pub fn new(values: DenseValues<'a>, mask: Mask<'a>) -> Result<Self> {
        ensure!(
            values.shape == mask.shape,
            "the matrix has shape {:?} but its mask has shape {:?}",
            values.shape,
            mask.shape
        );
        Ok(Self { mask, values })
    }

    pub fn shape(&self) -> (usize, usize) {
        self.mask.shape
    }

    pub fn read_row<'b>(
        &self,
        row_index: usize,
        buffer: &'b mut RowBuffer,
    ) -> Result<SparseRow<'b, f64>> {
        let entry_count =
            (self.mask.find_columns)(row_index, &mut buffer.columns).ok_or_else(|| {
                Error::Invalid(format!(
                    "row {row_index} of the mask has a value other than 0 and 1"
                ))
            })?;
        let columns = &buffer.columns[..entry_count];
        (self.values.read_values)(row_index, columns, &mut buffer.values);
        let is_finite = buffer.values.iter().fold(true, |result, value| result & value.is_finite());
        ensure!(is_finite, "row {row_index} has a non-finite value where the mask is 1");
        Ok(SparseRow::new(columns, &buffer.values))
    }

    pub fn to_csr(&self, job: &Job) -> Result<Csr<f64>> {
        let (row_count, column_count) = self.shape();
        let row_ranges = chunk_ranges(row_count, ELEMENTS_PER_TASK / column_count.max(1));
        let blocks = job.try_map(row_ranges, |rows| {
            let (mut builder, mut buffer) =
                (CsrBuilder::new(column_count, 0)?, RowBuffer::default());
            for row_index in rows {
                builder.push(self.read_row(row_index, &mut buffer)?, |column| column);
            }
            builder.finish()
        })?;
        Csr::concatenate(job, blocks, column_count)
    }
}
