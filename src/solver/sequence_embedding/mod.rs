//! Item embeddings that predict the next item of a sequence, trained by sampled softmax.
//!
//! ```text
//! c_t = DECAY × c_(t−1) + e[item_t]        logit(i) = SCALE × cos(dropout(c_t), e[i])
//! ```
//!
//! Embeddings have length 1, and each is updated by Adagrad with one step size for the row. A batch
//! shares its negatives, of which half are uniform and half follow the items' frequencies.

mod gradients;

use crate::dense::PaddedMatrix;
use crate::error::Result;
use crate::events::LogPrefix;
use crate::kernel::{add_scaled, dot, normalize};
use crate::random::{Draw, SamplingRing, choose_batch_count, create_generator, fill_normal};
use crate::runtime::Job;
use crate::solver::RowKeys;
use gradients::{Batch, Gradients, NEGATIVE_COUNT, Segment, compute_gradients};

pub const DIMENSION: usize = 64;
type Vector = [f32; DIMENSION];

const LEARNING_RATE: f32 = 0.3;
/// Relative to a random vector of length 1.
const INITIAL_DIRECTION_WEIGHT: f32 = 4.0;

/// Predicted events in one segment of a sequence, and the earlier events that start its context.
const SEGMENT_TARGETS: usize = 24;
const SEGMENT_CONTEXT: usize = 6;
const BATCH_TARGETS: usize = 256;
/// Batches whose gradients are computed in parallel from the same embeddings.
const BATCHES_PER_STEP: usize = 4;
const STREAM: u64 = 0xe3bed;

pub struct EmbeddingTrainer<'a> {
    keys: RowKeys<'a>,
    embeddings: PaddedMatrix,
    squared_gradients: Vec<f32>,
    has_events: Vec<bool>,
    /// The number of each user's events that earlier calls of `train` covered.
    trained_lengths: Vec<u32>,
    seed: u64,
    epoch_count: u32,
}

impl<'a> EmbeddingTrainer<'a> {
    /// Starts from random embeddings.
    pub fn new(keys: RowKeys<'a>, seed: u64) -> Result<Self> {
        let mut embeddings = PaddedMatrix::zeros(keys.item.len(), DIMENSION)?;
        for item in 0..keys.item.len() {
            let row = embeddings.row_mut(item);
            fill_normal(&mut create_generator(seed, STREAM, keys.item[item]), 1.0, row);
            normalize(row);
        }
        Ok(Self {
            keys,
            embeddings,
            squared_gradients: vec![1.0; keys.item.len()],
            has_events: vec![false; keys.item.len()],
            trained_lengths: vec![0; keys.user.len()],
            seed,
            epoch_count: 0,
        })
    }

    /// Moves each embedding close to its row of `directions`, unless that row is zero.
    pub fn initialize_from(&mut self, directions: &PaddedMatrix) {
        for item in 0..directions.row_count() {
            let row = self.embeddings.row_mut(item);
            add_scaled(INITIAL_DIRECTION_WEIGHT, directions.row(item), row);
            // The item's events may all be outside the sample that `train` receives.
            self.has_events[item] |= directions.row(item).iter().any(|&value| value != 0.0);
            normalize(row);
        }
    }

    /// Continues a training of `epochs` passes over `trained`, which gave the embeddings that
    /// `get_previous` returns. An item without one keeps its random embedding.
    pub fn resume_from<'b>(
        &mut self,
        trained: &LogPrefix,
        epochs: f32,
        generation: u32,
        get_previous: impl Fn(usize) -> Option<&'b [f32]>,
    ) {
        /// A model does not store Adagrad's sums. Each pass over an event adds about this much.
        const SQUARED_GRADIENT_PER_EVENT: f32 = 100.0;
        for &item in trained.sequences().flat_map(|sequence| sequence.items) {
            self.squared_gradients[item as usize] += epochs * SQUARED_GRADIENT_PER_EVENT;
        }
        for item in 0..self.embeddings.row_count() {
            match get_previous(item).filter(|row| row.iter().any(|&value| value != 0.0)) {
                Some(row) => {
                    self.embeddings.row_mut(item).copy_from_slice(row);
                    // As in `initialize_from`.
                    self.has_events[item] = true;
                }
                None => self.squared_gradients[item] = 1.0,
            }
        }
        self.trained_lengths.clone_from(&trained.lengths);
        self.seed = Draw::new(self.seed, generation.into()).0;
    }

    /// A copy of the embeddings, with zeros for the items that had no event in the training so far.
    pub fn export_embeddings(&self) -> Result<PaddedMatrix> {
        let mut embeddings = self.embeddings.try_clone()?;
        let unused_items = (0..self.has_events.len()).filter(|&item| !self.has_events[item]);
        unused_items.for_each(|item| embeddings.row_mut(item).fill(0.0));
        Ok(embeddings)
    }

    /// Makes `epochs` passes, possibly a fraction, over the events of `prefix` that are new since
    /// the last call, mixed with as many older events so that those are not forgotten.
    pub fn train(&mut self, job: &Job, prefix: &LogPrefix, epochs: f32) -> Result<()> {
        let (mut new_segments, mut old_segments) = (Vec::new(), Vec::new());
        let root = Draw::new(self.seed, STREAM).derive(self.epoch_count);
        let get_sequence =
            |user: usize| (prefix.get_sequence(user).items, root.derive(self.keys.user[user]));
        for (user, &trained) in self.trained_lengths.iter().enumerate() {
            let (items, draw) = get_sequence(user);
            split_sequence(&items[..trained as usize], 1, draw, &mut old_segments);
            split_sequence(items, trained.max(1) as usize, draw, &mut new_segments);
        }
        self.trained_lengths.clone_from(&prefix.lengths);
        let event_counts = prefix.count_item_events(job, self.has_events.len())?;
        self.has_events.iter_mut().zip(event_counts).for_each(|(flag, count)| *flag |= count > 0);
        let event_count = prefix.event_count();
        let sampled_events = job.map(prefix.partition_users(0), |users| -> Vec<_> {
            let events = users.map(get_sequence).flat_map(|(items, draw)| {
                (0..).zip(items).map(move |(index, &item)| (draw.derive(index), item))
            });
            SamplingRing::select_entries(events, event_count).collect()
        })?;
        let items = (0..).zip(self.keys.item).map(|(item, &key)| (root.derive(key), item));
        let items = items.filter(|&(_, item)| self.has_events[item as usize]);
        let negative_rings = [
            SamplingRing::new(items.clone(), items.count()),
            SamplingRing::from_selected(sampled_events.concat()),
        ];
        let new_count = count_targets(&new_segments) as f64;
        let sources = [&new_segments, &old_segments].map(|source| (source, count_targets(source)));
        for epoch in 0..epochs.ceil() as u32 {
            self.epoch_count += 1;
            let target_count = new_count * f64::from((epochs - epoch as f32).min(1.0));
            let mut segments = Vec::new();
            for (source, source_count) in sources {
                let redraw = |segment: &Segment<'_>| segment.draw.derive(epoch);
                let share = target_count / source_count as f64;
                let sample = source.iter().filter(|segment| redraw(segment).to_fraction() < share);
                segments.extend(
                    sample.map(|segment| Segment { draw: redraw(segment).derive(0), ..*segment }),
                );
            }
            let draw = Draw::new(self.seed, STREAM + u64::from(self.epoch_count));
            self.run_epoch(job, segments, &negative_rings, draw)?;
        }
        Ok(())
    }

    /// A segment's draw determines its batch, so that other segments do not move it.
    fn run_epoch(
        &mut self,
        job: &Job,
        mut segments: Vec<Segment>,
        negative_rings: &[SamplingRing; 2],
        draw: Draw,
    ) -> Result<()> {
        segments.sort_unstable_by_key(|segment| segment.draw);
        let batch_count = choose_batch_count(count_targets(&segments), BATCH_TARGETS);
        let get_batch_index = |segment: &Segment| segment.draw.to_index(batch_count);
        let get_step_index = |segment: &Segment| get_batch_index(segment) / BATCHES_PER_STEP;
        for step in segments.chunk_by(|a, b| get_step_index(a) == get_step_index(b)) {
            let batches = step.chunk_by(|a, b| get_batch_index(a) == get_batch_index(b));
            let batches = batches.map(|segments| {
                let start = draw.derive(get_batch_index(&segments[0]) as u32);
                let [uniform, frequent] =
                    negative_rings.each_ref().map(|ring| ring.iter_from(start));
                let negatives =
                    frequent.take(NEGATIVE_COUNT / 2).chain(uniform).take(NEGATIVE_COUNT);
                Batch { segments, negatives: negatives.collect() }
            });
            let embeddings = self.embeddings.values().as_chunks().0;
            let gradients = compute_gradients(job, embeddings, &batches.collect::<Vec<_>>())?;
            self.apply_gradients(job, &gradients)?;
        }
        Ok(())
    }

    /// Each task owns a range of items, and applies their gradients in the order of `parts`.
    fn apply_gradients(&mut self, job: &Job, parts: &[Gradients]) -> Result<()> {
        let task_items = self.squared_gradients.len().div_ceil(job.thread_count()).max(1);
        let rows: &mut [Vector] = self.embeddings.values_mut().as_chunks_mut().0;
        let tasks = rows.chunks_mut(task_items).zip(self.squared_gradients.chunks_mut(task_items));
        job.map(tasks.enumerate(), |(task_index, (rows, squared_gradients))| {
            for (&item, gradient) in
                parts.iter().flat_map(|part| part.items.iter().zip(&part.gradients))
            {
                let index = (item as usize).wrapping_sub(task_index * task_items);
                let Some(row) = rows.get_mut(index) else { continue };
                squared_gradients[index] += dot(gradient, gradient);
                add_scaled(-LEARNING_RATE / squared_gradients[index].sqrt(), gradient, row);
                normalize(row);
            }
        })?;
        Ok(())
    }
}

/// Appends segments that predict `items[first_target..]`.
fn split_sequence<'a>(
    items: &'a [u32],
    first_target: usize,
    draw: Draw,
    segments: &mut Vec<Segment<'a>>,
) {
    for target in (first_target..items.len()).step_by(SEGMENT_TARGETS) {
        let start = target.saturating_sub(SEGMENT_CONTEXT);
        let end = items.len().min(target + SEGMENT_TARGETS);
        segments.push(Segment {
            items: &items[start..end],
            first_target: target - start,
            draw: draw.derive(target as u32),
        });
    }
}

fn count_targets(segments: &[Segment]) -> usize {
    segments.iter().map(Segment::target_count).sum()
}
