//! Training cases: a sequence at a cutoff, the items that came next, and candidates to rank.

use crate::error::Result;
use crate::events::{LogPrefix, Sequence};
use crate::random::{Draw, SamplingRing, retain_lowest_draws};
use crate::runtime::Job;
use crate::scoring::temporal::signals::{Signals, has_users};
use crate::scoring::temporal::{Horizon, Query, Ranker, Scratch};

/// Candidates from outside the pool, which stand for all such items in the softmax.
const SAMPLED_UNSEEN_COUNT: usize = 32;
const SAMPLED_SEEN_COUNT: usize = 8;
const SAMPLED_POSITIVE_COUNT: usize = 16;
/// Bounds the work for one case.
const MAX_SEQUENCE_LENGTH: usize = 4096;
/// Where few users return after a cutoff, as with anonymous sessions, new users fill this share of
/// the cases for the next period.
const MIN_CASE_SHARE: f32 = 0.15;
/// The share of the longer sequences that are cut to at most [`MAX_SESSION_LENGTH`] events, so that
/// short sessions are in the training data even where every user has a long history.
const SHORTENED_SHARE: f64 = 0.1;
const MAX_SESSION_LENGTH: usize = 8;
const STREAM: u64 = 0xca5e;

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub sequence: Sequence<'a>,
    next_items: &'a [u32],
    /// The source of every random choice about this case.
    draw: Draw,
}

/// The keys of the draws that are derived from that of a case.
#[derive(Clone, Copy)]
enum Choice {
    IsSampled,
    IsShortened,
    FirstLength,
    SecondLength,
    Candidates,
    Order,
}

impl<'a> Case<'a> {
    /// The events before `split` predict the `next_count` events from there on.
    fn new(sequence: Sequence<'a>, split: usize, next_count: usize, user_draw: Draw) -> Self {
        Self {
            sequence: sequence.slice(split.saturating_sub(MAX_SEQUENCE_LENGTH)..split),
            next_items: &sequence.items[split..split + next_count],
            draw: user_draw.derive(split as u32),
        }
    }

    fn get_draw(&self, choice: Choice) -> Draw {
        self.draw.derive(choice as u32)
    }
}

fn retain_sample(cases: &mut Vec<Case>, max_count: usize) {
    retain_lowest_draws(cases, max_count, |case| case.get_draw(Choice::IsSampled));
}

/// Draws up to `max_count` cases, in random order, that predict the events between two cutoffs.
pub fn sample_cases<'a>(
    before: &LogPrefix<'a>,
    after: &LogPrefix<'a>,
    user_keys: &[u32],
    horizon: Horizon,
    max_count: usize,
    seed: u64,
) -> Vec<Case<'a>> {
    let root = Draw::new(seed, STREAM);
    let active_users = (after.sequences().zip(&before.lengths).zip(user_keys))
        .filter(|((sequence, length), _)| sequence.len() > **length as usize)
        .map(|((sequence, &length), &key)| (sequence, length as usize, root.derive(key)));
    // No user may supply most of the cases for the next event, unless there are few users.
    let events_per_user = (2 * max_count).div_ceil(active_users.clone().count().max(1)).max(8);
    let (mut cases, mut new_user_cases, mut delayed_cases) = (Vec::new(), Vec::new(), Vec::new());
    for (sequence, start, draw) in active_users {
        let create_case = |split, next_count| Case::new(sequence, split, next_count, draw);
        let length = sequence.len();
        if sequence.positions[start] <= before.now && before.now < after.now {
            delayed_cases.push(create_case(start, 1));
        } else if horizon == Horizon::NextEvent {
            let mut splits: Vec<_> =
                (start.max(1)..length).map(|i| (draw.derive(i as u32), i)).collect();
            retain_lowest_draws(&mut splits, events_per_user, |&(draw, _)| draw);
            cases.extend(splits.into_iter().map(|(_, split)| create_case(split, 1)));
            if start == 0 {
                new_user_cases.push(create_case(0, 1));
            }
        } else if start > 0 {
            cases.push(create_case(start, length - start));
        } else {
            // These teach the lists of an unknown user, and of a history without times.
            let split =
                if draw.to_fraction() < 0.25 { 0 } else { draw.derive(u32::MAX).to_index(length) };
            new_user_cases.push(create_case(split, length - split));
        }
    }
    retain_sample(&mut cases, max_count);
    if horizon == Horizon::NextEvent {
        retain_sample(&mut delayed_cases, max_count / 2);
        cases.append(&mut delayed_cases);
    }
    for case in &mut cases {
        let is_shortened = case.get_draw(Choice::IsShortened).to_fraction() < SHORTENED_SHARE;
        if case.sequence.len() > MAX_SESSION_LENGTH && is_shortened {
            // The smaller of two draws, because most sessions are very short.
            let [first, second] = [Choice::FirstLength, Choice::SecondLength]
                .map(|choice| 1 + case.get_draw(choice).to_index(MAX_SESSION_LENGTH));
            let sequence = &mut case.sequence;
            *sequence = sequence.slice(sequence.len() - first.min(second)..sequence.len());
        }
    }
    let new_user_count = match horizon {
        Horizon::NextEvent => cases.len() / 32,
        Horizon::NextPeriod => {
            let min_count = (MIN_CASE_SHARE * max_count as f32) as usize;
            (cases.len() / 8).max(min_count.saturating_sub(cases.len()))
        }
    };
    retain_sample(&mut new_user_cases, new_user_count);
    cases.append(&mut new_user_cases);
    cases.sort_unstable_by_key(|case| case.get_draw(Choice::Order));
    cases
}

/// The candidates of one case: the pool, and then possibly a sample of all other items.
pub struct CandidateList {
    /// The draw of the case.
    pub draw: Draw,
    pub rows: Vec<Signals>,
    pub pool_size: usize,
    /// Whether the candidates stand for all items, as the softmax regression requires.
    pub is_representative: bool,
    /// The weight of each candidate in the loss; 0 for an item that did not come next.
    pub labels: Vec<f32>,
    /// The logarithm of the number of items that each candidate stands for.
    pub log_multiplicities: Vec<f32>,
}

/// The lists of the first `representative_count` cases are representative. A later case has a list
/// only if its pool holds a next item.
pub fn build_candidate_lists(
    job: &Job,
    ranker: &Ranker,
    cases: &[Case],
    horizon: Horizon,
    representative_count: usize,
    item_keys: &[u32],
    seed: u64,
) -> Result<Vec<CandidateList>> {
    const BATCH_SIZE: usize = 36;
    // An item whose first event follows the cutoff did not exist yet.
    let tables = &*ranker.tables;
    let exists = |item: &u32| has_users(&tables.signals[*item as usize]);
    let (catalog, future_items): (Vec<u32>, Vec<u32>) =
        (0..tables.item_count() as u32).partition(exists);
    let get_entry =
        |&item: &u32| (Draw::new(seed, STREAM + 1).derive(item_keys[item as usize]), item);
    let ring = SamplingRing::new(catalog.iter().map(get_entry), catalog.len());
    let batches = job.try_map(cases.chunks(BATCH_SIZE).enumerate(), |(batch_index, batch)| {
        let scratch = &mut Scratch::new(tables);
        let to_query = |case: &Case| Query::new(tables, case.sequence, horizon, scratch);
        let (queries, retrievals) =
            ranker.retrieve_pools(batch.iter().map(to_query), &future_items)?;
        let mut lists = Vec::new();
        for (index, retrieval) in retrievals.iter().enumerate() {
            let mut positives: Vec<u32> =
                batch[index].next_items.iter().copied().filter(exists).collect();
            positives.sort_unstable();
            positives.dedup();
            let case_index = batch_index * BATCH_SIZE + index;
            let mut candidates = Candidates::from_pool(&retrieval.pool, &positives);
            let is_representative = case_index < representative_count;
            if is_representative && !positives.is_empty() {
                let draw = batch[index].get_draw(Choice::Candidates);
                let draw_item = |&item: &u32| draw.derive(item_keys[item as usize]);
                let sample = ring.iter_from(draw).take(SAMPLED_UNSEEN_COUNT.min(catalog.len()));
                let seen_items = queries[index].seen_items().filter(exists).collect();
                candidates.add_samples(seen_items, sample.collect(), catalog.len(), &draw_item);
            }
            let Candidates { items, pool_size, labels, log_multiplicities, .. } = candidates;
            if labels.iter().any(|&label| label > 0.0) {
                let rows = queries[index].compute_signals(&items, scratch);
                lists.push(CandidateList {
                    draw: batch[index].draw,
                    rows,
                    pool_size,
                    is_representative,
                    labels,
                    log_multiplicities,
                });
            }
        }
        Ok(lists)
    })?;
    Ok(batches.into_iter().flatten().collect())
}

/// A [`CandidateList`] before its signals are computed.
struct Candidates<'a> {
    /// The items that came next, ascending.
    positives: &'a [u32],
    positive_label: f32,
    items: Vec<u32>,
    pool_size: usize,
    labels: Vec<f32>,
    log_multiplicities: Vec<f32>,
}

impl<'a> Candidates<'a> {
    fn from_pool(pool: &[u32], positives: &'a [u32]) -> Self {
        // A user with many next items counts more than one with few, but not in proportion.
        let positive_label = (positives.len().max(1) as f32).sqrt().recip();
        let to_label = |item| positive_label * f32::from(positives.binary_search(item).is_ok());
        Self {
            positives,
            positive_label,
            items: pool.to_vec(),
            pool_size: pool.len(),
            labels: pool.iter().map(to_label).collect(),
            log_multiplicities: vec![0.0; pool.len()],
        }
    }

    /// Samples the next items, the other seen items and the rest of the catalog separately. `unseen`
    /// is a sample of all `catalog_size` items.
    fn add_samples(
        &mut self,
        mut seen: Vec<u32>,
        mut unseen: Vec<u32>,
        catalog_size: usize,
        draw_item: &impl Fn(&u32) -> Draw,
    ) {
        let positives = self.positives;
        let unseen_multiplicity = catalog_size as f32 / unseen.len() as f32;
        unseen.retain(|item| positives.binary_search(item).is_err() && !seen.contains(item));
        seen.retain(|item| positives.binary_search(item).is_err());
        self.add_stratum(
            positives.to_vec(),
            SAMPLED_POSITIVE_COUNT,
            1.0,
            self.positive_label,
            draw_item,
        );
        self.add_stratum(seen, SAMPLED_SEEN_COUNT, 1.0, 0.0, draw_item);
        self.add_stratum(unseen, SAMPLED_UNSEEN_COUNT, unseen_multiplicity, 0.0, draw_item);
    }

    /// Adds up to `max_count` of those `items` that are outside the pool.
    fn add_stratum(
        &mut self,
        mut items: Vec<u32>,
        max_count: usize,
        multiplicity: f32,
        label: f32,
        draw_item: &impl Fn(&u32) -> Draw,
    ) {
        items.retain(|item| !self.items[..self.pool_size].contains(item));
        let multiplicity = multiplicity * (items.len() as f32 / max_count as f32).max(1.0);
        retain_lowest_draws(&mut items, max_count, draw_item);
        self.items.append(&mut items);
        self.labels.resize(self.items.len(), label * multiplicity);
        self.log_multiplicities.resize(self.items.len(), multiplicity.ln());
    }
}
