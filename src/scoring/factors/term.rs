//! The factors of a model, with the solver that refits single rows (fold-in).

use std::sync::Arc;

use super::refit_schedule::is_refit_due;
use super::row_store::{RowStore, validate_magnitudes};
use super::serialization::{deserialize_rows, serialize_rows};
use super::subproblem::Subproblem;
use crate::archive::Archive;
use crate::dense::PaddedMatrix;
use crate::error::{Result, ensure};
use crate::history::{Erasure, HistoryStore, Selection};
use crate::kernel::{RowSystem, SolveMethod, dot};
use crate::runtime::Job;
use crate::scoring::term::{Attribution, HistoryUpdate, ScoreTerm, StoredTerm};
use crate::solver::{AnyRowSolver, Factors, RowRef, StateSchema, run_half_step};
use crate::sparse::{Csr, Side, Sides};

/// For rows that already had a history, and so start near their solution.
const WARM_START_METHOD: SolveMethod = SolveMethod::Steps(5);

#[derive(Clone)]
pub struct FactorTerm {
    rows: Sides<RowStore>,
    solver: Arc<AnyRowSolver>,
}

impl FactorTerm {
    pub const KIND: &str = "factors";

    /// `shape` is the number of users and items that `factors` must have.
    pub fn new(
        factors: Sides<Factors>,
        unknown_rows: Sides<Factors>,
        solver: AnyRowSolver,
        shape: Sides<usize>,
    ) -> Result<Self> {
        let factor_count = factors.item.vectors.column_count();
        for side in Side::BOTH {
            let actual = (factors[side].row_count(), factors[side].vectors.column_count());
            let expected = (shape[side], factor_count);
            ensure!(actual == expected, "{side} factors have shape {actual:?}, not {expected:?}");
            solver.validate_rows(side, &factors[side])?;
            solver.validate_rows(side, &unknown_rows[side])?;
        }
        let rows = Sides {
            user: RowStore::new(factors.user, unknown_rows.user)?,
            item: RowStore::new(factors.item, unknown_rows.item)?,
        };
        Ok(Self { rows, solver: Arc::new(solver) })
    }

    /// The number of users and items in a serialized term.
    pub fn read_shape(archive: &Archive) -> Result<Sides<usize>> {
        Sides::try_from_fn(|side| {
            Ok(archive.get_array::<f32, ndarray::Ix1>(&format!("{side}.bias"))?.len())
        })
    }

    pub fn from_archive(archive: &Archive, histories: &HistoryStore) -> Result<Self> {
        let mut solver: AnyRowSolver = archive.get_field("solver")?;
        solver.read_arrays(archive)?;
        let read_rows = |prefix: &str| {
            Sides::try_from_fn(|side| {
                let schema = solver.get_state_schema(side);
                deserialize_rows(&archive.get_child(&format!("{prefix}{side}")), &schema)
            })
        };
        let (factors, unknown_rows) = (read_rows("")?, read_rows("unknown_")?);
        Self::new(factors, unknown_rows, solver, histories.shape())
    }

    /// Any index past the end gives the unknown-id row.
    #[inline(always)]
    pub fn get_row(&self, side: Side, index: u32) -> RowRef<'_> {
        self.rows[side].get_row(index)
    }

    /// A copy of [`Self::get_row`] for each of `indices`.
    pub fn copy_rows(&self, side: Side, indices: &[u32]) -> Result<Factors> {
        self.rows[side].gather_rows(indices)
    }

    pub fn solver(&self) -> &AnyRowSolver {
        &self.solver
    }

    /// The row that scores for `user`.
    #[inline(always)]
    fn get_scoring_row(&self, user: u32) -> RowRef<'_> {
        let row = self.get_row(Side::User, user);
        if self.is_uninformative(row) { self.rows.user.unknown_row().row(0) } else { row }
    }

    /// Whether `user` is an implicit user whose items say nothing about any other item, as when
    /// they are all new. The vector is then rounding noise, so the unknown user's row scores.
    #[inline(always)]
    fn is_uninformative(&self, user: RowRef) -> bool {
        const MAX_NOISE: f32 = 1e-5;
        self.is_implicit() && user.vector.iter().all(|value| value.abs() < MAX_NOISE)
    }

    #[inline(always)]
    fn is_implicit(&self) -> bool {
        matches!(*self.solver, AnyRowSolver::ImplicitAls(_))
    }

    /// [`ScoreTerm::explain_pair`] for any item row. The parts add up to the score as far as
    /// the user's row solves its least-squares problem.
    pub fn explain_row(
        &self,
        histories: &HistoryStore,
        user: u32,
        item: RowRef,
    ) -> Result<Attribution> {
        let Subproblem { histories, fixed_rows } =
            Subproblem::new(histories, Side::User, &[user], &self.rows.item, &**self.solver)?;
        let history = histories.row(0);
        let (user, scoring_row) = (self.get_row(Side::User, user), self.get_scoring_row(user));
        let has_only_dislikes =
            self.is_implicit() && history.values().iter().all(|&value| value <= 0.0);
        if history.is_empty() || has_only_dislikes || self.is_uninformative(user) {
            return Ok(Attribution {
                baseline: score_rows(scoring_row, item),
                ..Default::default()
            });
        }
        let mut system = RowSystem::new(self.factor_count())?;
        self.solver.build_system(Side::User, history, &fixed_rows, user, &mut system);
        let mut prior_score =
            system.attribute_score(fixed_rows.vectors.view(), item.vector, user.bias);
        let prior_contributions = self.solver.compute_prior_mean_contributions(
            history,
            &fixed_rows,
            user,
            item.vector,
            &mut system,
        );
        for (contribution, prior_contribution) in system.scores.iter_mut().zip(prior_contributions)
        {
            *contribution += prior_contribution;
            prior_score -= prior_contribution;
        }
        let (contributions, shared_row_contributions) = system.scores.split_at(history.len());
        let baseline = prior_score + item.bias + shared_row_contributions.iter().sum::<f32>();
        Ok(Attribution { baseline, contributions: contributions.to_vec(), ..Default::default() })
    }

    /// Serializes one row that has a vector and a bias, and no state.
    pub fn serialize_item_row(row: &Factors) -> Result<Archive<'static>> {
        Ok(serialize_rows(row.try_clone()?, &StateSchema::default()))
    }

    /// The inverse of [`Self::serialize_item_row`], for a row of this term's length.
    pub fn deserialize_item_row(&self, archive: &Archive) -> Result<Factors> {
        let row = deserialize_rows(archive, &StateSchema::default())?;
        let (shape, expected) =
            ((row.row_count(), row.vectors.column_count()), (1, self.factor_count()));
        if shape != expected {
            return Err(archive.create_error("vectors", format!("{shape:?} is not {expected:?}")));
        }
        validate_magnitudes(&row)?;
        Ok(row)
    }

    /// The variance of a new rating around the pair's score, if the solver estimates it.
    pub fn predict_variance(&self, user: u32, item: u32) -> Option<f32> {
        self.solver.predict_variance(self.get_row(Side::User, user), self.get_row(Side::Item, item))
    }

    /// Gives the rows `indices` new side features, one row of `features` each, and refits them.
    /// `effects` are the feature coefficients that the fit returned.
    pub fn set_side_features(
        &mut self,
        job: &Job,
        histories: &HistoryStore,
        side: Side,
        indices: &[u32],
        features: &Csr,
        effects: &PaddedMatrix,
    ) -> Result<()> {
        let shape = (features.row_count(), features.column_count());
        let expected = (indices.len(), effects.row_count());
        ensure!(shape == expected, "{side} features have shape {shape:?}, not {expected:?}");
        let has_history = |index: &u32| histories.get_length(side, *index) > 0;
        let mut rows = self.rows[side].gather_rows(indices)?;
        for (position, index) in indices.iter().enumerate() {
            let (features, row) = (features.row(position), &mut rows.row_mut(position));
            self.solver.apply_side_features(side, features, effects, has_history(index), row)?;
        }
        self.rows[side].set_rows(indices, &rows)?;
        let rated_indices: Vec<_> = indices.iter().copied().filter(has_history).collect();
        self.refit_rows(job, histories, side, &rated_indices, WARM_START_METHOD)
    }

    /// Refits the rows whose history changed, and no others. See [`is_refit_due`] for items.
    pub fn refit_changed_rows(&self, job: &Job, update: &HistoryUpdate) -> Result<Self> {
        let (histories, mut term) = (update.histories, self.clone());
        if update.is_fold_in {
            let users = &update.changed_indices.user;
            let rows =
                self.solve_rows(job, histories, Side::User, users, SolveMethod::Converged)?;
            term.rows.user.set_rows(users, &rows)?;
            return Ok(term);
        }
        let partition_cold_start = |side: Side| -> (Vec<u32>, Vec<u32>) {
            let indices = update.changed_indices[side].iter();
            indices.partition(|&&index| update.previous_histories.get(side, index).is_empty())
        };
        let (cold_users, warm_users) = partition_cold_start(Side::User);
        let (cold_items, mut warm_items) = partition_cold_start(Side::Item);
        warm_items.retain(|&item| {
            let previous = update.previous_histories.get(Side::Item, item);
            is_refit_due(previous, histories.get(Side::Item, item))
        });
        // Cold-start users come first, so that the items can learn from them. All users come last,
        // so that each user's row is the solution for their history.
        for (side, indices, method) in [
            (Side::User, &cold_users, SolveMethod::Converged),
            (Side::Item, &cold_items, SolveMethod::Converged),
            (Side::Item, &warm_items, WARM_START_METHOD),
            (Side::User, &cold_users, SolveMethod::Converged),
            (Side::User, &warm_users, WARM_START_METHOD),
        ] {
            term.refit_rows(job, histories, side, indices, method)?;
        }
        Ok(term)
    }

    fn refit_rows(
        &mut self,
        job: &Job,
        histories: &HistoryStore,
        side: Side,
        indices: &[u32],
        method: SolveMethod,
    ) -> Result<()> {
        if indices.is_empty() {
            return Ok(());
        }
        let old_rows = self.rows[side].gather_rows(indices)?;
        let new_rows = self.solve_rows(job, histories, side, indices, method)?;
        self.rows[side].set_rows(indices, &new_rows)?;
        Arc::make_mut(&mut self.solver).update_gram_matrix(job, side, &old_rows, &new_rows)
    }

    fn solve_rows(
        &self,
        job: &Job,
        histories: &HistoryStore,
        side: Side,
        indices: &[u32],
        method: SolveMethod,
    ) -> Result<Factors> {
        let Subproblem { histories, fixed_rows } =
            Subproblem::new(histories, side, indices, &self.rows[side.other()], &**self.solver)?;
        let mut rows = self.rows[side].gather_rows(indices)?;
        run_half_step(job, &histories, &mut rows, &fixed_rows, |_, history, row, system, ()| {
            self.solver.refit_row(side, history, &fixed_rows, row, system, method);
        })?;
        Ok(rows)
    }

    /// See [`StoredTerm::select_rows`].
    pub fn copy_selected_rows(
        &self,
        job: &Job,
        selection: &Selection,
        erasure: Option<&Erasure>,
    ) -> Result<Self> {
        let mut solver = AnyRowSolver::clone(&self.solver);
        let rows = Sides::try_from_fn(|side| {
            let store = &self.rows[side];
            if erasure.is_some() {
                let erased_rows = store.gather_rows(&selection.list_excluded(side))?;
                solver.update_gram_matrix(job, side, &erased_rows, &store.gather_rows(&[])?)?;
            }
            let selected_rows = store.gather_rows(selection.get_old_indices(side))?;
            RowStore::new(selected_rows, store.unknown_row().try_clone()?)
        })?;
        Ok(Self { rows, solver: Arc::new(solver) })
    }
}

#[inline(always)]
fn score_rows(user: RowRef, item: RowRef) -> f32 {
    dot(user.vector, item.vector) + item.bias + user.bias
}

impl ScoreTerm for FactorTerm {
    fn factor_count(&self) -> usize {
        self.rows.item.unknown_row().vectors.column_count()
    }

    fn write_query_vector(&self, _: &HistoryStore, user: u32, query: &mut [f32]) {
        query.copy_from_slice(self.get_scoring_row(user).vector);
    }

    fn get_item_vector(&self, item: u32) -> &[f32] {
        self.get_row(Side::Item, item).vector
    }

    fn get_bias(&self, side: Side, index: u32) -> f32 {
        self.get_row(side, index).bias
    }

    fn score_pair(&self, _: &HistoryStore, user: u32, item: u32) -> f32 {
        score_rows(self.get_scoring_row(user), self.get_row(Side::Item, item))
    }

    fn prefetch_pair(&self, user: u32, item: u32) {
        self.rows.user.prefetch_row(user);
        self.rows.item.prefetch_row(item);
    }

    fn explain_pair(&self, histories: &HistoryStore, user: u32, item: u32) -> Result<Attribution> {
        self.explain_row(histories, user, self.get_row(Side::Item, item))
    }
}

impl StoredTerm for FactorTerm {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn apply_update(&self, job: &Job, update: &HistoryUpdate) -> Result<Arc<dyn StoredTerm>> {
        Ok(Arc::new(self.refit_changed_rows(job, update)?))
    }

    fn select_rows(
        &self,
        job: &Job,
        selection: &Selection,
        _: &HistoryStore,
        erasure: Option<&Erasure>,
    ) -> Result<Arc<dyn StoredTerm>> {
        Ok(Arc::new(self.copy_selected_rows(job, selection, erasure)?))
    }

    fn to_archive(&self, histories: &HistoryStore) -> Result<Archive<'static>> {
        let mut archive = Archive::default();
        archive.insert_field("solver", &*self.solver)?;
        self.solver.write_arrays(&mut archive);
        for side in Side::BOTH {
            let (store, schema) = (&self.rows[side], self.solver.get_state_schema(side));
            let indices: Vec<_> = (0..histories.shape()[side] as u32).collect();
            let (rows, unknown_row) = (store.gather_rows(&indices)?, store.unknown_row());
            archive.insert_child(&side.to_string(), serialize_rows(rows, &schema));
            let unknown_row = serialize_rows(unknown_row.try_clone()?, &schema);
            archive.insert_child(&format!("unknown_{side}"), unknown_row);
        }
        Ok(archive)
    }
}

/// Factors that are still being fitted, so that validation scores them without a copy. They have
/// no unknown-id rows.
impl ScoreTerm for Sides<Factors> {
    fn factor_count(&self) -> usize {
        self.item.vectors.column_count()
    }

    fn write_query_vector(&self, _: &HistoryStore, user: u32, query: &mut [f32]) {
        query.copy_from_slice(self.user.vectors.row(user as usize));
    }

    fn get_item_vector(&self, item: u32) -> &[f32] {
        self.item.vectors.row(item as usize)
    }

    fn get_bias(&self, side: Side, index: u32) -> f32 {
        self[side].bias[index as usize]
    }

    fn score_pair(&self, _: &HistoryStore, user: u32, item: u32) -> f32 {
        score_rows(self.user.row(user as usize), self.item.row(item as usize))
    }
}
