//! Searches from the caller's buffers to the caller's buffers, in its encoder.

use wgfuse::{
    Dictionary, Engine, Matrix, Params, Rank, Result, Routing, Scorer, ShortlistBuffers, Tensor,
    check::Random, wgpu,
};

use super::{Lists, assert_lists, by_sorting, lists, search_in};
use crate::{gpu, rig::Rig};

suite! {
    Wgpu: [
        everything_may_be_in_the_callers_buffers_at_any_offset,
        cosine_over_params_is_recorded_too,
        results_that_do_not_fit_are_refused_before_anything_is_recorded,
    ],
}

const STALE: f32 = 12_345.0;

/// The three results in one buffer, each after a word that must survive.
struct Output {
    buffer: wgpu::Buffer,
    rows: usize,
    top: usize,
}

impl Output {
    fn new(engine: &Engine, rows: usize, top: usize) -> Self {
        Self { buffer: gpu::buffer(engine, &vec![STALE; 2 * rows * top + rows + 4]), rows, top }
    }

    fn buffers(&self) -> ShortlistBuffers {
        let (slots, at) = (self.rows * self.top, |start, len| gpu::range(&self.buffer, start, len));
        ShortlistBuffers::new(at(1, slots), at(slots + 2, slots), at(2 * slots + 3, self.rows))
    }

    fn read(&self, engine: &Engine) -> Result<Lists> {
        let (words, slots) = (gpu::read(engine, &self.buffer)?, self.rows * self.top);
        assert_eq!([0, slots + 1, 2 * slots + 2, words.len() - 1].map(|at| words[at]), [STALE; 4]);
        let shortlist = |row: usize| {
            let entry = |slot: usize| (words[1 + slot].to_bits(), words[slots + 2 + slot]);
            let mut entries: Vec<_> = (row * self.top..(row + 1) * self.top).map(entry).collect();
            let unused = entries.split_off(words[2 * slots + 3 + row].to_bits() as usize);
            assert!(unused.iter().all(|&entry| entry == (0, 0.0)));
            entries
        };
        Ok((0..self.rows).map(shortlist).collect())
    }
}

fn everything_may_be_in_the_callers_buffers_at_any_offset(rig: &Rig) -> Result<()> {
    let engine = gpu::with_small_bindings(rig)?;
    for (lead, count, atom_count, width, top) in
        [(1, 20, 9000, 8, 5), (4, 9000, 6, 8, 9), (3, 1, 0, 3, 2), (0, 0, 5, 3, 2)]
    {
        let values = Random::new(0).integers(lead + (count + atom_count) * width + atom_count, 3);
        let (buffer, mut end) = (gpu::buffer(&engine, &values), lead);
        let mut next = |shape: &[usize]| {
            let len = shape.iter().product();
            end += len;
            (
                Tensor::from_buffer(&engine, "input", shape, gpu::range(&buffer, end - len, len))
                    .unwrap(),
                &values[end - len..end],
            )
        };
        let (rows, atoms, bias) =
            (next(&[count, width]), next(&[atom_count, width]), next(&[atom_count]));
        let dictionary = Dictionary::over(&atoms.0).bias_over(&bias.0).build(&engine)?;

        // Two searches share an encoder, and with it their working memory.
        let (mut encoder, before) = (gpu::encoder(&engine), engine.counters().submits);
        let outputs =
            [Rank::Value, Rank::Magnitude].map(|rank| (rank, Output::new(&engine, count, top)));
        for (rank, output) in &outputs {
            let statistics = Scorer::new(*rank, top).record(
                &mut encoder,
                &dictionary,
                &rows.0,
                &output.buffers(),
            )?;
            assert_eq!((statistics.device_batches, statistics.bytes_read_back), (1, 0));
        }
        assert_eq!(engine.counters().submits, before);
        gpu::submit(&engine, encoder);
        for (rank, output) in outputs {
            assert_lists(
                &output.read(&engine)?,
                &by_sorting(rank, top, atoms.1, bias.1, rows.1, width),
            );
        }
    }
    Ok(())
}

fn cosine_over_params_is_recorded_too(rig: &Rig) -> Result<()> {
    let (engine, scorer, values) =
        (rig.engine(), Scorer::by_value(2), Random::new(0).normal(1500 * 48));
    let tensor = Params::builder().add("x", [1500, 48]).build(engine)?.weights("x")?;
    let dictionary = Dictionary::over(&tensor).cosine(true).build(engine)?;
    let (mut encoder, output) = (gpu::encoder(engine), Output::new(engine, 1500, 2));
    scorer.record(&mut encoder, &dictionary, &tensor, &output.buffers())?;
    tensor.write(&values)?;
    gpu::submit(engine, encoder);

    let (got, want) = (output.read(engine)?, lists(&search_in(rig, scorer, &dictionary, &values)?));
    for (row, (got, want)) in (0..).zip(got.iter().zip(&want)) {
        assert_eq!((got[0].0, got[1].0), (row, want[1].0));
        assert!((got[0].1 - 1.0).abs() < 1e-5);
    }
    Ok(())
}

fn results_that_do_not_fit_are_refused_before_anything_is_recorded(rig: &Rig) -> Result<()> {
    let engine = rig.engine();
    let (buffer, atoms) = (gpu::buffer(engine, &[1.0; 16]), Matrix::new(&[1.0; 4], 2)?);
    let (dictionary, at) =
        (Dictionary::new(engine, atoms)?, |start, len| gpu::range(&buffer, start, len));
    let rows = Tensor::from_buffer(engine, "rows", [2], at(0, 2))?;
    let mut encoder = gpu::encoder(engine);
    let mut record = |dictionary, rows, [atoms, scores, counts]: [_; 3]| {
        Scorer::by_value(2).record(
            &mut encoder,
            dictionary,
            rows,
            &ShortlistBuffers::new(atoms, scores, counts),
        )
    };
    let fitting = || [at(2, 2), at(4, 2), at(6, 1)];
    assert_fails!(record(&dictionary, &rows, [at(2, 3), at(6, 2), at(8, 1)]), Tensor, "atoms");
    assert_fails!(record(&dictionary, &rows, [at(2, 2), at(3, 2), at(8, 1)]), Tensor, "overlaps");
    assert_fails!(
        record(&dictionary, &rows, [at(2, 2), at(4, 2), at(1, 1)]),
        Tensor,
        "\"rows\" overlaps"
    );
    let narrow = Tensor::from_buffer(engine, "rows", [2, 1], at(0, 2))?;
    assert_fails!(record(&dictionary, &narrow, fitting()), Shape, "width 1");
    let on_host = Dictionary::builder(atoms).routing(Routing::Off).build(engine)?;
    assert_fails!(record(&on_host, &rows, fitting()), Unsupported, "no atoms on a device");
    gpu::submit(engine, encoder);
    assert_eq!(gpu::read(engine, &buffer)?, [1.0; 16]);
    Ok(())
}
