//! Converts an [`Archive`] to and from JSON text and a dict of NumPy arrays.

use std::collections::BTreeMap;

use numpy::{IntoPyArray, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::{Map, Value};

use super::convert::{Json, to_value_error};
use crate::archive::{AnyArray, Archive, ArrayElement};

/// The fields as JSON, and the arrays by name.
pub fn export_archive<'py>(
    py: Python<'py>,
    archive: Archive,
) -> PyResult<(String, Bound<'py, PyDict>)> {
    let arrays = PyDict::new(py);
    for (name, array) in archive.arrays {
        match array {
            AnyArray::U32(array) => arrays.set_item(name, array.into_owned().into_pyarray(py)),
            AnyArray::U64(array) => arrays.set_item(name, array.into_owned().into_pyarray(py)),
            AnyArray::F32(array) => arrays.set_item(name, array.into_owned().into_pyarray(py)),
            AnyArray::F64(array) => arrays.set_item(name, array.into_owned().into_pyarray(py)),
        }?;
    }
    Ok((Value::Object(archive.fields).to_string(), arrays))
}

#[derive(FromPyObject)]
enum NumpyArray<'py> {
    U32(PyReadonlyArrayDyn<'py, u32>),
    U64(PyReadonlyArrayDyn<'py, u64>),
    F32(PyReadonlyArrayDyn<'py, f32>),
    F64(PyReadonlyArrayDyn<'py, f64>),
}

/// NumPy arrays by name, borrowed for as long as an [`Archive`] reads them. Arrays with other
/// element types are skipped.
pub struct ArchiveArrays<'py>(Vec<(String, NumpyArray<'py>)>);

impl<'py> FromPyObject<'_, 'py> for ArchiveArrays<'py> {
    type Error = PyErr;

    fn extract(arrays: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (py, mut entries) = (arrays.py(), Vec::new());
        let numpy = py.import("numpy")?;
        for (name, array) in arrays.cast::<PyDict>()?.iter() {
            // An unpickled array can start at any address.
            let array = numpy.call_method1("require", (array, py.None(), "AC"))?;
            if let Ok(array) = array.extract() {
                entries.push((name.extract()?, array));
            }
        }
        Ok(Self(entries))
    }
}

impl ArchiveArrays<'_> {
    pub fn to_archive(&self, fields: Map<String, Value>) -> PyResult<Archive<'_>> {
        let mut arrays = BTreeMap::new();
        for (name, array) in &self.0 {
            let view = match array {
                NumpyArray::U32(array) => to_view(array),
                NumpyArray::U64(array) => to_view(array),
                NumpyArray::F32(array) => to_view(array),
                NumpyArray::F64(array) => to_view(array),
            };
            arrays.insert(name.clone(), view?);
        }
        Ok(Archive::new(fields, arrays))
    }
}

/// The inverse of [`export_archive`].
#[derive(FromPyObject)]
pub struct PyArchive<'py>(Json<Map<String, Value>>, ArchiveArrays<'py>);

impl PyArchive<'_> {
    pub fn to_archive(&self) -> PyResult<Archive<'_>> {
        self.1.to_archive(self.0.0.clone())
    }
}

fn to_view<'a, T: ArrayElement + numpy::Element>(
    array: &'a PyReadonlyArrayDyn<T>,
) -> PyResult<AnyArray<'a>> {
    // NumPy calls an empty array aligned wherever it starts.
    let values = if array.is_empty() { &[] } else { array.as_slice()? };
    let view = ndarray::ArrayView::from_shape(array.shape(), values).map_err(to_value_error)?;
    Ok(T::wrap_array(view.into()))
}
