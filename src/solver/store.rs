//! The interface between a solver and its ratings, which may be in this process or on a cluster.

use faer::{Mat, MatRef};

use super::{Factors, HalfStep, RowBlock, StepSums};
use crate::dense::{self, PaddedMatrix};
use crate::error::Result;
use crate::runtime::Job;
use crate::sparse::{Ratings, Side, Sides, ValueSummary};

/// A store may keep its own copy of the factors between half-steps. A solver must therefore call
/// [`Self::send_factors`] after it modifies the factors, and [`Self::fetch_factors`] before it reads
/// factors that the store has modified.
pub trait RatingStore: Sync {
    /// All ratings, or `None` if they are not in this process.
    fn local_ratings(&self) -> Option<&Ratings>;

    /// Returns the number of entries in each row of `side`.
    fn count_row_entries(&self, side: Side) -> Vec<u32>;

    /// Returns the mean value in each row of `side`, with `None` for an empty row.
    fn compute_row_means(&self, side: Side) -> Vec<Option<f64>>;

    fn summarize_values(&self, job: &Job) -> Result<ValueSummary>;

    /// [`crate::sparse::Csr::multiply_pattern`] for the matrix with one row per index of `side`.
    fn multiply_pattern(
        &self,
        job: &Job,
        side: Side,
        dense: &PaddedMatrix,
        row_scales: &[f32],
    ) -> Result<PaddedMatrix>;

    fn send_factors(&self, job: &Job, factors: &Sides<Factors>) -> Result<()>;

    fn fetch_factors(&self, job: &Job, side: Side, factors: &mut Factors) -> Result<()>;

    /// Runs `step` on every row of `side`. `prior_means` is [`RowBlock::prior_means`] for all rows.
    fn run_half_step(
        &self,
        job: &Job,
        side: Side,
        step: &dyn HalfStep,
        prior_means: Option<&PaddedMatrix>,
        factors: &mut Sides<Factors>,
    ) -> Result<StepSums>;

    /// A scheduling hint: `step` will run on `side`, without prior means, immediately after the next
    /// half-step.
    fn announce_next_step(&self, _job: &Job, _side: Side, _step: &dyn HalfStep) -> Result<()> {
        Ok(())
    }

    /// Returns Σ x xᵀ over the vectors x of `side`.
    fn compute_gram_matrix(&self, job: &Job, side: Side, factors: &mut Factors)
    -> Result<Mat<f64>>;

    /// Right-multiplies the vectors of both sides by `rotation`.
    fn rotate_factors(
        &self,
        job: &Job,
        rotation: MatRef<f32>,
        factors: &mut Sides<Factors>,
    ) -> Result<()>;
}

/// Ratings in this process. Every implementor is a [`RatingStore`].
pub trait InMemoryRatings: Sync {
    fn ratings(&self) -> &Ratings;

    /// The [`RowBlock::values`] of `side`.
    fn values(&self, side: Side) -> &[f32];
}

impl InMemoryRatings for Ratings {
    fn ratings(&self) -> &Ratings {
        self
    }

    fn values(&self, side: Side) -> &[f32] {
        self[side].values()
    }
}

impl<T: InMemoryRatings> RatingStore for T {
    fn local_ratings(&self) -> Option<&Ratings> {
        Some(self.ratings())
    }

    fn count_row_entries(&self, side: Side) -> Vec<u32> {
        self.ratings()[side].row_lengths()
    }

    fn compute_row_means(&self, side: Side) -> Vec<Option<f64>> {
        self.ratings()[side].iter().map(|row| row.mean()).collect()
    }

    fn summarize_values(&self, job: &Job) -> Result<ValueSummary> {
        self.ratings().user.summarize_values(job)
    }

    fn multiply_pattern(
        &self,
        job: &Job,
        side: Side,
        dense: &PaddedMatrix,
        row_scales: &[f32],
    ) -> Result<PaddedMatrix> {
        self.ratings()[side].multiply_pattern(job, dense, row_scales)
    }

    fn send_factors(&self, _: &Job, _: &Sides<Factors>) -> Result<()> {
        Ok(())
    }

    fn fetch_factors(&self, _: &Job, _: Side, _: &mut Factors) -> Result<()> {
        Ok(())
    }

    fn run_half_step(
        &self,
        job: &Job,
        side: Side,
        step: &dyn HalfStep,
        prior_means: Option<&PaddedMatrix>,
        factors: &mut Sides<Factors>,
    ) -> Result<StepSums> {
        let (matrix, values) = (&self.ratings()[side], self.values(side));
        let (factors, fixed_factors) = factors.split(side);
        let block = RowBlock { side, matrix, values, prior_means, fixed_factors };
        step.run(job, block, factors)
    }

    fn compute_gram_matrix(&self, job: &Job, _: Side, factors: &mut Factors) -> Result<Mat<f64>> {
        dense::multiply_transposed(job, &factors.vectors, &factors.vectors)
    }

    fn rotate_factors(
        &self,
        job: &Job,
        rotation: MatRef<f32>,
        factors: &mut Sides<Factors>,
    ) -> Result<()> {
        dense::multiply_in_place(job, &mut factors.user.vectors, rotation)?;
        dense::multiply_in_place(job, &mut factors.item.vectors, rotation)
    }
}
