//! The order of the steps of a temporal fit.

use std::sync::Arc;

use super::cases::{CandidateList, build_candidate_lists, sample_cases};
use super::cutoffs::choose_cutoffs;
use super::embeddings::resume_embedding_trainer;
use super::factors::CutoffFactors;
use super::network::fit_reranker;
use super::regression::fit_softmax_regression;
use crate::error::Result;
use crate::events::{EventLog, LogPrefix};
use crate::rank::sample_query_indices;
use crate::runtime::Job;
use crate::scoring::temporal::signals::{
    DENSE, LINEAR_COUNT, LinearWeights, REPEAT, TRANSITION, TREND,
};
use crate::scoring::temporal::{
    AddedEmbeddings, Horizon, HorizonWeights, ItemTables, Ranker, TemporalModel,
};
use crate::solver::RowKeys;
use crate::solver::implicit_als::Penalty;
use crate::solver::sequence_embedding::EmbeddingTrainer;
use crate::training::data::TrainingData;
use crate::training::refit::Refit;
use crate::training::source::Cutoff;

/// For each horizon, over all cutoffs.
const MAX_CASES: usize = 12_000;
/// The softmax regression has far fewer weights than the network, and uses only so many cases.
const MAX_REGRESSION_CASES: usize = 4_000;
/// The first pools come from a regression on so many cases, whose pools come from the prior.
const INITIAL_CASES: usize = 800;
const MAX_EMBEDDING_EPOCHS: f32 = 4.0;
/// Bounds the number of events times the number of epochs.
const EMBEDDING_EVENT_BUDGET: f32 = 1.5e6;
/// After a larger change of the data, a refit trains new embeddings.
const MAX_RESUMED_CHANGE: f32 = 0.25;

/// `None` if no positive event has a time. The source's sample gives the cases and the embeddings.
/// `factor_count` and `penalty` are those of the model's implicit factors.
///
/// A refit keeps the previous weights until a search is due. It then fits them as a fresh fit does,
/// because the previous factors and embeddings have seen the events that the cases predict.
pub fn fit_temporal_model(
    job: &Job,
    data: TrainingData,
    factor_count: usize,
    penalty: Penalty,
    seed: u64,
    refit: Option<Refit>,
) -> Result<Option<TemporalModel>> {
    let TrainingData { source, keys, .. } = data;
    let Some(timeline) = source.build_timeline(job)? else { return Ok(None) };
    let sample = source.gather_sample(job, keys.user, keys.user.len())?;
    let log = EventLog::build(job, sample.iter_sequences(), &timeline)?;
    drop(sample);
    let prefixes = choose_cutoffs(&log, &timeline, keys.user, seed);
    let whole = Cutoff { timeline: &timeline, prefix: &prefixes[prefixes.len() - 1] };
    let epochs =
        MAX_EMBEDDING_EPOCHS.min(EMBEDDING_EVENT_BUDGET / whole.prefix.event_count() as f32);

    let previous = refit.and_then(|refit| Some((refit, refit.previous.model.temporal()?)));
    let mut embedding_trainer = None;
    let weights = match previous {
        Some((refit, previous)) if !refit.is_search_due() => previous.weights.clone(),
        _ => {
            let factors = CutoffFactors::new(keys, factor_count, penalty, seed);
            let trainer = embedding_trainer.insert(EmbeddingTrainer::new(keys, seed)?);
            let cutoffs: Vec<_> =
                prefixes.iter().map(|prefix| Cutoff { prefix, ..whole }).collect();
            Arc::new(fit_horizon_weights(job, data, &cutoffs, factors, trainer, epochs, seed)?)
        }
    };
    let mut embedding_trainer =
        match previous.filter(|(refit, _)| refit.change.overall < MAX_RESUMED_CHANGE) {
            Some((refit, previous)) => {
                resume_embedding_trainer(refit, previous, whole.prefix, keys, epochs, seed)?
            }
            None => embedding_trainer.expect("a change this large makes a search due"),
        };
    embedding_trainer.train(job, whole.prefix, epochs)?;
    Ok(Some(TemporalModel {
        weights,
        popularity: source.count_events(job, whole)?,
        added_embeddings: AddedEmbeddings::default(),
        embeddings: Arc::new(embedding_trainer.export_embeddings()?),
        transitions: Arc::new(source.fit_transitions(job, whole)?),
        timeline,
    }))
}

/// Trains on the periods between `cutoffs`. `embedding_trainer` ends at the last but one.
fn fit_horizon_weights(
    job: &Job,
    data: TrainingData,
    cutoffs: &[Cutoff],
    mut factors: CutoffFactors,
    embedding_trainer: &mut EmbeddingTrainer,
    epochs: f32,
    seed: u64,
) -> Result<[HorizonWeights; 2]> {
    let TrainingData { source, keys, .. } = data;
    let mut trainers = Horizon::ALL.map(|horizon| HorizonTrainer::new(horizon, cutoffs.len() - 1));
    for (index, period) in (0..).zip(cutoffs.windows(2)) {
        let (cutoff, prefix) = (period[0], period[0].prefix);
        if prefix.event_count() == 0 {
            continue;
        }
        let directions = factors.fit_directions(job, source, cutoff)?;
        if index == 0 {
            embedding_trainer.initialize_from(&directions.vectors);
        }
        embedding_trainer.train(job, prefix, epochs)?;
        let transitions = Arc::new(source.fit_transitions(job, cutoff)?);
        let embeddings = &embedding_trainer.export_embeddings()?;
        let (added, popularity) = (AddedEmbeddings::default(), source.count_events(job, cutoff)?);
        let tables = ItemTables::new(directions, embeddings, &added, transitions, &popularity)?;
        let tables = Arc::new(tables);
        for trainer in &mut trainers {
            trainer.collect_cases(
                job,
                &tables,
                prefix,
                period[1].prefix,
                keys,
                seed.wrapping_add(index),
            )?;
        }
    }
    drop(factors);
    let [next_period, next_event] = trainers.map(|trainer| trainer.fit_weights(job, seed));
    Ok([next_period?, next_event?])
}

/// The weights that data too small to yield cases gets, and toward which the regression shrinks.
fn create_prior_weights() -> LinearWeights {
    let mut weights = [0.0; LINEAR_COUNT];
    weights[TREND].copy_from_slice(&[0.3, 0.3, 0.1, 0.1]);
    weights[DENSE].fill(0.7);
    weights[TRANSITION].fill(0.3);
    weights[REPEAT.start] = 1.0;
    weights
}

struct HorizonTrainer {
    horizon: Horizon,
    cutoff_count: usize,
    /// The weights that select the pools of the cases.
    pool_weights: LinearWeights,
    lists: Vec<CandidateList>,
}

impl HorizonTrainer {
    fn new(horizon: Horizon, cutoff_count: usize) -> Self {
        Self { horizon, cutoff_count, pool_weights: create_prior_weights(), lists: Vec::new() }
    }

    /// `tables` must know only the events of `before`.
    fn collect_cases(
        &mut self,
        job: &Job,
        tables: &Arc<ItemTables>,
        before: &LogPrefix,
        after: &LogPrefix,
        keys: RowKeys,
        seed: u64,
    ) -> Result<()> {
        let horizon = self.horizon;
        let cases =
            sample_cases(before, after, keys.user, horizon, MAX_CASES / self.cutoff_count, seed);
        let sample = sample_query_indices(cases.len()).map(|case| cases[case as usize].sequence);
        let build_lists = |weights: &LinearWeights, cases, representative_count| {
            let ranker = Ranker::new(tables.clone(), weights, horizon, sample.clone())?;
            build_candidate_lists(
                job,
                &ranker,
                cases,
                horizon,
                representative_count,
                keys.item,
                seed,
            )
        };
        if self.lists.is_empty() {
            let initial_cases = &cases[..cases.len().min(INITIAL_CASES)];
            let lists = build_lists(&self.pool_weights, initial_cases, INITIAL_CASES)?;
            self.pool_weights = self.fit_linear_weights(job, &lists)?;
        }
        let representative_count = MAX_REGRESSION_CASES / self.cutoff_count;
        self.lists.extend(build_lists(&self.pool_weights, &cases, representative_count)?);
        Ok(())
    }

    fn fit_linear_weights(&self, job: &Job, lists: &[CandidateList]) -> Result<LinearWeights> {
        let lists: Vec<_> = lists.iter().filter(|list| list.is_representative).collect();
        fit_softmax_regression(job, &lists, &create_prior_weights(), &self.pool_weights)
    }

    fn fit_weights(self, job: &Job, seed: u64) -> Result<HorizonWeights> {
        let linear = self.fit_linear_weights(job, &self.lists)?;
        Ok(HorizonWeights { linear, reranker: fit_reranker(job, self.lists, &linear, seed)? })
    }
}
