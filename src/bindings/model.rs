//! A fitted model. Every method that changes it returns a new one.

use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2, ToPyArray};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::{Map, Value};

use super::call::{ThreadCount, run_job};
use super::convert::{EnumName, Json, to_padded_matrix};
use super::features::PyFeatures;
use super::filter::PyItemFilter;
use super::options::{IndexArray, OutputArray, PyRankedLists, PyRecommendOptions, export_lists};
use super::ratings::{TimeColumn, TripleColumns, to_optional_slice, to_shape, to_triples};
use super::serialization::{ArchiveArrays, export_archive};
use crate::dense::PaddedMatrix;
use crate::history::Erasure;
use crate::model::{Explanation, Model, OutputTransform, SimilarityMetric};
use crate::scoring::ScoreTerm;
use crate::scoring::temporal::Horizon;
use crate::sparse::{Side, Sides};

type PyExplanation<'py> = (f64, f64, Vec<(&'static str, f64)>, OutputArray<'py, f64>);

/// Freeing the rows of a large update takes tens of milliseconds, too long to hold the GIL.
#[pyclass(name = "RetainedModel", module = "cofi_rs._core")]
pub struct PyRetainedModel(Option<Model>);

#[pymethods]
impl PyRetainedModel {
    fn release(&mut self, py: Python<'_>) {
        py.detach(|| self.0 = None);
    }
}

#[pyclass(name = "Model", module = "cofi_rs._core", frozen)]
pub struct PyModel(pub Model);

#[pymethods]
impl PyModel {
    fn get_row_count(&self, side: EnumName<Side>) -> usize {
        self.get_indices(side.0).len()
    }

    /// In the caller's units: each side is multiplied by the square root of the output scale.
    fn get_vectors<'py>(
        &self,
        py: Python<'py>,
        side: EnumName<Side>,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let (factors, indices) = (self.0.factors(), self.get_indices(side.0));
        let mut vectors = PaddedMatrix::zeros(indices.len(), factors.factor_count())?;
        for index in indices {
            vectors.row_mut(index as usize).copy_from_slice(factors.get_row(side.0, index).vector);
        }
        let scale = self.0.output().offset_and_scale().1.sqrt() as f32;
        Ok((vectors.into_array() * scale).into_pyarray(py))
    }

    /// In the caller's units. The item biases include the output offset.
    fn get_biases<'py>(&self, py: Python<'py>, side: EnumName<Side>) -> OutputArray<'py, f32> {
        let (offset, scale) = self.0.output().offset_and_scale();
        let offset = if side.0 == Side::Item { offset } else { 0.0 };
        let biases = self.get_indices(side.0).map(|index| self.0.factors().get_bias(side.0, index));
        PyArray1::from_iter(py, biases.map(|bias| (offset + scale * f64::from(bias)) as f32))
    }

    /// The range that predicted ratings are clipped to.
    #[getter]
    fn value_range(&self) -> Option<(f64, f64)> {
        let OutputTransform::Rating { low, high, .. } = self.0.output() else { return None };
        Some((low, high))
    }

    #[getter]
    fn has_variances(&self) -> bool {
        self.0.has_variances()
    }

    #[getter]
    fn has_histories(&self) -> bool {
        self.0.histories().is_complete()
    }

    /// As an offset. `None` for a model without horizons.
    #[getter]
    fn reference_time(&self) -> Option<f64> {
        self.0.temporal().map(|temporal| temporal.timeline.reference_time())
    }

    /// The same model, whose scores predict `horizon`, or ignore times if that is `None`.
    fn with_horizon(&self, py: Python<'_>, horizon: Option<EnumName<Horizon>>) -> PyResult<Self> {
        Ok(Self(py.detach(|| self.0.with_horizon(horizon.map(|name| name.0)))?))
    }

    #[getter]
    fn has_relevance(&self) -> bool {
        self.0.has_relevance()
    }

    /// A view whose predictions and explanations are those of the score that orders lists.
    fn with_relevance_scores(&self) -> Self {
        Self(self.0.with_relevance_scores())
    }

    fn find_missing_history(&self, users: IndexArray) -> PyResult<Option<u32>> {
        Ok(self.0.histories().find_incomplete_row(Side::User, users.as_slice()?))
    }

    fn find_mismatched_history(&self, py: Python<'_>) -> Option<u32> {
        py.detach(|| self.0.histories().find_mismatched_user())
    }

    fn get_history_lengths<'py>(
        &self,
        py: Python<'py>,
        side: EnumName<Side>,
    ) -> OutputArray<'py, u32> {
        let get_length = |index| self.0.histories().get_length(side.0, index) as u32;
        PyArray1::from_iter(py, self.get_indices(side.0).map(get_length))
    }

    /// The mean value in each item's history, or 0 where that is empty.
    fn get_item_means<'py>(&self, py: Python<'py>) -> OutputArray<'py, f64> {
        let get_mean = |item| self.0.histories().get_item_mean(item);
        PyArray1::from_iter(py, self.get_indices(Side::Item).map(get_mean))
    }

    /// The user's items, ascending, and their values.
    fn get_history<'py>(
        &self,
        py: Python<'py>,
        user: u32,
    ) -> (OutputArray<'py, u32>, OutputArray<'py, f32>) {
        let histories = self.0.histories();
        let (history, policy) = (histories.get(Side::User, user), histories.duplicate_policy());
        let values: Vec<_> = history.values().iter().map(|&v| policy.decode_value(v)).collect();
        (history.columns().to_pyarray(py), values.into_pyarray(py))
    }

    /// For each pair, whether the item is in the user's history.
    fn find_seen_pairs<'py>(
        &self,
        py: Python<'py>,
        users: IndexArray,
        items: IndexArray,
    ) -> PyResult<OutputArray<'py, bool>> {
        let pairs = users.as_slice()?.iter().zip(items.as_slice()?);
        let is_seen = pairs.map(|(&user, &item)| self.0.histories().contains_pair(user, item));
        Ok(py.detach(|| is_seen.collect::<Vec<_>>()).into_pyarray(py))
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        users: IndexArray,
        items: IndexArray,
        threads: ThreadCount,
    ) -> PyResult<OutputArray<'py, f64>> {
        let (users, items) = (users.as_slice()?, items.as_slice()?);
        let values = run_job(py, threads, self.estimate_scoring_cost(users.len(), 256), |job| {
            self.0.predict(job, users, items)
        });
        Ok(values?.into_pyarray(py))
    }

    fn predict_std<'py>(
        &self,
        py: Python<'py>,
        users: IndexArray,
        items: IndexArray,
        threads: ThreadCount,
    ) -> PyResult<OutputArray<'py, f64>> {
        let (users, items) = (users.as_slice()?, items.as_slice()?);
        let cost = 1024 * users.len();
        let values = run_job(py, threads, cost, |job| self.0.predict_std(job, users, items));
        Ok(values?.into_pyarray(py))
    }

    fn predict_table<'py>(
        &self,
        py: Python<'py>,
        users: IndexArray,
        items: IndexArray,
        threads: ThreadCount,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let (users, items) = (users.as_slice()?, items.as_slice()?);
        let cost = self.estimate_scoring_cost(users.len(), items.len().saturating_mul(64));
        let matrix = run_job(py, threads, cost, |job| self.0.predict_matrix(job, users, items));
        Ok(matrix?.into_pyarray(py))
    }

    fn recommend<'py>(
        &self,
        py: Python<'py>,
        users: IndexArray,
        options: PyRecommendOptions,
        threads: ThreadCount,
    ) -> PyResult<PyRankedLists<'py>> {
        let (users, options) = (users.as_slice()?, options.to_options()?);
        let mut cost = self.estimate_search_cost(users.len(), Side::Item);
        if options.diversity > 0.0 {
            let n = options.n.min(self.get_indices(Side::Item).len());
            cost = [n, n, 1024].into_iter().fold(users.len(), usize::saturating_mul).max(cost);
        }
        let lists = run_job(py, threads, cost, |job| self.0.recommend(job, users, options))?;
        Ok(export_lists(py, lists))
    }

    fn recommend_users<'py>(
        &self,
        py: Python<'py>,
        items: IndexArray,
        users: IndexArray,
        n: usize,
        exclude_seen: bool,
        threads: ThreadCount,
    ) -> PyResult<PyRankedLists<'py>> {
        let (items, users) = (items.as_slice()?, users.as_slice()?);
        let lists = run_job(py, threads, usize::MAX, |job| {
            self.0.recommend_users(job, items, users, n, exclude_seen)
        })?;
        Ok(export_lists(py, lists))
    }

    #[expect(clippy::too_many_arguments, reason = "they are the keywords of the public call")]
    fn find_similar<'py>(
        &self,
        py: Python<'py>,
        side: EnumName<Side>,
        indices: IndexArray,
        n: usize,
        metric: EnumName<SimilarityMetric>,
        filter: PyItemFilter,
        threads: ThreadCount,
    ) -> PyResult<PyRankedLists<'py>> {
        let (indices, filter) = (indices.as_slice()?, filter.to_filter()?);
        let lists =
            run_job(py, threads, self.estimate_search_cost(indices.len(), side.0), |job| {
                self.0.find_similar(job, side.0, indices, n, metric.0, filter)
            })?;
        Ok(export_lists(py, lists))
    }

    /// The score, the baseline, its named terms, and a contribution for each item of the user's history.
    fn explain<'py>(&self, py: Python<'py>, user: u32, item: u32) -> PyResult<PyExplanation<'py>> {
        let explanation = py.detach(|| self.0.explain(user, item))?;
        let Explanation { score, baseline, baseline_terms, contributions } = explanation;
        Ok((score, baseline, baseline_terms, contributions.into_pyarray(py)))
    }

    fn fold_in_user(
        &self,
        py: Python<'_>,
        items: IndexArray,
        values: PyReadonlyArray1<f32>,
        times: TimeColumn,
    ) -> PyResult<Self> {
        let (items, values) = (items.as_slice()?, values.as_slice()?);
        let times = to_optional_slice(&times)?;
        Ok(Self(py.detach(|| self.0.fold_in_user(items, values, times))?))
    }

    fn update_users(
        &self,
        py: Python<'_>,
        columns: TripleColumns<f32>,
        times: TimeColumn,
        user_count: u32,
    ) -> PyResult<Self> {
        let (rows, times) = (to_triples(&columns)?, to_optional_slice(&times)?);
        Ok(Self(py.detach(|| self.0.update_users(rows, times, user_count as usize))?))
    }

    /// A reference to the model's memory that can be released without the GIL.
    fn retain(&self) -> PyRetainedModel {
        PyRetainedModel(Some(self.0.clone()))
    }

    /// With `is_inline`, it runs on the calling thread, at that thread's priority.
    #[pyo3(signature = (columns, times, shape, value_range, threads, is_inline = false))]
    #[expect(clippy::too_many_arguments)]
    fn apply_update(
        &self,
        py: Python<'_>,
        columns: TripleColumns<f32>,
        times: TimeColumn,
        shape: (u32, u32),
        value_range: (f64, f64),
        threads: ThreadCount,
        is_inline: bool,
    ) -> PyResult<Self> {
        let (rows, times) = (to_triples(&columns)?, to_optional_slice(&times)?);
        run_job(py, threads, if is_inline { 0 } else { usize::MAX }, |job| {
            self.0.apply_update(job, rows, times, to_shape(shape), value_range).map(Self)
        })
    }

    fn with_histories(
        &self,
        py: Python<'_>,
        columns: TripleColumns<f32>,
        times: TimeColumn,
        is_shard: bool,
        threads: ThreadCount,
    ) -> PyResult<Self> {
        let (rows, times) = (to_triples(&columns)?, to_optional_slice(&times)?);
        run_job(py, threads, usize::MAX, |job| {
            let histories = self.0.histories().replace_rows(job, rows, times, is_shard)?;
            self.0.with_histories(job, histories).map(Self)
        })
    }

    #[getter]
    fn scores_read_histories(&self) -> bool {
        self.0.scores_read_histories()
    }

    fn get_calibration_users<'py>(&self, py: Python<'py>) -> OutputArray<'py, u32> {
        self.0.list_calibration_users().into_pyarray(py)
    }

    fn compute_score_ranges(&self, py: Python<'_>, users: Vec<u32>) -> Vec<f32> {
        py.detach(|| self.0.compute_score_ranges(&users))
    }

    fn with_score_ranges(&self, ranges: Vec<f32>) -> PyResult<Self> {
        Ok(Self(self.0.with_score_ranges(&ranges)?))
    }

    /// `features` has a row for each of `indices`, and `effects` are those that the fit returned.
    fn with_side_features(
        &self,
        py: Python<'_>,
        side: EnumName<Side>,
        indices: IndexArray,
        features: &PyFeatures,
        effects: PyReadonlyArray2<f32>,
        threads: ThreadCount,
    ) -> PyResult<Self> {
        let (indices, effects) = (indices.as_slice()?, to_padded_matrix(&effects)?);
        run_job(py, threads, usize::MAX, |job| {
            self.0.with_side_features(job, side.0, indices, &features.0, &effects).map(Self)
        })
    }

    /// The items that only `users` have, and that would therefore identify them.
    fn find_exclusive_items<'py>(
        &self,
        py: Python<'py>,
        users: IndexArray,
    ) -> PyResult<OutputArray<'py, u32>> {
        let (histories, users) = (self.0.histories(), users.as_slice()?);
        let items = py.detach(|| Erasure::new(histories, users).map(|e| e.exclusive_items()));
        Ok(items?.into_pyarray(py))
    }

    fn erase_rows(
        &self,
        py: Python<'_>,
        users: IndexArray,
        items: IndexArray,
        threads: ThreadCount,
    ) -> PyResult<Self> {
        let indices = Sides { user: users.as_slice()?, item: items.as_slice()? };
        run_job(py, threads, usize::MAX, |job| self.0.erase_rows(job, indices).map(Self))
    }

    fn select_users(
        &self,
        py: Python<'_>,
        users: IndexArray,
        threads: ThreadCount,
    ) -> PyResult<Self> {
        let users = users.as_slice()?;
        run_job(py, threads, usize::MAX, |job| self.0.select_users(job, users).map(Self))
    }

    /// A description in JSON, and arrays by name.
    fn serialize<'py>(&self, py: Python<'py>) -> PyResult<(String, Bound<'py, PyDict>)> {
        export_archive(py, py.detach(|| self.0.to_archive())?)
    }

    #[staticmethod]
    fn deserialize(
        py: Python<'_>,
        description: Json<Map<String, Value>>,
        arrays: ArchiveArrays,
    ) -> PyResult<Self> {
        let archive = arrays.to_archive(description.0)?;
        let entry_count = archive.get_array::<u32, ndarray::Ix1>("histories.indices")?.len();
        run_job(py, None, 64 * entry_count, |job| Model::from_archive(job, &archive).map(Self))
    }
}

impl PyModel {
    fn get_indices(&self, side: Side) -> std::ops::Range<u32> {
        0..self.0.histories().shape()[side] as u32
    }

    /// In multiply-adds. One query is never split between threads, so the first is not counted.
    fn estimate_search_cost(&self, query_count: usize, side: Side) -> usize {
        let query_cost = self.get_indices(side).len() * self.0.factors().factor_count() / 4 + 4096;
        self.estimate_scoring_cost(query_count.saturating_sub(1), query_cost)
    }

    /// In multiply-adds. Under a horizon, each user's pool costs far more than their scores.
    fn estimate_scoring_cost(&self, user_count: usize, user_cost: usize) -> usize {
        let pool_cost = if self.0.horizon().is_some() { 1 << 19 } else { 0 };
        user_count.saturating_mul(user_cost.saturating_add(pool_cost))
    }
}
