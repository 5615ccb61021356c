//! Bindings for [`IdMap`] and for operations on columns of codes.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyList, PyString};

use super::call::run_job;
use crate::ids::{self, Id, IdEncoder, IdMap};
use crate::random::mix_bits;

type CodeArray<'py> = Bound<'py, PyArray1<u32>>;
/// The distinct ids of a column, and the code of each row.
pub type EncodedColumn<'py> = (PyIdMap, CodeArray<'py>);

#[derive(FromPyObject)]
enum IntegerArray<'py> {
    I64(PyReadonlyArray1<'py, i64>),
    I32(PyReadonlyArray1<'py, i32>),
    U32(PyReadonlyArray1<'py, u32>),
    U64(PyReadonlyArray1<'py, u64>),
}

/// Evaluates `$body` with `$slice` bound to the typed contents of the [`IntegerArray`] `$array`.
macro_rules! with_integer_slice {
    ($array:expr, |$slice:ident| $body:expr) => {
        with_integer_slice!($array, $slice, $body, I64, I32, U32, U64)
    };
    ($array:expr, $slice:ident, $body:expr, $($variant:ident),+) => {
        match &$array {
            $(IntegerArray::$variant(array) => {
                let $slice = array.as_slice()?;
                $body
            })+
        }
    };
}

/// Accepts a `str` or a 64-bit `int`. The Python layer converts or rejects all other values.
#[inline]
fn extract_id<'a>(value: &'a Bound<'_, PyAny>) -> Option<Id<'a>> {
    if value.is_exact_instance_of::<PyInt>() {
        let signed = value.extract::<i64>().map(i128::from);
        signed.or_else(|_| value.extract::<u64>().map(i128::from)).ok().map(Id::Integer)
    } else {
        Some(Id::Text(value.cast::<PyString>().ok()?.to_str().ok()?.as_bytes()))
    }
}

/// The key of the id's random draws: a hash that is the same in every process, and the same for an
/// integer and its decimal text.
fn compute_key(id: Id<'_>) -> u32 {
    let hash = match (id.to_integer(), id) {
        (None, Id::Text(bytes)) => bytes.chunks(8).fold(bytes.len() as u64, |hash, chunk| {
            mix_bits(hash) ^ chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))
        }),
        (value, _) => value.unwrap_or_default() as u64,
    };
    (mix_bits(hash) >> 32) as u32
}

pub fn to_encoded_column(py: Python<'_>, map: IdMap, codes: Vec<u32>) -> EncodedColumn<'_> {
    (PyIdMap(map), codes.into_pyarray(py))
}

#[pyclass(name = "IdMap", module = "cofi_rs._core", frozen)]
pub struct PyIdMap(IdMap);

impl PyIdMap {
    fn make_index_error(&self, index: i64) -> PyErr {
        PyIndexError::new_err(format!(
            "index {index} is out of range for {} ids",
            self.0.id_count()
        ))
    }
}

#[pymethods]
impl PyIdMap {
    #[staticmethod]
    fn encode_integers<'py>(
        py: Python<'py>,
        column: IntegerArray<'py>,
        sort_ids: bool,
    ) -> PyResult<EncodedColumn<'py>> {
        let (map, codes) = with_integer_slice!(column, |column| {
            run_job(py, None, 8 * column.len(), |job| ids::encode_integers(job, column, sort_ids))
        })?;
        Ok(to_encoded_column(py, map, codes))
    }

    /// Returns `None` unless the values are all `str` or all 64-bit `int`.
    #[staticmethod]
    fn encode_list<'py>(
        column: &Bound<'py, PyList>,
        sort_ids: bool,
    ) -> PyResult<Option<EncodedColumn<'py>>> {
        let is_text = column.iter().next().is_some_and(|value| value.is_instance_of::<PyString>());
        let mut encoder = IdEncoder::new(is_text);
        for value in column {
            match extract_id(&value) {
                Some(id) if matches!(id, Id::Text(_)) == is_text => encoder.push(id),
                _ => return Ok(None),
            }
        }
        let py = column.py();
        let (map, codes) = py.detach(|| encoder.finish(sort_ids))?;
        Ok(Some(to_encoded_column(py, map, codes)))
    }

    fn __len__(&self) -> usize {
        self.0.id_count() as usize
    }

    /// The name of the NumPy dtype that holds every id.
    #[getter]
    fn dtype(&self) -> &'static str {
        match (self.0.is_text(), self.0.is_unsigned()) {
            (true, _) => "object",
            (false, true) => "uint64",
            (false, false) => "int64",
        }
    }

    /// Returns `None` unless `id` is a `str` or a 64-bit `int`.
    fn find_one(&self, id: &Bound<'_, PyAny>) -> Option<u32> {
        extract_id(id).map(|id| self.0.find(id))
    }

    /// Returns `None` unless each value is a `str` or a 64-bit `int`.
    fn find_list<'py>(&self, query: &Bound<'py, PyList>) -> PyResult<Option<CodeArray<'py>>> {
        const BATCH_SIZE: usize = 1 << 17;
        let (py, mut values, mut indices) = (query.py(), query.iter().peekable(), Vec::new());
        while values.peek().is_some() {
            // These references keep the borrowed text alive while the GIL is released.
            let batch: Vec<_> = values.by_ref().take(BATCH_SIZE).collect();
            let Some(ids) = batch.iter().map(extract_id).collect::<Option<Vec<_>>>() else {
                return Ok(None);
            };
            indices.extend(run_job(py, None, 64 * ids.len(), |job| {
                self.0.find_all(job, &ids, |id| id)
            })?);
        }
        Ok(Some(indices.into_pyarray(py)))
    }

    fn find_integers<'py>(
        &self,
        py: Python<'py>,
        query: IntegerArray<'py>,
    ) -> PyResult<CodeArray<'py>> {
        let indices = with_integer_slice!(query, |query| {
            run_job(py, None, 32 * query.len(), |job| {
                self.0.find_all(job, query, |id| Id::Integer(id.into()))
            })
        })?;
        Ok(indices.into_pyarray(py))
    }

    /// Returns the index in this map of each id of `query`.
    fn find_map<'py>(&self, py: Python<'py>, query: &Self) -> CodeArray<'py> {
        py.detach(|| query.0.iter().map(|id| self.0.find(id)).collect::<Vec<_>>()).into_pyarray(py)
    }

    /// Returns the key of each id's random draws.
    fn compute_keys<'py>(&self, py: Python<'py>) -> CodeArray<'py> {
        py.detach(|| self.0.iter().map(compute_key).collect::<Vec<_>>()).into_pyarray(py)
    }

    /// Returns the ids at `indices`, as `numpy.take` would. Unsigned ids are bit-cast to `int64`.
    fn take<'py>(
        &self,
        py: Python<'py>,
        indices: PyReadonlyArray1<'py, i64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (mut integers, mut texts) = (Vec::new(), Vec::new());
        for &index in indices.as_slice()? {
            match self.0.get(index).ok_or_else(|| self.make_index_error(index))? {
                Id::Integer(value) => integers.push(value as i64),
                Id::Text(text) => texts.push(PyString::from_bytes(py, text)?.into_any().unbind()),
            }
        }
        Ok(if self.0.is_text() {
            texts.into_pyarray(py).into_any()
        } else {
            integers.into_pyarray(py).into_any()
        })
    }

    /// Returns the text ids as `(offsets, bytes)`, the input of `TextEncoder.push_texts`.
    fn pack_texts<'py>(
        &self,
        py: Python<'py>,
    ) -> (Bound<'py, PyArray1<i64>>, Bound<'py, PyArray1<u8>>) {
        let (mut offsets, mut bytes) = (vec![0], Vec::new());
        for id in self.0.iter() {
            if let Id::Text(text) = id {
                bytes.extend_from_slice(text);
                offsets.push(bytes.len() as i64);
            }
        }
        (offsets.into_pyarray(py), bytes.into_pyarray(py))
    }

    fn extend_with(&self, other: &Self) -> PyResult<Self> {
        Ok(Self(self.0.extend_with(&other.0)?))
    }

    fn select(&self, indices: PyReadonlyArray1<'_, i64>) -> PyResult<Self> {
        let indices = indices.as_slice()?;
        if let Some(&index) = indices.iter().find(|&&index| self.0.get(index).is_none()) {
            return Err(self.make_index_error(index));
        }
        Ok(Self(self.0.select(indices)?))
    }
}

/// Returns `(selected_rows, codes)`, where `column[selected_rows[codes[row]]] is column[row]`.
#[pyfunction]
fn deduplicate_by_address<'py>(
    py: Python<'py>,
    column: PyReadonlyArray1<'py, Py<PyAny>>,
) -> PyResult<(Bound<'py, PyArray1<usize>>, CodeArray<'py>)> {
    // Only addresses are compared, so no object is dereferenced without the GIL.
    let objects = column.as_slice()?;
    let get_address = |row: usize| objects[row].as_ptr().addr();
    let (selected_rows, codes) = run_job(py, None, 32 * objects.len(), |job| {
        ids::deduplicate_by_address(job, objects.len(), get_address)
    })?;
    Ok((selected_rows.into_pyarray(py), codes.into_pyarray(py)))
}

/// Renumbers `codes` in place to a contiguous range, and returns the old code of each new code.
#[pyfunction]
fn compact_codes<'py>(
    py: Python<'py>,
    mut codes: PyReadwriteArray1<'_, u32>,
    id_count: u32,
) -> PyResult<CodeArray<'py>> {
    let codes = codes.as_slice_mut()?;
    let used_codes = run_job(py, None, 8 * codes.len(), |job| {
        ids::compact_codes(job, codes, id_count as usize)
    })?;
    Ok(used_codes.into_pyarray(py))
}

pub fn register_functions(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(deduplicate_by_address, module)?)?;
    module.add_function(wrap_pyfunction!(compact_codes, module)?)?;
    module.add_class::<PyIdMap>()
}
