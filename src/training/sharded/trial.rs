//! Sends a [`TrialModel`] to the shards, each of which ranks the items for its own users.

use std::ops::Range;

use crate::archive::Archive;
use crate::dense::PaddedMatrix;
use crate::error::Result;
use crate::history::HistoryStore;
use crate::rank::RankedLists;
use crate::runtime::Job;
use crate::scoring::{ItemItemTerm, StoredTerm};
use crate::solver::Factors;
use crate::sparse::{Side, Sides};
use crate::training::source::HistorySource;
use crate::training::validation::{TrialModel, WeightedTerm};

/// Has the item tables of `model`, and the vectors of only `users`.
pub(super) fn write_trial(model: TrialModel, users: &[u32]) -> Result<Archive<'static>> {
    let (mut archive, Sides { user, item }) = (Archive::default(), model.factors);
    let user_factors = user.collect_rows(users.iter().map(|&index| user.row(index as usize)))?;
    archive.insert_vector("users", users.to_vec());
    archive.insert_array("user_vectors", user_factors.vectors.into_array());
    archive.insert_array("item_vectors", item.vectors.try_clone()?.into_array());
    if let Some(WeightedTerm { term, histories, weight }) = model.item_item {
        archive.insert_child("item_item", term.to_archive(histories)?);
        archive.insert_field("link_weight", weight)?;
    }
    Ok(archive)
}

/// The lists of the users in `archive` who are within `user_range`.
pub(super) fn run_trial(
    job: &Job,
    archive: &Archive,
    histories: &HistoryStore,
    user_range: Range<usize>,
) -> Result<RankedLists> {
    let vectors = Sides::try_from_fn(|side| {
        PaddedMatrix::<f32>::from_array(archive.get_array(&format!("{side}_vectors"))?)
    })?;
    let factor_count = vectors.item.column_count();
    let mut factors =
        Sides::try_from_fn(|side: Side| Factors::zeros(histories.shape()[side], factor_count, 0))?;
    factors.item.vectors = vectors.item;
    let mut local_users = Vec::new();
    for (row, user) in archive.get_vector::<u32>("users")?.into_iter().enumerate() {
        if user_range.contains(&(user as usize)) {
            factors.user.vectors.row_mut(user as usize).copy_from_slice(vectors.user.row(row));
            local_users.push(user);
        }
    }
    let read_term = |weight| {
        ItemItemTerm::from_archive(job, &archive.get_child("item_item"), histories)
            .map(|term| (term, weight))
    };
    let term = archive.get_field::<Option<f32>>("link_weight")?.map(read_term).transpose()?;
    let item_item =
        term.as_ref().map(|&(ref term, weight)| WeightedTerm { term, histories, weight });
    histories.recommend_unseen_items(job, TrialModel { factors: &factors, item_item }, &local_users)
}
