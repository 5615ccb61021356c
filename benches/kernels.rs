//! Single-threaded benchmarks of the kernels at each supported SIMD level. Run `cargo bench`.

use std::hint::black_box;
use std::time::Duration;

use cofi_rs::dense::PaddedMatrix;
use cofi_rs::kernel::{BiasPrior, Loss, SolveMethod, dot, list_simd_levels, set_simd_level};
use cofi_rs::rank::{IndexEntry, ItemFilter, MipsIndex, QueryBatch};
use cofi_rs::real::Real;
use cofi_rs::runtime::Job;
use cofi_rs::solver::classic::{Objective, Parameters, compute_cost_and_gradient};
use cofi_rs::solver::{Factors, run_half_step};
use cofi_rs::sparse::{DuplicatePolicy, Ratings, Side, Sides, Triples};
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use rand::Rng;

const SHAPE: Sides<usize> = Sides { user: 6_000, item: 4_000 };
const RATING_COUNT: usize = 1_000_000;
const FACTOR_COUNTS: [usize; 5] = [10, 32, 64, 100, 256];

/// Random ratings whose user and item indices are skewed towards 0.
struct SyntheticData {
    users: Vec<u32>,
    items: Vec<u32>,
    values: Vec<f32>,
}

impl SyntheticData {
    fn new() -> Self {
        let mut generator = cofi_rs::random::create_generator(0, 0, 0);
        let mut draw_index =
            |bound: usize| (generator.random::<f32>().powi(2) * bound as f32) as u32;
        let (users, items, values) = (0..RATING_COUNT)
            .map(|_| (draw_index(SHAPE.user), draw_index(SHAPE.item), draw_index(5) as f32))
            .collect();
        Self { users, items, values }
    }

    fn to_ratings(&self) -> Ratings {
        let triples = Triples::new(&self.users, &self.items, &self.values).unwrap();
        triples.to_ratings(&Job::default(), SHAPE, DuplicatePolicy::Latest).unwrap()
    }
}

fn make_random_factors(ratings: &Ratings, side: Side, factor_count: usize) -> Factors {
    let mut factors = Factors::zeros(SHAPE[side], factor_count, 0).unwrap();
    let (lengths, keys) = (ratings[side].row_lengths(), Vec::from_iter(0..SHAPE[side] as u32));
    factors.randomize(&Job::default(), &lengths, &keys, 0, side as u64, 0.1).unwrap();
    factors
}

/// Times the closure that `make_routine(factor_count)` returns, for each level and factor count.
fn run_group<F: FnMut()>(
    criterion: &mut Criterion,
    name: &str,
    element_count: usize,
    make_routine: impl Fn(usize) -> F,
) {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(element_count as u64));
    for level in list_simd_levels() {
        set_simd_level(level).unwrap();
        for factor_count in FACTOR_COUNTS {
            let id = BenchmarkId::new(level, factor_count);
            group.bench_function(id, |bencher| bencher.iter(make_routine(factor_count)));
        }
    }
}

fn bench_csr_construction(criterion: &mut Criterion) {
    let data = SyntheticData::new();
    criterion
        .bench_function("CSR matrix and transpose", |bencher| bencher.iter(|| data.to_ratings()));
}

fn run_gradient_group<T: Real>(
    criterion: &mut Criterion,
    name: &str,
    ratings: &Ratings,
    loss: Loss,
) {
    run_group(criterion, name, ratings.user.entry_count(), |factor_count| {
        let mut parameters = Parameters::<T>::zeros(SHAPE, factor_count).unwrap();
        parameters.as_mut_slice().fill(T::from_f64(0.1));
        let mut gradient = parameters.zeros_like().unwrap();
        let (job, objective) = (Job::default(), Objective::for_course(loss, 1.0));
        move || {
            let cost =
                compute_cost_and_gradient(&job, ratings, &objective, &parameters, &mut gradient);
            black_box(cost.unwrap());
        }
    });
}

fn bench_gradient(criterion: &mut Criterion) {
    let ratings = SyntheticData::new().to_ratings();
    run_gradient_group::<f32>(criterion, "squared gradient, f32", &ratings, Loss::Squared);
    run_gradient_group::<f64>(criterion, "squared gradient, f64", &ratings, Loss::Squared);
    run_gradient_group::<f32>(criterion, "logistic gradient, f32", &ratings, Loss::Logistic);
}

fn bench_half_step(criterion: &mut Criterion) {
    let ratings = &SyntheticData::new().to_ratings();
    run_group(criterion, "half-step, two CG steps", ratings.user.entry_count(), |factor_count| {
        let items = make_random_factors(ratings, Side::Item, factor_count);
        let mut users = make_random_factors(ratings, Side::User, factor_count);
        move || {
            run_half_step(
                &Job::default(),
                &ratings.user,
                &mut users,
                &items,
                |_, history, row, system, (): &mut ()| {
                    // Reset the row, because a converged one would stop before the second step.
                    row.vector.fill(0.0);
                    system.entries.load(history, |_, value| (1.0, value));
                    system.ridge_and_prior_mean_mut().0.fill(1.0);
                    system.bias_prior = Some(BiasPrior { ridge: 1.0, mean: 0.0 });
                    system.solve(items.vectors.view(), row.vector, row.bias, SolveMethod::Steps(2));
                },
            )
            .unwrap();
        }
    });
}

/// Uses each item vector as a query. The norms are nearly equal, which is the worst case: the norm
/// bound skips no tile.
struct ItemQueries(PaddedMatrix);

impl QueryBatch for ItemQueries {
    fn query_count(&self) -> usize {
        self.0.row_count()
    }

    fn write_query_vector(&self, query: usize, target: &mut [f32]) {
        target.copy_from_slice(self.0.row(query));
    }

    fn compute_dot_product(&self, query_vector: &[f32], item: u32) -> f32 {
        dot(query_vector, self.0.row(item as usize))
    }

    fn get_excluded_items(&self, _: usize) -> &[u32] {
        &[]
    }

    fn to_output_score(&self, _: usize, _: u32, score: f32) -> f64 {
        score.into()
    }
}

fn bench_top_n(criterion: &mut Criterion) {
    let ratings = SyntheticData::new().to_ratings();
    run_group(criterion, "top 10", SHAPE.item * SHAPE.item, |factor_count| {
        let queries = ItemQueries(make_random_factors(&ratings, Side::Item, factor_count).vectors);
        let write_entry = |item: u32, vector: &mut [f32]| {
            vector.copy_from_slice(queries.0.row(item as usize));
            IndexEntry { scale: 1.0, bias: 0.0 }
        };
        let index = MipsIndex::new(SHAPE.item, factor_count, Vec::new(), write_entry).unwrap();
        move || {
            drop(index.search_top_n(&Job::default(), &queries, 10, ItemFilter::default()).unwrap())
        }
    });
}

criterion_group! {
    name = kernels;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1));
    targets = bench_csr_construction, bench_gradient, bench_half_step, bench_top_n
}
criterion_main!(kernels);
