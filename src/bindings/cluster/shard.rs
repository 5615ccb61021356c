//! `_core.Shard`: the operations that a worker runs on its rows of the rating matrix.

use ndarray::Array2;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, ToPyArray};
use pyo3::prelude::*;

use super::blocks::{
    BlockView, InputBlock, OutputBlock, OutputMatrix, UnalignedMatrix, concatenate_blocks,
    export_block,
};
use super::request::StepRequest;
use super::sharded_ratings::{SummaryFields, from_summary_fields, to_summary_fields};
use crate::archive::Archive;
use crate::bindings::call::{ThreadCount, run_job};
use crate::bindings::convert::{Json, to_value_error};
use crate::bindings::options::{IndexArray, OutputArray};
use crate::bindings::ratings::{TripleColumns, to_shape, to_triples};
use crate::bindings::serialization::{ArchiveArrays, export_archive};
use crate::dense;
use crate::error::ensure;
use crate::history::compute_fingerprint;
use crate::solver::{RowBlock, StepOutput, StepSums};
use crate::sparse::{DuplicatePolicy, Shard, ValueSummary};

/// The factors of rows `start..end` of the fixed side, from a Python tuple. `block` has either all
/// of those rows or only the ones that the shard references.
#[derive(FromPyObject)]
struct FixedBlock<'py> {
    #[pyo3(item(0))]
    start: u32,
    #[pyo3(item(1))]
    end: u32,
    #[pyo3(item(2))]
    block: InputBlock<'py>,
}

/// The solved rows, the step's sums, and the rows' Gram matrix if the next step needs it.
type StepResult<'py> = (OutputBlock<'py>, StepSums, Option<Bound<'py, PyArray2<f64>>>);

#[pyclass(name = "Shard", module = "cofi_rs._core", frozen)]
pub struct PyShard(pub(super) Shard, pub(super) DuplicatePolicy);

#[pymethods]
impl PyShard {
    /// `entries` has the local row index, the global column index and the value of each entry.
    #[new]
    fn new(
        py: Python<'_>,
        entries: TripleColumns<f32>,
        shape: (u32, u32),
        threads: ThreadCount,
    ) -> PyResult<Self> {
        let triples = to_triples(&entries)?;
        run_job(py, threads, 128 * triples.values().len(), |job| {
            let policy = DuplicatePolicy::Latest;
            Ok(Self(Shard::new(triples.to_user_rows(job, to_shape(shape), policy)?)?, policy))
        })
    }

    fn __len__(&self) -> usize {
        self.0.matrix().entry_count()
    }

    fn __sizeof__(&self) -> usize {
        8 * (self.__len__() + self.0.matrix().row_count()) + size_of_val(self.0.global_columns())
    }

    fn __reduce__<'py>(instance: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let (py, shard) = (instance.py(), &instance.get().0);
        let mut archive = Archive::default();
        archive.insert_csr(shard.matrix().try_clone()?);
        archive.insert_vector("duplicate_policy", vec![instance.get().1 as u32]);
        let (_, arrays) = export_archive(py, archive)?;
        let constructor = instance.get_type().getattr("from_arrays")?;
        let arguments = (arrays, shard.global_columns().to_pyarray(py));
        Ok((constructor, arguments).into_pyobject(py)?.into_any())
    }

    /// The inverse of `__reduce__`.
    #[staticmethod]
    fn from_arrays(arrays: ArchiveArrays, global_columns: IndexArray) -> PyResult<Self> {
        let global_columns = global_columns.as_slice()?.to_vec();
        let archive = arrays.to_archive(Default::default())?;
        let matrix = archive.get_csr(global_columns.len())?;
        let code = archive.get_vector::<u32>("duplicate_policy")?;
        let policy = DuplicatePolicy::ALL.into_iter().find(|&policy| code == [policy as u32]);
        let policy =
            policy.ok_or_else(|| archive.create_error("duplicate_policy", "unknown code"))?;
        Ok(Self(Shard::from_parts(matrix, global_columns)?, policy))
    }

    /// The indices of the other side's rows that the shard references, in ascending order.
    fn get_global_columns<'py>(&self, py: Python<'py>) -> OutputArray<'py, u32> {
        self.0.global_columns().to_pyarray(py)
    }

    /// The entry count and the mean value of each row. The mean of an empty row is 0.
    fn compute_row_statistics<'py>(
        &self,
        py: Python<'py>,
    ) -> (OutputArray<'py, u32>, OutputArray<'py, f64>) {
        let means = self.0.matrix().iter().map(|row| row.mean().unwrap_or(0.0));
        (self.0.matrix().row_lengths().into_pyarray(py), PyArray1::from_iter(py, means))
    }

    /// The fingerprint of each row's global column indices.
    fn compute_fingerprints<'py>(&self, py: Python<'py>) -> OutputArray<'py, u32> {
        let to_global = |&column: &u32| self.0.global_columns()[column as usize];
        let fingerprints: Vec<_> = py.detach(|| {
            let rows = self.0.matrix().iter();
            rows.map(|row| compute_fingerprint(row.columns().iter().map(to_global))).collect()
        });
        fingerprints.into_pyarray(py)
    }

    /// The entry count and the sum of values of each column in `get_global_columns`.
    fn compute_column_totals<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(OutputArray<'py, u32>, OutputArray<'py, f64>)> {
        let (counts, sums) = py.detach(|| self.0.compute_column_totals(self.1))?;
        Ok((counts.into_pyarray(py), sums.into_pyarray(py)))
    }

    fn summarize_values(&self, py: Python<'_>, threads: ThreadCount) -> PyResult<SummaryFields> {
        let summarize = |job: &_| self.0.matrix().summarize_values(job);
        run_job(py, threads, 16 * self.__len__(), summarize).map(to_summary_fields)
    }

    #[staticmethod]
    fn merge_summaries(summaries: Vec<SummaryFields>) -> SummaryFields {
        let summaries: Vec<_> = summaries.into_iter().map(from_summary_fields).collect();
        to_summary_fields(ValueSummary::merge(&summaries))
    }

    /// The global column, the local row and the value of each entry in columns `start..end`.
    fn extract_entries<'py>(
        &self,
        py: Python<'py>,
        start: u32,
        end: u32,
    ) -> PyResult<(OutputArray<'py, u32>, OutputArray<'py, u32>, OutputArray<'py, f32>)> {
        let (columns, rows, values) = py.detach(|| self.0.extract_entries(start..end))?;
        Ok((columns.into_pyarray(py), rows.into_pyarray(py), values.into_pyarray(py)))
    }

    /// diag(`scales`) P Y, where P is the shard's sparsity pattern and Y the vectors of
    /// `fixed_blocks`.
    fn multiply_pattern<'py>(
        &self,
        py: Python<'py>,
        fixed_blocks: Vec<FixedBlock>,
        scales: PyReadonlyArray1<f32>,
        threads: ThreadCount,
    ) -> PyResult<OutputMatrix<'py>> {
        let (matrix, scales) = (self.0.matrix(), scales.as_slice()?);
        let fixed_views = self.select_referenced_rows(&fixed_blocks)?;
        let product = run_job(py, threads, usize::MAX, |job| {
            let vectors = concatenate_blocks(job, &fixed_views)?.vectors;
            let shape = (matrix.row_count(), matrix.column_count());
            ensure!(
                (scales.len(), vectors.row_count()) == shape && vectors.column_count() > 0,
                "a shard of shape {shape:?} cannot take {} scales and {} vectors of length {}",
                scales.len(),
                vectors.row_count(),
                vectors.column_count()
            );
            Ok(matrix.multiply_pattern(job, &vectors, scales)?.into_array())
        })?;
        Ok(product.into_pyarray(py))
    }

    /// Solves the shard's rows, starting from `block`.
    fn run_half_step<'py>(
        &self,
        py: Python<'py>,
        request: Json<StepRequest>,
        block: InputBlock,
        fixed_blocks: Vec<FixedBlock>,
        prior_means: Option<UnalignedMatrix>,
        threads: ThreadCount,
    ) -> PyResult<StepResult<'py>> {
        let step = request.0.decode_step().map_err(to_value_error)?;
        let (StepRequest { side, rotations, .. }, matrix) = (request.0, self.0.matrix());
        let views = [BlockView::new(&block)?];
        let fixed_views = self.select_referenced_rows(&fixed_blocks)?;
        let prior_means = prior_means.as_ref().map(UnalignedMatrix::as_view).transpose()?;
        let (factors, sums, gram_matrix) = run_job(py, threads, usize::MAX, |job| {
            let mut factors = concatenate_blocks(job, &views)?;
            let mut fixed_factors = concatenate_blocks(job, &fixed_views)?;
            rotations[side].apply_to(job, &mut factors.vectors)?;
            rotations[side.other()].apply_to(job, &mut fixed_factors.vectors)?;
            let prior_means = prior_means.map(|means| means.to_padded_matrix(job)).transpose()?;
            let row_block = RowBlock {
                side,
                matrix,
                values: matrix.values(),
                prior_means: prior_means.as_ref(),
                fixed_factors: &fixed_factors,
            };
            ensure!(
                step.is_compatible_with(row_block, &factors),
                "the shapes of block, fixed_blocks and prior_means do not match the request and a \
                 shard of shape ({}, {})",
                matrix.row_count(),
                matrix.column_count()
            );
            let sums = step.run(job, row_block, &mut factors)?;
            let gram_matrix = (step.next_read() == Some(StepOutput::GramMatrix))
                .then(|| dense::multiply_transposed(job, &factors.vectors, &factors.vectors));
            Ok((factors, sums, gram_matrix.transpose()?))
        })?;
        let gram_array = gram_matrix
            .map(|gram| Array2::from_shape_fn(gram.shape(), |index| gram[index]).into_pyarray(py));
        Ok((export_block(py, factors)?, sums, gram_array))
    }
}

impl PyShard {
    /// Views of `fixed_blocks` with one row for each of the shard's columns.
    fn select_referenced_rows<'a>(
        &self,
        fixed_blocks: &'a [FixedBlock],
    ) -> PyResult<Vec<BlockView<'a>>> {
        let select_rows = |&FixedBlock { start, end, ref block }: &'a FixedBlock| {
            let referenced = &self.0.global_columns()[self.0.find_local_columns(start..end)];
            let view = BlockView::new(block)?;
            match view.row_count() {
                row_count if row_count == referenced.len() => Ok(view),
                row_count if row_count == (start..end).len() => {
                    let offsets = referenced.iter().map(|row| (row - start) as usize);
                    Ok(view.select_rows(offsets.collect()))
                }
                row_count => Err(to_value_error(format!(
                    "the block for rows {start}..{end} has {row_count} rows, expected all of them \
                     or the {} that the shard references",
                    referenced.len()
                ))),
            }
        };
        fixed_blocks.iter().map(select_rows).collect()
    }
}
