//! The entry points of the three kinds of fit.

use numpy::{IntoPyArray, PyArray2, PyReadonlyArray2};
use pyo3::prelude::*;

use super::call::ThreadCount;
use super::convert::{Json, to_initial_factors};
use super::features::FeaturePair;
use super::model::PyModel;
use super::options::IndexArray;
use super::source::{KeyPair, RatingSource};
use crate::dense::PaddedMatrix;
use crate::solver::classic;
use crate::sparse::{DuplicatePolicy, Sides};
use crate::training::{
    self, BayesSettings, FitResult, ImplicitSettings, PreviousModel, RefitSettings,
};

/// The initial item vectors and user vectors.
type InitialFactors<'py> = Option<(PyReadonlyArray2<'py, f32>, PyReadonlyArray2<'py, f32>)>;
type EffectArray<'py> = Bound<'py, PyArray2<f32>>;
/// The model, the costs, the chosen settings as JSON, and the user and item feature effects.
type PyFitResult<'py> = (PyModel, Vec<f64>, String, (EffectArray<'py>, EffectArray<'py>));

/// A model, its index for each current user and item, and what else a refit needs to know of it.
type PyPreviousModel<'py> =
    (PyRef<'py, PyModel>, IndexArray<'py>, IndexArray<'py>, Json<RefitSettings>);

fn to_previous_model<'a>(previous: &'a PyPreviousModel) -> PyResult<PreviousModel<'a>> {
    let (model, users, items, settings) = previous;
    let indices = Sides { user: users.as_slice()?, item: items.as_slice()? };
    Ok(PreviousModel { model: &model.0, indices, settings: settings.0 })
}

fn export_result(py: Python<'_>, result: FitResult) -> PyFitResult<'_> {
    let FitResult { model, costs, chosen_settings, feature_effects } = result;
    let export_effects = |effects: PaddedMatrix| effects.into_array().into_pyarray(py);
    let effects = (export_effects(feature_effects.user), export_effects(feature_effects.item));
    (PyModel(model), costs, chosen_settings.to_string(), effects)
}

#[pyfunction]
#[pyo3(signature = (ratings, keys, features, settings, value_range, threads, progress, previous=None))]
#[expect(clippy::too_many_arguments, reason = "each is an input of the fit")]
fn fit_bayes<'py>(
    ratings: RatingSource,
    keys: KeyPair<'py>,
    features: FeaturePair,
    settings: Json<BayesSettings>,
    value_range: (f64, f64),
    threads: ThreadCount,
    progress: Option<Py<PyAny>>,
    previous: Option<PyPreviousModel>,
) -> PyResult<PyFitResult<'py>> {
    let previous = previous.as_ref().map(to_previous_model).transpose()?;
    let policy = settings.0.solver.on_duplicate.unwrap_or(DuplicatePolicy::Latest);
    let result = ratings.run_fit(&keys, &features, policy, threads, progress, |job, data| {
        training::run_refit(job, data, previous, |refit| {
            training::fit_bayes(job, data, &settings.0, value_range, refit)
        })
    })?;
    Ok(export_result(keys.0.py(), result))
}

#[pyfunction]
fn fit_classic<'py>(
    ratings: RatingSource,
    keys: KeyPair<'py>,
    settings: Json<classic::Settings>,
    value_range: (f64, f64),
    init: InitialFactors,
    threads: ThreadCount,
    progress: Option<Py<PyAny>>,
) -> PyResult<PyFitResult<'py>> {
    let init = init.as_ref().map(to_initial_factors).transpose()?;
    let policy = DuplicatePolicy::Latest;
    let result =
        ratings.run_fit(&keys, &(None, None), policy, threads, progress, |job, data| {
            training::fit_classic(job, data, &settings.0, value_range, init)
        })?;
    Ok(export_result(keys.0.py(), result))
}

#[pyfunction]
#[pyo3(signature = (ratings, keys, features, settings, init, threads, progress, previous=None))]
#[expect(clippy::too_many_arguments, reason = "each is an input of the fit")]
fn fit_implicit<'py>(
    ratings: RatingSource,
    keys: KeyPair<'py>,
    features: FeaturePair,
    settings: Json<ImplicitSettings>,
    init: InitialFactors,
    threads: ThreadCount,
    progress: Option<Py<PyAny>>,
    previous: Option<PyPreviousModel>,
) -> PyResult<PyFitResult<'py>> {
    let previous = previous.as_ref().map(to_previous_model).transpose()?;
    let init = init.as_ref().map(to_initial_factors).transpose()?;
    let policy = DuplicatePolicy::Sum;
    let result = ratings.run_fit(&keys, &features, policy, threads, progress, |job, data| {
        training::run_refit(job, data, previous, |refit| {
            training::fit_implicit(job, data, &settings.0, init, refit)
        })
    })?;
    Ok(export_result(keys.0.py(), result))
}

pub fn register_functions(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(fit_bayes, module)?)?;
    module.add_function(wrap_pyfunction!(fit_classic, module)?)?;
    module.add_function(wrap_pyfunction!(fit_implicit, module)?)
}
