//! What a caller with its own CUDA code would write.
#![expect(unsafe_code, reason = "for the emulator's counter, and the call that takes an address")]

use std::{
    ffi::{CStr, c_char},
    sync::Arc,
};

use wgfuse::{
    Adam, BackendKind, BufferRange, Dictionary, Engine, Lamb, Matrix, Optimizer, Params, Result,
    Scorer, Sgd, ShortlistBuffers, Tensor, Trainer,
    check::Random,
    cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, sys},
    stateless::{self, Operands},
};

use crate::rig::{Rig, assert_close};

suite! {
    Cuda: [
        steps_work_in_the_callers_slices,
        a_search_stays_in_the_callers_slices,
        unusable_memory_is_refused,
        a_step_is_one_update_and_never_waits,
        the_callers_slice_is_free_when_a_write_returns,
        writes_stay_in_order_round_the_staging_ring,
        trying_a_readback_never_waits,
        transfers_overlap_kernels_in_reused_pinned_memory,
        the_auxiliary_product_costs_in_proportion_to_the_dead,
        a_search_with_no_room_for_its_screen_goes_without,
        one_call_quantises_a_tensor_once_for_all_its_batches,
    ],
}

fn callers_engine() -> Result<(Arc<CudaStream>, Engine)> {
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let engine = Engine::from_cuda(&stream)?;
    assert_eq!(engine.backend(), BackendKind::Cuda);
    Ok((stream, engine))
}

fn part(slice: &Arc<CudaSlice<f32>>, start: u64, len: u64) -> BufferRange {
    BufferRange::from_cuda(slice, 4 * start..4 * (start + len))
}

fn steps_work_in_the_callers_slices(_: &Rig) -> Result<()> {
    let (stream, engine) = callers_engine()?;
    let values = [9.0, 1.0, 2.0, 3.0, 4.0, 5.0, 2.0, 2.0, 2.0, 2.0, 2.0, 9.0];
    let slice = Arc::new(stream.clone_htod(&values).unwrap());
    let mut params = Params::builder()
        .add_buffers("w", [5], part(&slice, 1, 5), part(&slice, 6, 5))
        .build(&engine)?;
    Optimizer::builder(Sgd::new(0.5)).zero_gradients(true).build(&params)?.step(&mut params)?;
    assert_eq!(
        stream.clone_dtoh(&*slice).unwrap(),
        [9.0, 0.0, 1.0, 2.0, 3.0, 4.0, 0.0, 0.0, 0.0, 0.0, 0.0, 9.0]
    );
    let address = slice.device_ptr(&stream).0;
    assert_eq!(params.weights("w")?.cuda_address()?, address + 4);

    // The weights, the gradient, two moments, the raw update and its norms.
    let slice = Arc::new(
        stream.clone_htod(&[30.0, 40.0, 1.0, 1.0, 0., 0., 0., 0., 0., 0., 0., 0.]).unwrap(),
    );
    // SAFETY: the slice outlives the step, which is all that uses the range.
    let weights =
        unsafe { BufferRange::from_cuda_address(&stream, slice.device_ptr(&stream).0, 8) };
    let tensor =
        Operands::buffers(1, weights, part(&slice, 2, 2), [4, 6].map(|at| part(&slice, at, 2)));
    let tensor = tensor.raw_update_buffers(part(&slice, 8, 2), part(&slice, 10, 2));
    stateless::step(&engine, Lamb::new(0.1).weight_decay(0.0), [tensor])?;
    let want = [30.0, 40.0, 1.0, 1.0, 0.1, 0.1, 0.001, 0.001, 1.0, 1.0, 50.0, 2_f32.sqrt()];
    assert_close(&stream.clone_dtoh(&*slice).unwrap(), &want, 2e-6);
    Ok(())
}

fn a_search_stays_in_the_callers_slices(_: &Rig) -> Result<()> {
    let (stream, engine) = callers_engine()?;
    let inputs = Arc::new(stream.clone_htod(&[9.0, 3.0, -4.0, 1.0, 2.0]).unwrap());
    let atoms = Tensor::from_buffer(&engine, "atoms", [3, 1], part(&inputs, 1, 3))?;
    let rows = Tensor::from_buffer(&engine, "rows", [1, 1], part(&inputs, 4, 1))?;
    let (best, count) =
        (stream.clone_htod(&[7_u32; 4]).unwrap(), stream.alloc_zeros::<u32>(1).unwrap());
    let (best, scores, count) =
        (Arc::new(best), Arc::new(stream.clone_htod(&[7_f32; 4]).unwrap()), Arc::new(count));
    let results = ShortlistBuffers::new(&best, &scores, &count);
    Scorer::by_magnitude(4).search_into(
        &Dictionary::over(&atoms).build(&engine)?,
        &rows,
        &results,
    )?;
    assert_eq!(stream.clone_dtoh(&*best).unwrap(), [1, 0, 2, 0]);
    assert_eq!(stream.clone_dtoh(&*scores).unwrap(), [-8.0, 6.0, 2.0, 0.0]);
    assert_eq!(stream.clone_dtoh(&*count).unwrap(), [3]);
    Ok(())
}

fn unusable_memory_is_refused(rig: &Rig) -> Result<()> {
    let (stream, engine) = callers_engine()?;
    let slice = Arc::new(stream.alloc_zeros::<f32>(8).unwrap());
    let build = |engine, gradient| {
        Params::builder().add_buffers("w", [4], part(&slice, 0, 4), gradient).build(engine)
    };
    let cpu = Engine::cpu();
    assert_fails!(build(&engine, part(&slice, 3, 4)), Tensor, "overlapping");
    assert_fails!(build(&engine, part(&slice, 5, 4)), Tensor, "past the end");
    assert_fails!(build(rig.engine(), part(&slice, 4, 4)), Tensor, "another stream");
    assert_fails!(build(&cpu, part(&slice, 4, 4)), Unsupported, "cuda");
    assert_fails!(Params::builder().add("w", [1 << 37]).build(&engine), OutOfMemory, "card");
    assert_fails!(Engine::from_cuda(&stream.context().per_thread_stream()), Unsupported, "thread");
    build(&engine, part(&slice, 4, 4)).map(drop)
}

/// One of the emulator's counts of this thread's calls. A card keeps none.
fn count(name: &CStr) -> Option<u64> {
    // SAFETY: the emulator defines it so.
    unsafe { sys::culib().get::<extern "C" fn(*const c_char) -> u64>(b"emulator_count") }
        .ok()
        .map(|count| count(name.as_ptr()))
}

fn waits() -> Option<u64> {
    count(c"waits")
}

fn a_step_is_one_update_and_never_waits(rig: &Rig) -> Result<()> {
    let engine = rig.fresh();
    let tensors =
        (0..2000).fold(Params::builder(), |all, i| all.add(i.to_string(), [1 + i % 7, 3]));
    let mut params = tensors.build(&engine)?;
    let builder = Optimizer::builder(Adam::new(0.1)).group("other", ["5"], Lamb::new(0.1));
    let mut optimizer = builder.clip_norm(1.0).build(&params)?;
    let (mut trainer, batch) =
        (Trainer::builder().atoms(9).width(3).top(2).build(&engine)?, params.weights("6")?);
    trainer.step_on(&batch)?;

    let slice = Arc::new(engine.cuda().unwrap().alloc_zeros::<f32>(200).unwrap());
    let (waited, before) = (waits(), engine.counters());
    optimizer.step_except(&mut params, (0..1500).map(|i| i.to_string()))?;
    assert_eq!(engine.counters().update_dispatches, before.update_dispatches + 1);
    trainer.step_on(&batch)?;
    assert_eq!(engine.counters().buffer_bytes, before.buffer_bytes);
    let operands =
        |i| Operands::buffers(1, part(&slice, i, 1), part(&slice, 100 + i, 1), None::<BufferRange>);
    stateless::step(&engine, Sgd::new(0.1), (0..100).map(operands))?;
    let report = optimizer.report();
    assert_eq!((waits(), waited.is_some()), (waited, engine.to_string().contains("emulator")));
    assert_eq!(report.wait()?.applied, 1);
    Ok(())
}

fn tensor(engine: &Engine, len: usize) -> Result<Tensor> {
    Params::builder().add("w", [len]).build(engine)?.weights("w")
}

fn the_callers_slice_is_free_when_a_write_returns(_: &Rig) -> Result<()> {
    let (stream, engine) = callers_engine()?;
    for len in [100, 100_000] {
        // SAFETY: it is filled before it is read.
        let mut pinned = unsafe { stream.context().alloc_pinned::<f32>(len) }.unwrap();
        for values in [pinned.as_mut_slice().unwrap(), &mut vec![0.0; len]] {
            let w = tensor(&engine, len)?;
            values.fill(1.0);
            w.write(values)?;
            values.fill(2.0);
            assert!(w.read().wait()? == vec![1.0; len]);
        }
    }
    Ok(())
}

/// 90 MB in all, in parts that do not divide the ring.
fn writes_stay_in_order_round_the_staging_ring(rig: &Rig) -> Result<()> {
    let (len, engine) = (1_500_001, rig.fresh());
    let (w, values) = (tensor(&engine, len)?, |turn| (turn..turn + len).map(|i| i as f32));
    let write_and_read = |turn| w.write(&Vec::from_iter(values(turn))).map(|()| w.read());
    let readbacks = (0..15).map(write_and_read).collect::<Result<Vec<_>>>()?;
    for (turn, readback) in readbacks.into_iter().enumerate() {
        assert!(readback.wait()?.into_iter().eq(values(turn)), "write {turn}");
    }
    Ok(())
}

/// Some are small, some large, and there are more small ones than slots for them.
fn trying_a_readback_never_waits(rig: &Rig) -> Result<()> {
    let engine = rig.fresh();
    for (len, count) in [(5, 40), (1_200_000, 1)] {
        let (w, values) = (tensor(&engine, len)?, Random::new(0).normal(len));
        w.write(&values)?;
        let waited = waits();
        for mut readback in Vec::from_iter((0..count).map(|_| w.read())) {
            let tries = std::iter::repeat_with(|| readback.try_take());
            assert!(tries.flatten().next().unwrap()? == values);
        }
        assert_eq!(waits(), waited);
    }
    Ok(())
}

fn transfers_overlap_kernels_in_reused_pinned_memory(rig: &Rig) -> Result<()> {
    let (engine, values) = (rig.fresh(), Random::new(0).normal(300 * 32));
    let matrix = Matrix::new(&values, 32)?;
    let dictionary = Dictionary::new(&engine, matrix)?;
    let mut trainer = Trainer::builder().atoms(40).width(32).top(2).build(&engine)?;
    let mut work = || {
        let waited = waits();
        (0..3).try_for_each(|_| trainer.step(matrix))?;
        assert_eq!(waits(), waited);
        // Each batch is sent while the one before is scored, and fetched while the next is.
        Scorer::by_value(100).tile(50, 300).search(&dictionary, matrix).map(drop)
    };
    work()?;
    let counts = || (count(c"stalled_copies"), count(c"pinnings"));
    let before = counts();
    work()?;
    assert_eq!(counts(), before);
    Ok(())
}

/// The product passes a barrier for every eight columns of a block, which outnumber all others.
fn the_auxiliary_product_costs_in_proportion_to_the_dead(rig: &Rig) -> Result<()> {
    let (engine, atoms, width) = (rig.fresh(), 4096, 512);
    let batch = Random::new(0).normal(9 * width);
    let barriers = |dead_one_in: usize| {
        let frozen = Optimizer::builder(Sgd::new(0.0)).freeze(["encoder.weight", "W_dec"]);
        let builder = Trainer::builder().atoms(atoms).width(width).top(1).optimizer(frozen);
        let mut trainer = builder.auxiliary_weight(1.0).build(&engine)?;
        let patience = (1..=atoms).map(|atom| if atom % dead_one_in == 0 { 0.0 } else { 1e6 });
        trainer.params().weights("patience")?.write(&Vec::from_iter(patience))?;
        engine.wait()?;
        let before = count(c"barriers");
        trainer.step(Matrix::new(&batch, width)?)?;
        engine.wait().map(|()| count(c"barriers").zip(before).map(|(after, before)| after - before))
    };
    if let [Some(none), Some(eighth), Some(all)] =
        [barriers(atoms + 1)?, barriers(8)?, barriers(1)?]
    {
        let product = (atoms / 256 * width / 8) as u64;
        assert!(all - none >= product && all - eighth >= product * 7 / 8, "{none} {eighth} {all}");
    }
    Ok(())
}

/// Whichever allocation fails, the copy's or a later one. Only the emulator can be told which.
fn a_search_with_no_room_for_its_screen_goes_without(rig: &Rig) -> Result<()> {
    // SAFETY: the emulator defines it so.
    let refuse = unsafe { sys::culib().get::<extern "C" fn(u64) -> u64>(b"emulator_refuse") }.ok();
    let values = Random::new(0).normal(1024 * 16);
    let (atoms, rows) = (Matrix::new(&values, 16)?, Matrix::new(&values[..9 * 16], 16)?);
    for nth in 1.. {
        let dictionary = Dictionary::new(&rig.fresh(), atoms)?;
        // This is too long for a screen, and allocates the room for the rows and the results.
        let want = Scorer::by_value(33).tile(9, 100).search(&dictionary, rows)?;
        refuse.iter().for_each(|refuse| _ = refuse(nth));
        let got = Scorer::by_value(1).tile(9, 1024).search(&dictionary, rows);
        let (was_refused, got) = (refuse.as_ref().is_some_and(|refuse| refuse(0) == 0), got?);
        assert!((0..9).all(|row| got.row(row).eq(want.row(row).take(1))));
        let screened = (got.statistics().certified_rows, dictionary.bytes() > 1024 * 64);
        assert_eq!(screened, if was_refused { (0, false) } else { (9, true) });
        if !was_refused {
            assert!(nth > 3 || refuse.is_none());
            break;
        }
    }
    Ok(())
}

/// The trainer's search takes the same path.
fn one_call_quantises_a_tensor_once_for_all_its_batches(_: &Rig) -> Result<()> {
    let (stream, engine) = callers_engine()?;
    let atoms = Tensor::zeros(&engine, "atoms", [1024, 16])?;
    let rows = Tensor::zeros(&engine, "rows", [30, 16])?;
    let dictionary = Dictionary::over(&atoms).cosine(true).build(&engine)?;
    let [best, scores, counts] = [(); 3].map(|()| Arc::new(stream.alloc_zeros::<u32>(30).unwrap()));
    let results = ShortlistBuffers::new(&best, &scores, &counts);
    for (seed, first) in [(0, 100), (1, 900)] {
        let values = Random::new(seed).normal(1024 * 16);
        atoms.write(&values)?;
        rows.write(&values[16 * first..][..30 * 16])?;
        engine.start_timing()?;
        Scorer::by_value(1).tile(10, 1024).search_into(&dictionary, &rows, &results)?;
        let kernels = engine.stop_timing().wait()?;
        let calls = |name| kernels.iter().find(|kernel| kernel.name == name).map(|it| it.calls);
        assert_eq!([calls("quantise"), calls("rescore")], [Some(1 + 3), Some(3)]);
        assert!(stream.clone_dtoh(&*best).unwrap().into_iter().eq((first as u32..).take(30)));
    }
    Ok(())
}
