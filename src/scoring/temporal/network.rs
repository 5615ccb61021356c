//! The reranker, a perceptron with one hidden layer: correction(x) = Σ_h v_h max(0, W_h·x + b_h).

use faer::linalg::matmul::matmul;
use faer::{Accum, Par};

use super::signals::{SIGNAL_COUNT, Signals};
use crate::dense::{view_columns, view_columns_mut};
use crate::kernel::{dot, for_each_row_dots, run_vectorized};

pub const HIDDEN_COUNT: usize = 32;
pub const BIAS_ROW: usize = SIGNAL_COUNT;
pub const OUTPUT_ROW: usize = SIGNAL_COUNT + 1;

/// One value for each hidden unit.
pub type Hidden = [f32; HIDDEN_COUNT];

/// A row of W for each signal, then b, then v.
#[derive(Clone)]
pub struct Network(pub [Hidden; OUTPUT_ROW + 1]);

impl Network {
    /// Corrects nothing.
    pub const ZERO: Self = Self([[0.0; HIDDEN_COUNT]; OUTPUT_ROW + 1]);

    /// Adds each row's correction to its score, and returns the hidden layer of each row.
    pub fn add_corrections(&self, rows: &[Signals], scores: &mut [f32]) -> Vec<Hidden> {
        let mut activations = self.compute_preactivations(rows);
        run_vectorized(
            #[inline(always)]
            || activations.as_flattened_mut().iter_mut().for_each(|value| *value = value.max(0.0)),
        );
        let hidden_layers = activations.iter().map(|hidden| hidden.as_slice());
        for_each_row_dots([&self.0[OUTPUT_ROW]], hidden_layers, |row, [sum]| scores[row] += sum);
        activations
    }

    /// Multipliers m with correction(`row`) − correction(`reference`) = m·(`row` − `reference`), by
    /// the rescale rule of DeepLIFT: each unit counts with its mean slope between the two inputs.
    fn compute_multipliers(&self, row: &Signals, reference: &Signals) -> Signals {
        let inputs = self.compute_preactivations(&[*row, *reference]);
        let slopes: Hidden = std::array::from_fn(|unit| {
            let (high, low) = (inputs[0][unit], inputs[1][unit]);
            let slope = match (high > 0.0, low > 0.0) {
                (true, true) => 1.0,
                (false, false) => 0.0,
                _ => (high.max(0.0) - low.max(0.0)) / (high - low),
            };
            slope * self.0[OUTPUT_ROW][unit]
        });
        std::array::from_fn(|signal| dot(&self.0[signal], &slopes))
    }

    fn compute_preactivations(&self, rows: &[Signals]) -> Vec<Hidden> {
        let mut sums = vec![self.0[BIAS_ROW]; rows.len()];
        let (weights, inputs) = (view_columns(&self.0[..SIGNAL_COUNT]), view_columns(rows));
        matmul(view_columns_mut(&mut sums), Accum::Add, weights, inputs, 1.0, Par::Seq);
        sums
    }
}

/// A network whose inputs are clamped to the range that it was trained on, since it would
/// extrapolate arbitrarily.
#[derive(Clone)]
pub struct Reranker {
    pub network: Network,
    /// The minimum and the maximum of each signal.
    pub bounds: [Signals; 2],
}

impl Reranker {
    pub const ZERO: Self = Self { network: Network::ZERO, bounds: [[0.0; SIGNAL_COUNT]; 2] };

    pub fn add_corrections(&self, mut rows: Vec<Signals>, scores: &mut [f32]) {
        run_vectorized(
            #[inline(always)]
            || rows.iter_mut().for_each(|row| self.clamp_signals(row)),
        );
        self.network.add_corrections(&rows, scores);
    }

    /// [`Network::compute_multipliers`], including the clamp.
    pub fn compute_multipliers(&self, row: &Signals, reference: &Signals) -> Signals {
        let (mut high, mut low) = (*row, *reference);
        self.clamp_signals(&mut high);
        self.clamp_signals(&mut low);
        let multipliers = self.network.compute_multipliers(&high, &low);
        std::array::from_fn(|k| {
            let slope = (high[k] - low[k]) / (row[k] - reference[k]);
            if high[k] == low[k] { 0.0 } else { multipliers[k] * slope }
        })
    }

    #[inline(always)]
    fn clamp_signals(&self, row: &mut Signals) {
        let [minima, maxima] = &self.bounds;
        for k in 0..SIGNAL_COUNT {
            let value = if row[k] < minima[k] { minima[k] } else { row[k] };
            row[k] = if value > maxima[k] { maxima[k] } else { value };
        }
    }
}
