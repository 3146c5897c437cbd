//! Both hot loops, on the CPU and on wgpu's best adapter if there is one.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use wgfuse::{
    AdamW, BackendKind, Dictionary, Engine, Matrix, Optimizer, Params, Scorer, check::Random,
};

fn engines() -> impl Iterator<Item = Engine> {
    [Ok(Engine::cpu()), Engine::builder().backend(BackendKind::Wgpu).build()].into_iter().flatten()
}

fn step(criterion: &mut Criterion) {
    for engine in engines() {
        let mut group = criterion.benchmark_group(format!("adamw/{}", engine.backend()));
        for (tensors, len) in [(1, 1 << 24), (1, 1_024_000), (1000, 1024)] {
            let names = (0..tensors).map(|index: usize| index.to_string());
            let declared = names.clone().fold(Params::builder(), |all, name| all.add(name, [len]));
            let (mut params, gradient) =
                (declared.build(&engine).unwrap(), Random::new(0).normal(len));
            names.for_each(|name| params.gradient(&name).unwrap().write(&gradient).unwrap());
            let mut adamw = Optimizer::builder(AdamW::new(1e-3)).build(&params).unwrap();

            group.throughput(Throughput::Bytes(28 * (tensors * len) as u64));
            group.bench_function(
                BenchmarkId::from_parameter(format!("{tensors}x{len}")),
                |bencher| {
                    bencher.iter(|| adamw.step(&mut params).and_then(|()| engine.wait()).unwrap());
                },
            );
        }
    }
}

fn search(criterion: &mut Criterion) {
    for engine in engines() {
        let mut group = criterion.benchmark_group(format!("search/{}", engine.backend()));
        for (rows, atoms, width, top) in
            [(256, 32_768, 768, 32), (1024, 49_152, 128, 8), (1, 100_000, 384, 10)]
        {
            let (values, batch) =
                (Random::new(0).normal(atoms * width), Random::new(1).normal(rows * width));
            let dictionary =
                Dictionary::new(&engine, Matrix::new(&values, width).unwrap()).unwrap();
            let batch = Matrix::new(&batch, width).unwrap();

            group.throughput(Throughput::Elements((rows * atoms) as u64));
            group.bench_function(
                BenchmarkId::from_parameter(format!("{rows}x{atoms}x{width}")),
                |bencher| {
                    bencher.iter(|| Scorer::by_value(top).search(&dictionary, batch).unwrap());
                },
            );
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10);
    targets = step, search
}
criterion_main!(benches);
