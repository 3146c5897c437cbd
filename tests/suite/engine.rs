use std::{
    collections::HashSet,
    env,
    pin::Pin,
    process::Command,
    sync::{Arc, mpsc},
    task::{Context, Wake, Waker},
    thread::{self, ThreadId},
};

use wgfuse::{
    AdamW, BackendKind, Checkpoint, Dictionary, Engine, Error, Matrix, Optimizer, Params, Readback,
    Result, Scorer, Sgd, Tensor,
    check::{Check, Random},
    wgpu,
};

use crate::{
    optimizer::{Run, ones},
    rig::{Rig, TIGHT, assert_same_bits},
};

suite! {
    Any: [
        the_built_in_checks_pass,
        a_readback_can_be_awaited_waited_for_tried_or_dropped,
        eight_threads_share_an_engine,
        a_tensor_of_zeros_can_be_written_and_searched,
        a_preferred_back_end_gives_way_only_to_the_cpu,
    ],
    Cpu: [work_on_one_arena_from_the_whole_pool_never_deadlocks,],
    Gpu: [
        nothing_is_compiled_after_a_warm_up,
        one_thread_serves_all_awaited_readbacks,
        the_environment_overrides_a_preference,
    ],
    Wgpu: [
        another_engines_buffer_is_refused,
        each_kernel_is_compiled_once,
        the_callers_device_serves,
    ],
    Host: [
        what_needs_a_device_is_refused,
    ],
}

const _: () = {
    const fn shareable<T: Send + Sync>() {}
    shareable::<(
        Engine,
        Params,
        Optimizer,
        Tensor,
        Dictionary,
        Checkpoint,
        Readback<Vec<f32>>,
        Error,
    )>();
};

fn the_built_in_checks_pass(rig: &Rig) -> Result<()> {
    for check in Check::built_in() {
        let outcome = check.run(rig.engine())?;
        assert!(outcome.passed(), "{}: {outcome}", check.name());
    }
    Ok(())
}

fn a_readback_can_be_awaited_waited_for_tried_or_dropped(rig: &Rig) -> Result<()> {
    let params = Params::builder().add("w", [2]).build(rig.engine())?;
    let w = params.weights("w")?;
    w.write(&[1.0, 2.0])?;
    let (awaited, waited, mut tried, dropped) = (w.read(), w.read(), w.read(), w.read());
    drop(dropped);
    w.write(&[3.0, 4.0])?;

    assert_eq!(pollster::block_on(awaited)?, [1.0, 2.0]);
    assert_eq!(waited.wait()?, [1.0, 2.0]);
    assert_eq!(std::iter::repeat_with(|| tried.try_take()).flatten().next().unwrap()?, [1.0, 2.0]);
    assert_fails!(tried.try_take().unwrap(), Stale, "already been taken");
    assert_eq!(pollster::block_on(w.read())?, [3.0, 4.0]);

    let engine = rig.fresh();
    let mut finished = Params::builder().add("w", [1]).build(&engine)?.weights("w")?.read();
    engine.wait()?;
    assert_eq!(finished.try_take().transpose()?, Some(vec![0.0]));
    Ok(())
}

fn a_tensor_of_zeros_can_be_written_and_searched(rig: &Rig) -> Result<()> {
    let (engine, rows) = (rig.engine(), TIGHT / 3 + 2);
    let tensor = Tensor::zeros(engine, "atoms", [rows, 3])?;
    let mut values = vec![0.0; 3 * rows];
    assert_eq!(tensor.shape(), [rows, 3]);
    assert_same_bits(&tensor.read().wait()?, &values);

    values[3 * rows - 1] = 2.0;
    tensor.write(&values)?;
    let dictionary = Dictionary::over(&tensor).build(engine)?;
    let best = Scorer::by_value(1).search_row(&dictionary, &[1.0; 3])?;
    assert!(best.row(0).eq([(rows as u32 - 1, 2.0)]));

    assert_eq!(Tensor::zeros(engine, "scalar", [])?.read().wait()?, [0.0]);
    assert!(Tensor::zeros(engine, "empty", [0, 3])?.read().wait()?.is_empty());
    assert_fails!(tensor.write(&[1.0]), Tensor, "atoms");
    assert_fails!(Tensor::zeros(engine, "vast", [usize::MAX, 2]), Tensor, "too large");
    assert_fails!(Tensor::zeros(engine, "vast", [1 << 50]), OutOfMemory, "out of memory");
    Ok(())
}

fn a_preferred_back_end_gives_way_only_to_the_cpu(rig: &Rig) -> Result<()> {
    let variable = |name| env::var(name).ok().filter(|value| !["", "auto"].contains(&&**value));
    let chosen = |kind| rig.builder.clone().prefer(kind).build().map(|engine| engine.backend());
    if let Some(name) = variable("WGFUSE_BACKEND") {
        assert_eq!(chosen(rig.kind)?, name.parse()?);
        return Ok(());
    }
    let is_hardware = |found: &wgpu::Adapter| found.get_info().device_type != wgpu::DeviceType::Cpu;
    let is_usable = |kind| match kind {
        BackendKind::Wgpu => {
            variable("WGPU_ADAPTER_NAME").is_some() || Engine::adapters().iter().any(is_hardware)
        }
        _ => Engine::builder().backend(kind).build().is_ok(),
    };
    for kind in [rig.kind, BackendKind::Wgpu, BackendKind::Cuda] {
        assert_eq!(chosen(kind)?, if is_usable(kind) { kind } else { BackendKind::Cpu });
    }
    Ok(())
}

/// Runs the test above in a process of its own, since other threads here read the environment.
fn the_environment_overrides_a_preference(rig: &Rig) -> Result<()> {
    let test = format!("{}::engine::a_preferred_back_end_gives_way_only_to_the_cpu", rig.name);
    let mut child = Command::new(env::current_exe().unwrap());
    let output =
        child.args(["--exact", &test]).env("WGFUSE_BACKEND", "reference").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains(" 1 passed"), "{report}");
    Ok(())
}

/// Says which thread woke it.
struct Witness(mpsc::Sender<ThreadId>);

impl Wake for Witness {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(thread::current().id());
    }
}

fn one_thread_serves_all_awaited_readbacks(rig: &Rig) -> Result<()> {
    let (engine, (sender, wakers)) = (rig.fresh(), mpsc::channel());
    let mut run = Run::new(&engine, &ones(&[60_000]), Optimizer::builder(AdamW::new(0.1)))?;
    let (waker, mut helpers) = (Waker::from(Arc::new(Witness(sender))), Vec::new());
    // llvmpipe's OpenGL has done the work when a submit returns, so there nothing is ever awaited.
    let is_immediate = ["llvmpipe", ", gl,"].iter().all(|word| engine.to_string().contains(word));
    let mut rounds = 0..if is_immediate { 20 } else { u32::MAX };
    while helpers.len() < 5 && rounds.next().is_some() {
        run.optimizer.step(&mut run.params)?;
        let mut done = engine.done();
        while Pin::new(&mut done).poll(&mut Context::from_waker(&waker))?.is_pending() {
            helpers.extend(wakers.recv().into_iter().filter(|&id| id != thread::current().id()));
        }
    }
    assert_eq!(HashSet::<_>::from_iter(helpers).len(), usize::from(!is_immediate));
    Ok(())
}

fn eight_threads_share_an_engine(rig: &Rig) -> Result<()> {
    let (engine, atoms) = (rig.engine(), Random::new(1).integers(2000 * 16, 3));
    let dictionary = Dictionary::new(engine, Matrix::new(&atoms, 16)?)?;
    let work = |index: usize| {
        let mut run = Run::new(engine, &ones(&[100]), Optimizer::builder(Sgd::new(0.25)))?;
        (0..index).try_for_each(|_| run.step(&ones(&[100])))?;
        assert_eq!(run.weights()?, [1.0 - 0.25 * index as f32; 100]);
        let rows = Matrix::new(&atoms, 16)?.slice(index..index + 20)?;
        let scorer = Scorer::by_value(5);
        fn sendable<T: Send>(future: T) -> T {
            future
        }
        pollster::block_on(sendable(scorer.search_async(&dictionary, rows)))
    };
    let found = thread::scope(|scope| {
        [0, 1, 2, 3, 4, 5, 6, 7].map(|i| scope.spawn(move || work(i))).map(|t| t.join().unwrap())
    });
    for (index, found) in found.into_iter().enumerate() {
        let (found, alone) = (found?, work(index)?);
        assert_eq!(found.atoms(), alone.atoms());
        assert_same_bits(found.scores(), alone.scores());
    }
    Ok(())
}

fn each_kernel_is_compiled_once(rig: &Rig) -> Result<()> {
    let engine = rig.fresh();
    let work = |top| {
        Run::new(&engine, &ones(&[top]), Optimizer::builder(AdamW::new(0.1)))?
            .step(&ones(&[top]))?;
        let dictionary = Dictionary::new(&engine, Matrix::new(&[1.0; 3000], 1)?)?;
        Scorer::by_value(top).search_row(&dictionary, &[1.0]).map(drop)
    };
    assert_eq!(engine.counters().pipeline_misses, 0);
    work(13)?;
    let first = engine.counters();
    assert!(first.pipeline_misses > 0);
    [257, 2049, 3000].into_iter().try_for_each(work)?;
    assert_eq!(engine.counters().pipeline_misses, first.pipeline_misses);
    assert!(engine.counters().pipeline_hits > first.pipeline_hits);
    Ok(())
}

fn nothing_is_compiled_after_a_warm_up(rig: &Rig) -> Result<()> {
    let engine = rig.fresh();
    engine.warm_up()?;
    let compiled = engine.counters().pipeline_misses;
    for check in Check::built_in().iter().filter(|check| {
        !["long", "state", "average", "f16", "i32", "distance", "matmul", "muon"]
            .iter()
            .any(|word| check.name().contains(word))
    }) {
        assert!(check.run(&engine)?.passed());
    }
    assert_eq!(engine.counters().pipeline_misses, compiled);
    Ok(())
}

fn the_callers_device_serves(rig: &Rig) -> Result<()> {
    let (device, queue) = rig.engine().wgpu().unwrap();
    let preferring = |kind| Engine::builder().prefer(kind).build_on(device, queue);
    assert_eq!(preferring(BackendKind::Wgpu)?.backend(), BackendKind::Wgpu);
    assert_fails!(preferring(BackendKind::Cuda), Setting, "must be wgpu");
    let engine = Engine::from_wgpu(device, queue)?;
    let mut run = Run::new(&engine, &ones(&[3]), Optimizer::builder(Sgd::new(0.5)))?;
    run.step(&ones(&[3]))?;
    assert_eq!((run.weights()?, engine.counters().update_dispatches), (vec![0.5; 3], 1));
    Ok(())
}

fn what_needs_a_device_is_refused(rig: &Rig) -> Result<()> {
    let run = Run::new(rig.engine(), &ones(&[3]), Optimizer::builder(Sgd::new(0.5)))?;
    assert_fails!(run.params.weights("0")?.pieces(), Unsupported, "wgpu");
    assert_fails!(run.optimizer.loss_scale().binding(), Unsupported, "wgpu");
    assert!(rig.engine().wgpu().is_none());
    Ok(())
}

/// Kernels hold locks while they wait for threads, some of which here want those very locks.
fn work_on_one_arena_from_the_whole_pool_never_deadlocks(rig: &Rig) -> Result<()> {
    use rayon::prelude::*;

    let mut params =
        Params::builder().add("atoms", [3000, 16]).add("b", [4]).build(rig.engine())?;
    let (atoms, other) = (params.weights("atoms")?, params.weights("b")?);
    let mut sgd = wgfuse::Optimizer::builder(wgfuse::Sgd::new(0.1)).build(&params)?;
    let dictionary = Dictionary::over(&atoms).build(rig.engine())?;
    let meddle = |job: usize| match job % 3 {
        0 => other.write(&[1.0; 4]),
        1 => other.read().wait().map(drop),
        _ => Scorer::by_value(2).search(&dictionary, Matrix::new(&[1.0; 16 * 60], 16)?).map(drop),
    };
    std::thread::scope(|scope| {
        let meddler = scope.spawn(|| (0..150).into_par_iter().with_max_len(1).try_for_each(meddle));
        while !meddler.is_finished() {
            sgd.step(&mut params)?;
        }
        meddler.join().unwrap()
    })
}

fn another_engines_buffer_is_refused(rig: &Rig) -> Result<()> {
    let [weights, gradient] = [(); 2].map(|()| crate::gpu::buffer(rig.engine(), &[1.0; 4]));
    let params =
        Params::builder().add_buffers("w", [4], &weights, &gradient).build(&rig.fresh())?;
    assert_fails!(
        wgfuse::Optimizer::builder(wgfuse::Sgd::new(0.1)).build(&params),
        Device,
        "Device"
    );
    Ok(())
}
