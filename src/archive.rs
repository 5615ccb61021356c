//! The serialized form of a model or of one of its components: JSON fields and named arrays.
//!
//! Arrays have no padding, so an archive does not depend on the memory layout. Anything that grows
//! with the data must be an array. docs/model-file.md lists the names.

use std::collections::BTreeMap;

use ndarray::{Array, Array1, ArrayView, CowArray, Dimension, Ix1, IxDyn};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::memory;
use crate::sparse::Csr;

/// An element type that an archive can hold.
pub trait ArrayElement: bytemuck::Pod {
    fn wrap_array(array: CowArray<'_, Self, IxDyn>) -> AnyArray<'_>;
    fn downcast_array<'a>(array: &'a AnyArray) -> Option<ArrayView<'a, Self, IxDyn>>;
}

macro_rules! define_any_array {
    ($($variant:ident($element:ty)),+) => {
        pub enum AnyArray<'a> {
            $($variant(CowArray<'a, $element, IxDyn>)),+
        }

        impl AnyArray<'_> {
            fn view(&self) -> AnyArray<'_> {
                match self {
                    $(Self::$variant(array) => AnyArray::$variant(array.view().into())),+
                }
            }
        }

        $(impl ArrayElement for $element {
            fn wrap_array(array: CowArray<'_, Self, IxDyn>) -> AnyArray<'_> {
                AnyArray::$variant(array)
            }

            fn downcast_array<'a>(array: &'a AnyArray) -> Option<ArrayView<'a, Self, IxDyn>> {
                if let AnyArray::$variant(array) = array { Some(array.view()) } else { None }
            }
        })+
    };
}
define_any_array!(U32(u32), U64(u64), F32(f32), F64(f64));

/// Owns its arrays when written, and borrows them when read.
#[derive(Default)]
pub struct Archive<'a> {
    pub fields: Map<String, Value>,
    pub arrays: BTreeMap<String, AnyArray<'a>>,
    /// The path from the root archive, with a trailing dot. Error messages start names with it.
    prefix: String,
}

impl<'a> Archive<'a> {
    pub fn new(fields: Map<String, Value>, arrays: BTreeMap<String, AnyArray<'a>>) -> Self {
        Self { fields, arrays, prefix: String::new() }
    }

    pub fn insert_field(&mut self, name: &str, value: impl Serialize) -> Result<()> {
        // `to_value` would widen each f32 to 17 digits; text has the shortest that round-trip.
        let value = serde_json::to_string(&value)
            .and_then(|text| serde_json::from_str(&text))
            .map_err(|error| self.create_error(name, error))?;
        self.fields.insert(name.into(), value);
        Ok(())
    }

    pub fn get_field<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        T::deserialize(self.fields.get(name).unwrap_or(&Value::Null))
            .map_err(|error| self.create_error(name, error))
    }

    pub fn insert_array<T: ArrayElement>(&mut self, name: &str, array: Array<T, impl Dimension>) {
        self.arrays.insert(name.into(), T::wrap_array(array.into_dyn().into()));
    }

    pub fn get_array<T: ArrayElement, D: Dimension>(
        &self,
        name: &str,
    ) -> Result<ArrayView<'_, T, D>> {
        let array =
            self.arrays.get(name).ok_or_else(|| self.create_error(name, "it is missing"))?;
        T::downcast_array(array).and_then(|view| view.into_dimensionality().ok()).ok_or_else(|| {
            let (element, ndim) = (std::any::type_name::<T>(), D::NDIM.unwrap_or_default());
            self.create_error(name, format!("expected a {ndim}-dimensional array of {element}"))
        })
    }

    pub fn insert_vector<T: ArrayElement>(&mut self, name: &str, values: Vec<T>) {
        self.insert_array(name, Array1::from_vec(values));
    }

    pub fn get_vector<T: ArrayElement>(&self, name: &str) -> Result<Vec<T>> {
        let array = self.get_array::<T, Ix1>(name)?;
        let mut values = memory::allocate_zeroed(array.len())?;
        array.assign_to(&mut values[..]);
        Ok(values)
    }

    pub fn get_sized_vector<T: ArrayElement>(&self, name: &str, length: usize) -> Result<Vec<T>> {
        match self.get_vector(name)? {
            values if values.len() == length => Ok(values),
            _ => Err(self.create_error(name, format!("expected {length} values"))),
        }
    }

    /// Writes the row offsets of a ragged array as `offsets`.
    pub fn insert_offsets(&mut self, offsets: Vec<usize>) {
        self.insert_vector("offsets", offsets.into_iter().map(|offset| offset as u64).collect());
    }

    pub fn get_offsets(&self) -> Result<Vec<usize>> {
        Ok(self.get_vector::<u64>("offsets")?.into_iter().map(|offset| offset as usize).collect())
    }

    /// Writes `offsets`, `indices` and `values`.
    pub fn insert_csr(&mut self, matrix: Csr) {
        let (offsets, indices, values) = matrix.into_parts();
        self.insert_offsets(offsets);
        self.insert_vector("indices", indices);
        self.insert_vector("values", values);
    }

    pub fn get_csr(&self, column_count: usize) -> Result<Csr> {
        let (indices, values) = (self.get_vector("indices")?, self.get_vector("values")?);
        Csr::new(self.get_offsets()?, indices, values, column_count)
    }

    /// Nests the fields of `child` under `name`, and prefixes its arrays with `name` and a dot.
    pub fn insert_child(&mut self, name: &str, child: Self) {
        if !child.fields.is_empty() {
            self.fields.insert(name.into(), child.fields.into());
        }
        let arrays = child.arrays.into_iter();
        self.arrays.extend(arrays.map(|(key, array)| (format!("{name}.{key}"), array)));
    }

    /// The inverse of [`Self::insert_child`]. A child that was never inserted is empty.
    pub fn get_child(&self, name: &str) -> Archive<'_> {
        let prefix = format!("{name}.");
        let arrays = self.arrays.iter();
        Archive {
            fields: self.fields.get(name).and_then(Value::as_object).cloned().unwrap_or_default(),
            arrays: arrays
                .filter_map(|(key, array)| Some((key.strip_prefix(&prefix)?.into(), array.view())))
                .collect(),
            prefix: format!("{}{prefix}", self.prefix),
        }
    }

    pub fn create_error(&self, name: &str, cause: impl std::fmt::Display) -> Error {
        Error::Invalid(format!("{}{name} is invalid: {cause}", self.prefix))
    }
}
