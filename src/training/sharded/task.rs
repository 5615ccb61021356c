//! The messages between a fit and its history shards.

use serde::{Deserialize, Serialize};

use super::shard::HistoryShard;
use crate::archive::Archive;
use crate::error::Result;
use crate::model::PreferenceScale;
use crate::solver::RatingStore;
use crate::solver::implicit_als::Weighting;
use crate::sparse::Shard;

/// An operation on one shard. Its large arguments are archives, which are listed as its inputs.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Input: the users whose rows to return.
    ExtractRows,
    /// The number of rows that `ExtractRows` would return for each user.
    CountUserRows,
    /// Input: a `UserSample`.
    DescribeSample,
    /// Input: a `Holdout`.
    SelectTrainingRows,
    /// Input: a `Holdout`.
    ExtractHeldOutPairs,
    /// Input: a `TrialModel` and its users.
    RecommendUnseenItems,
    SummarizeValues,
    CountDislikes(PreferenceScale),
    SelectChoices {
        scale: PreferenceScale,
        keeps_dislikes: bool,
    },
    /// The length of each row, and each user's geometric mean value. Optional input: a cutoff.
    DescribeRows,
    /// Inputs: the items' weights, and optionally a cutoff.
    ComputeConfidences(Weighting),
    /// The diagonal of the co-occurrence matrix, and each item's user count. Input: the weighting.
    DescribeCooccurrence,
    /// Inputs: the weighting, and the items' user counts over all shards.
    SelectCandidates {
        candidate_count: usize,
    },
    /// Inputs: the weighting, an earlier state of the regression, and the updates since.
    ComputeResiduals {
        sources: Vec<u32>,
    },
    CountTimes,
    /// Every `stride`-th event time in ascending order, and the newest ones.
    SketchTimes {
        stride: usize,
    },
    /// Input: a cutoff.
    CountPopularity,
    /// Input: a cutoff.
    CountItemEvents,
    /// Inputs: a cutoff, and the items' event counts over all shards.
    FitTransitions {
        target_count: usize,
    },
}

pub enum TaskOutput {
    Arrays(Archive<'static>),
    Histories(Box<HistoryShard>),
    Matrix(Shard),
}

/// The client's handle to all history shards. It has a method for each kind of [`TaskOutput`].
pub trait ShardSet: Sized {
    /// A handle to an archive on the workers.
    type Input;

    fn broadcast(&self, archive: Archive<'static>) -> Result<Self::Input>;

    /// Passes each shard's result to `consume`, in the order of their users.
    fn for_each_result(
        &self,
        task: Task,
        inputs: &[&Self::Input],
        consume: impl FnMut(&Archive) -> Result<()> + Send,
    ) -> Result<()>;

    fn derive_histories(&self, task: Task, inputs: &[&Self::Input]) -> Result<Self>;

    fn derive_matrix(
        &self,
        task: Task,
        inputs: &[&Self::Input],
        item_count: usize,
    ) -> Result<Box<dyn RatingStore + '_>>;
}
