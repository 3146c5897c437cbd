//! Muon's part of a step on any device.
//!
//! Its tensors go in *waves* that share one working memory. Within a wave, the matrices of one shape
//! lie end to end, and so form one batch for each product.

use std::ops::Range;

use encase::ShaderType;

use super::matmul;
use crate::{
    Result,
    backend::{Array, Backend, Multiply, Scratch, StepJob, View},
    hardware::Profile,
    numbers::BLOCK,
    plan::step::{
        muon::{Instruction, Matrices, Product, Register, WAVE},
        slot,
    },
    rules::Muon,
    shader::layout,
    sort::sort_by_key,
};

/// The fewest numbers that a workgroup takes, and about the most workgroups for one matrix.
const SPAN: usize = 4096;
const MAX_SPANS: usize = 1024;
/// Words in a partial norm.
const NORM: usize = 4;

layout! {
    /// A workgroup takes a span of one matrix.
    #[derive(ShaderType)]
    pub(crate) struct MuonArgs {
        matrices: u32,
        /// Of each. If there is one, it may be only a part of it.
        len: u32,
        span: u32,
        /// Among the partial norms that each matrix has, the first of this part's.
        first_partial: u32,
        partials: u32,
        /// For a square: its side; and the first number's index modulo one more, which is 0 on the diagonal.
        side: u32,
        phase: u32,
        /// `eps`, or else the coefficients.
        a: f32,
        b: f32,
        /// Keeps the pointers that follow it on CUDA aligned.
        unused: u32,
        /// For wgpu, where each starts in its binding.
        from_at: u32,
        to_at: u32,
    }
}

impl MuonArgs {
    pub fn workgroups(&self) -> usize {
        self.matrices as usize * self.len.div_ceil(self.span) as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    /// Takes a partial norm of each span.
    Measure,
    /// Joins those, and divides by the norm.
    Normalise,
    /// Forms `aI + bG`.
    Begin,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Measure, Self::Normalise, Self::Begin];

    /// For timings, and of its CUDA kernel.
    pub fn name(self) -> &'static str {
        match self {
            Self::Measure => "muon_measure",
            Self::Normalise => "muon_normalise",
            Self::Begin => "muon_begin",
        }
    }
}

pub(crate) enum Launch {
    /// Of what it reads, what it writes, and the partial norms.
    Run(Stage, MuonArgs, [View; 3]),
    Product(matmul::Launch),
    Copy([View; 2]),
}

pub(crate) struct Wave {
    pub tensors: Vec<usize>,
    /// What turns their `U`s into their directions.
    pub launches: Vec<Launch>,
}

struct Batch {
    matrices: Matrices,
    muon: Muon,
    wave: usize,
    /// Where it starts among its wave's directions.
    start: usize,
    /// Each with its place among those.
    tensors: Vec<(usize, Range<usize>)>,
}

/// Gives each of Muon's tensors its direction.
pub(crate) fn plan(device: (&dyn Backend, Profile), job: &mut StepJob<'_>) -> Result<Vec<Wave>> {
    let batches = batches(job, WAVE.min(device.0.limits().reach()) / BLOCK * BLOCK);
    if batches.is_empty() {
        return Ok(Vec::new());
    }
    let programs = Vec::from_iter(batches.iter().map(|it| it.matrices.instructions(&it.muon)));
    let mut lens = [0; Register::COUNT];
    for (Batch { matrices, start, .. }, program) in batches.iter().zip(&programs) {
        for (register, (len, each)) in lens.iter_mut().zip(matrices.room(program)).enumerate() {
            *len = (matrices.count * each + if register == 0 { *start } else { 0 }).max(*len);
        }
    }
    let allocate =
        |len: usize| Array::matrix(device.0, "Muon's matrices", len.div_ceil(BLOCK), BLOCK);
    let registers = lens.into_iter().map(allocate).collect::<Result<Vec<_>>>()?;

    let (mut waves, mut planner) =
        (Vec::new(), Planner { device, scratch: Scratch::default(), flops: 0 });
    for (batch, program) in batches.iter().zip(&programs) {
        waves.resize_with(batch.wave + 1, || Wave { tensors: Vec::new(), launches: Vec::new() });
        let Wave { tensors, launches } = &mut waves[batch.wave];
        for (tensor, place) in &batch.tensors {
            job.tensors[*tensor].arrays[slot::DIRECTION] = Some(registers[0].slice(place.clone()));
            tensors.push(*tensor);
        }
        let own = registers.iter().zip(batch.matrices.room(program)).enumerate();
        let own = Vec::from_iter(own.map(|(register, (array, each))| {
            let start = if register == 0 { batch.start } else { 0 };
            array.slice(start..start + batch.matrices.count * each)
        }));
        for &instruction in program {
            launches.extend(planner.launches(instruction, batch.matrices, &own)?);
        }
    }
    Ok(waves)
}

/// In the order of their waves, each of which holds `most` numbers or else one tensor.
fn batches(job: &StepJob<'_>, most: usize) -> Vec<Batch> {
    let mut tensors = Vec::from_iter(job.order.iter().filter_map(|&at| Some((at, job.muon(at)?))));
    sort_by_key(&mut tensors, |&(at, (it, _))| (it.rows, it.columns, job.tensors[at].group));
    let mut batches: Vec<Batch> = Vec::new();
    for (tensor, (matrices, muon)) in tensors {
        let (wave, end) =
            batches.last().map_or((0, 0), |it| (it.wave, it.start + it.matrices.len()));
        let is_alike = |batch: &&mut Batch| {
            (Matrices { count: matrices.count, ..batch.matrices }, batch.muon) == (matrices, muon)
        };
        let fits = |start: usize| start == 0 || start + matrices.len() <= most;
        if let Some(batch) = batches.last_mut().filter(is_alike).filter(|_| fits(end)) {
            batch.matrices.count += matrices.count;
            batch.tensors.push((tensor, end..end + matrices.len()));
            continue;
        }
        let start = end.next_multiple_of(BLOCK);
        let (wave, start) = if fits(start) { (wave, start) } else { (wave + 1, 0) };
        let tensors = vec![(tensor, start..start + matrices.len())];
        batches.push(Batch { matrices, muon, wave, start, tensors });
    }
    batches
}

struct Planner<'a> {
    device: (&'a dyn Backend, Profile),
    scratch: Scratch,
    /// Since the last submit.
    flops: u64,
}

impl Planner<'_> {
    fn launches(
        &mut self,
        instruction: Instruction,
        matrices: Matrices,
        registers: &[Array],
    ) -> Result<Vec<Launch>> {
        let array = |register: Register| &registers[register as usize];
        let (direction, spare) = (array(Register::Direction), array(Register::Spare));
        match instruction {
            Instruction::Normalise { eps } => {
                let stages = [Stage::Measure, Stage::Normalise];
                self.sweep(&stages, [direction, spare], (matrices.numbers(), 0), [eps, 0.0])
            }
            Instruction::Begin { to, a, b } => {
                let (arrays, side) = ([array(Register::Gram), array(to)], matrices.side());
                self.sweep(&[Stage::Begin], arrays, (side * side, side), [a, b])
            }
            Instruction::Multiply(Product { registers, mut lens, steps, alpha, beta, .. }) => {
                lens[0] = matrices.count;
                let op = Multiply {
                    lens,
                    arrays: registers.map(|it| array(it).clone()),
                    steps,
                    alpha,
                    beta,
                };
                let launches =
                    matmul::plan_after(&mut self.flops, self.device, &mut self.scratch, &op)?;
                Ok(launches.into_iter().map(Launch::Product).collect())
            }
            Instruction::Finish => Ok(spare.zip(direction, usize::MAX).map(Launch::Copy).collect()),
        }
    }

    /// Runs each stage over matrices of so many numbers. One that does not lie together goes in parts.
    fn sweep(
        &mut self,
        stages: &[Stage],
        [from, to]: [&Array; 2],
        (numbers, side): (usize, usize),
        [a, b]: [f32; 2],
    ) -> Result<Vec<Launch>> {
        let (backend, span) = (self.device.0, numbers.div_ceil(MAX_SPANS).max(SPAN));
        let (reach, mut start, mut launches) = (backend.limits().reach(), 0, Vec::new());
        while start < from.len() {
            let together = from.run_from(start).len.min(to.run_from(start).len).min(reach);
            let matrices = (together / numbers).clamp(1, reach / NORM);
            let [from, to] = [from, to].map(|array| array.slice(start..start + matrices * numbers));
            let parts = Vec::from_iter(from.zip(&to, reach));
            let spans = |[part, _]: &[View; 2]| (part.len / matrices).div_ceil(span);
            let partials: usize = parts.iter().map(spans).sum();
            let norms = self.scratch.get(backend, "Muon's norms", NORM * matrices * partials)?;
            for &stage in stages {
                let (mut first, mut first_partial) = (0, 0);
                for part @ [from, to] in &parts {
                    let [matrices, len, span, partials, side, phase] =
                        [matrices, from.len / matrices, span, partials, side, first % (side + 1)]
                            .map(|it| it as u32);
                    let args = MuonArgs {
                        matrices,
                        len,
                        span,
                        first_partial,
                        partials,
                        side,
                        phase,
                        a,
                        b,
                        unused: 0,
                        from_at: 0,
                        to_at: 0,
                    };
                    launches.push(Launch::Run(
                        stage,
                        args,
                        [from.clone(), to.clone(), norms.clone()],
                    ));
                    (first, first_partial) = (first + from.len, first_partial + spans(part) as u32);
                }
            }
            start += matrices * numbers;
        }
        Ok(launches)
    }
}
