//! A [`TemporalModel`] as an [`Archive`]. docs/model-file.md lists the arrays.

use std::sync::Arc;

use ndarray::{Array2, Ix2};

use super::added_embeddings::AddedEmbeddings;
use super::horizon::Horizon;
use super::model::{HorizonWeights, TemporalModel};
use super::network::{Network, Reranker};
use super::popularity::{DECAY_COUNT, ItemCounts, Popularity};
use crate::archive::Archive;
use crate::dense::PaddedMatrix;
use crate::error::{Result, ensure};
use crate::events::Timeline;
use crate::memory::reserve_if_available;
use crate::solver::sequence_embedding::DIMENSION;
use crate::solver::transitions::TransitionTable;

/// With no larger weight, no score overflows.
const MAX_WEIGHT: f32 = 1e6;
const MAX_COUNT: f32 = 1e13;
const COUNT_COLUMNS: usize = 3 + DECAY_COUNT;

impl TemporalModel {
    pub fn to_archive(&self) -> Result<Archive<'static>> {
        let mut archive = Archive::default();
        archive.insert_child("timeline", self.timeline.to_archive()?);
        self.popularity.write_counts(&mut archive);
        archive.insert_array("embeddings", self.embeddings.as_array().to_owned());
        let (items, sums): (Vec<u32>, Vec<_>) = self.added_embeddings.0.clone().into_iter().unzip();
        archive.insert_vector("added_items", items);
        archive.insert_array("added_embeddings", Array2::from(sums));

        archive.insert_child("transitions", self.transitions.to_archive());

        for (horizon, weights) in Horizon::ALL.iter().zip(self.weights.iter()) {
            let mut child = Archive::default();
            child.insert_array("linear", Array2::from(vec![weights.linear]));
            child.insert_array("network", Array2::from(weights.reranker.network.0.to_vec()));
            child.insert_array("bounds", Array2::from(weights.reranker.bounds.to_vec()));
            archive.insert_child(horizon.name(), child);
        }
        Ok(archive)
    }

    pub fn from_archive(archive: &Archive, item_count: usize) -> Result<Self> {
        let timeline = Timeline::from_archive(&archive.get_child("timeline"))?;
        let Popularity { items, now } = Popularity::read_counts(archive, timeline.now())?;
        let rows = read_rows::<DIMENSION>(archive, "embeddings", -2.0, 2.0)?;
        let mut embeddings = PaddedMatrix::zeros(rows.len(), DIMENSION)?;
        embeddings.values_mut().copy_from_slice(rows.as_flattened());
        ensure!(
            rows.len() <= items.len() && items.len() <= item_count,
            "the temporal model has {} embeddings and {} rows of counts for {item_count} items",
            rows.len(),
            items.len()
        );
        let added_items = archive.get_vector::<u32>("added_items")?;
        let sums = read_rows(archive, "added_embeddings", -MAX_COUNT, MAX_COUNT)?;
        ensure!(
            added_items.len() == sums.len()
                && added_items.iter().all(|&item| (item as usize) < item_count),
            "temporal.added_items must hold an index below {item_count} for each added embedding"
        );
        let transitions =
            TransitionTable::from_archive(&archive.get_child("transitions"), rows.len())?;
        let [next_period, next_event] =
            Horizon::ALL.map(|horizon| read_weights(&archive.get_child(horizon.name())));
        Ok(Self {
            popularity: Popularity { items, now },
            timeline,
            added_embeddings: AddedEmbeddings(added_items.into_iter().zip(sums).collect()),
            embeddings: Arc::new(embeddings),
            transitions: Arc::new(transitions),
            weights: Arc::new([next_period?, next_event?]),
        })
    }
}

impl Popularity {
    pub fn write_counts(&self, archive: &mut Archive) {
        let to_row = |counts: &ItemCounts| {
            let [slowest, slow, fast, fastest] = counts.decayed;
            [counts.users, counts.repeat_users, counts.age, slowest, slow, fast, fastest]
        };
        let rows: Vec<_> = self.items.iter().map(to_row).collect();
        archive.insert_array("item_counts", Array2::from(rows));
    }

    pub fn read_counts(archive: &Archive, now: f32) -> Result<Self> {
        let rows = read_rows::<COUNT_COLUMNS>(archive, "item_counts", 0.0, MAX_COUNT)?;
        let to_counts = |[users, repeat_users, age, decayed @ ..]: [f32; COUNT_COLUMNS]| {
            ItemCounts { users, repeat_users, age, decayed }
        };
        Ok(Self { items: rows.into_iter().map(to_counts).collect(), now })
    }
}

impl TransitionTable {
    pub fn to_archive(&self) -> Archive<'static> {
        let mut archive = Archive::default();
        archive.insert_offsets(self.offsets.clone());
        archive.insert_vector("indices", self.targets.clone());
        archive.insert_array("values", Array2::from(self.weights.clone()));
        archive
    }

    pub fn from_archive(archive: &Archive, item_count: usize) -> Result<Self> {
        let table = Self {
            offsets: archive.get_offsets()?,
            targets: archive.get_vector("indices")?,
            weights: read_rows(archive, "values", 0.0, MAX_COUNT)?,
        };
        table.validate(item_count).map(|()| table)
    }
}

fn read_weights(archive: &Archive) -> Result<HorizonWeights> {
    let [linear] = read_weight_matrix(archive, "linear")?;
    let network = Network(read_weight_matrix(archive, "network")?);
    let reranker = Reranker { network, bounds: read_weight_matrix(archive, "bounds")? };
    Ok(HorizonWeights { linear, reranker })
}

fn read_weight_matrix<const ROWS: usize, const COLUMNS: usize>(
    archive: &Archive,
    name: &str,
) -> Result<[[f32; COLUMNS]; ROWS]> {
    let rows = read_rows(archive, name, -MAX_WEIGHT, MAX_WEIGHT)?;
    rows.try_into().map_err(|_| archive.create_error(name, format!("expected {ROWS} rows")))
}

fn read_rows<const COLUMNS: usize>(
    archive: &Archive,
    name: &str,
    min: f32,
    max: f32,
) -> Result<Vec<[f32; COLUMNS]>> {
    let array = archive.get_array::<f32, Ix2>(name)?;
    if array.ncols() != COLUMNS || !array.iter().all(|value| (min..=max).contains(value)) {
        let cause = format!("expected {COLUMNS} columns of values from {min:e} to {max:e}");
        return Err(archive.create_error(name, cause));
    }
    let mut rows = Vec::new();
    reserve_if_available(&mut rows, array.nrows());
    rows.extend(array.rows().into_iter().map(|row| std::array::from_fn(|column| row[column])));
    Ok(rows)
}
