//! Muon's part of a step: its tensors' directions, and then their updates, a wave at a time.

use fearless_simd::{Level, dispatch};

use super::{
    gemm::{Factor, Gemm},
    lanes::Squares,
    parallel,
    prepare::Progress,
    source::Column,
    task::Task,
    update::{self, GroupStep},
};
use crate::{
    Result,
    backend::StepJob,
    memory::zeroed,
    plan::{
        matmul::axis,
        step::muon::{Instruction, Matrices, Product, Register, WAVE},
    },
};

/// A matrix whose products have fewer multiplications than this takes one thread, in whose cache it stays.
const SMALL: usize = 1 << 24;
/// The numbers of a large matrix that are normalised in one task.
const PART: usize = 1 << 16;

/// All its large memory is there from the start, so that no step fails half way.
pub(super) struct Waves {
    /// For each tensor that is Muon's.
    tensors: Vec<Option<Program>>,
    directions: Vec<f32>,
    /// For the large matrices, which take turns.
    shared: Registers,
}

struct Program {
    matrices: Matrices,
    instructions: Vec<Instruction>,
}

impl Program {
    fn is_small(&self) -> bool {
        self.matrices.numbers().saturating_mul(self.matrices.side()) < SMALL
    }

    fn room(&self) -> [usize; Register::COUNT] {
        self.matrices.room(&self.instructions)
    }
}

#[derive(Default)]
struct Registers {
    /// All but the direction.
    values: [Vec<f32>; Register::COUNT - 1],
    panels: Vec<Column>,
}

impl Waves {
    pub fn new(job: &StepJob<'_>) -> Result<Self> {
        let tensors = Vec::from_iter((0..job.tensors.len()).map(|tensor| {
            let (matrices, muon) = job.muon(tensor)?;
            Some(Program { matrices, instructions: matrices.instructions(&muon) })
        }));
        let lens = || tensors.iter().flatten().map(|it| it.matrices.len());
        let directions = zeroed(lens().fold(lens().sum::<usize>().min(WAVE), usize::max))?;
        let mut shared = Registers::default();
        for (values, register) in shared.values.iter_mut().zip(1..) {
            let large = tensors.iter().flatten().filter(|it| !it.is_small());
            *values = zeroed(large.map(|it| it.room()[register]).fold(0, usize::max))?;
        }
        Ok(Self { tensors, directions, shared })
    }

    /// Updates those of its tensors that take part, and takes them out of `updates`. The tasks are in
    /// the order of the tensors.
    pub fn step(
        &mut self,
        level: Level,
        tasks: &mut [Task<'_>],
        groups: &[GroupStep],
        updates: &mut [Option<Progress>],
    ) {
        let Self { tensors, directions, shared } = self;
        if directions.is_empty() {
            return;
        }
        let left = tasks.chunk_by_mut(|a, b| a.tensor == b.tensor).filter_map(|tasks| {
            let program = tensors[tasks[0].tensor].as_ref()?;
            Some((program, updates[tasks[0].tensor].take()?, tasks))
        });
        let mut left = left.peekable();
        while left.peek().is_some() {
            let (mut wave, mut room) = (Vec::new(), &mut directions[..]);
            while let Some(tensor) = left.next_if(|it| it.0.matrices.len() <= room.len()) {
                wave.push((
                    room.split_off_mut(..tensor.0.matrices.len()).unwrap_or_default(),
                    tensor,
                ));
            }
            each_task(&mut wave, groups, |task, group, progress| {
                update::muon_momentum(level, task, group, progress);
            });

            let matrices = wave.iter_mut().flat_map(|&mut (ref mut directions, (program, ..))| {
                directions
                    .chunks_mut(program.matrices.numbers())
                    .map(move |matrix| (program, matrix))
            });
            let (mut small, large): (Vec<_>, Vec<_>) = matrices.partition(|it| it.0.is_small());
            let each = small.len().div_ceil(8 * parallel::threads()).max(1);
            parallel::for_each(small.chunks_mut(each), |some| {
                let mut own = Registers::default();
                some.iter_mut().for_each(|(program, matrix)| own.run(level, program, matrix));
            });
            large.into_iter().for_each(|(program, matrix)| shared.run(level, program, matrix));

            each_task(&mut wave, groups, |task, group, progress| {
                update::update(level, task, group, progress);
            });
        }
    }
}

/// A tensor of a wave, after its direction.
type Member<'a, 't> = (&'a mut [f32], (&'a Program, Progress, &'a mut [Task<'t>]));

/// Runs a pass on each task of a wave, with its part of the direction.
fn each_task(
    wave: &mut [Member<'_, '_>],
    groups: &[GroupStep],
    pass: impl Fn(&mut Task<'_>, &GroupStep, Progress) + Sync,
) {
    let mut all = Vec::new();
    for (direction, (_, progress, tasks)) in wave {
        let mut direction = &mut direction[..];
        for task in tasks.iter_mut() {
            let own = direction.split_off_mut(..task.len).unwrap_or_default();
            all.push((task.with_direction(own), *progress));
        }
    }
    parallel::for_each(all.iter_mut(), |(task, it)| pass(task, &groups[it.group], *it));
}

impl Registers {
    /// Turns one matrix's `U` into its direction.
    fn run(&mut self, level: Level, program: &Program, direction: &mut [f32]) {
        use Register::{Direction, Gram, Spare};
        let (mut all, side) = (vec![direction], program.matrices.side());
        for (values, len) in self.values.iter_mut().zip(&program.room()[1..]) {
            values.resize(values.len().max(*len), 0.0);
            all.push(&mut values[..*len]);
        }
        for &instruction in &program.instructions {
            let written = match instruction {
                Instruction::Normalise { .. } => Spare,
                Instruction::Begin { to, .. } => to,
                Instruction::Multiply(product) => product.registers[2],
                Instruction::Finish => Direction,
            };
            let to = std::mem::take(&mut all[written as usize]);
            let read = |register: Register| &*all[register as usize];
            match instruction {
                Instruction::Normalise { eps } => normalise(level, read(Direction), to, eps),
                Instruction::Begin { a, b, .. } => {
                    let pairs = to.iter_mut().zip(read(Gram));
                    dispatch!(level, _simd => pairs.for_each(|(to, gram)| *to = b * gram));
                    to.iter_mut().step_by(side + 1).for_each(|diagonal| *diagonal += a);
                }
                Instruction::Multiply(product) => {
                    let factors = [0, 1].map(|at| read(product.registers[at]));
                    gemm(level, product, factors, !program.is_small()).run(to, &mut self.panels);
                }
                Instruction::Finish => to.copy_from_slice(read(Spare)),
            }
            all[written as usize] = to;
        }
    }
}

/// In f64, which no f32 overflows.
fn normalise(level: Level, from: &[f32], to: &mut [f32], eps: f32) {
    let squares =
        parallel::map(from.chunks(PART), |part| dispatch!(level, simd => Squares::of(simd, part)));
    let factor = 1.0 / libm::sqrt(squares.iter().sum()).clamp(eps.into(), f64::INFINITY);
    parallel::for_each(to.chunks_mut(PART).zip(from.chunks(PART)), |(to, from)| {
        let pairs = to.iter_mut().zip(from);
        dispatch!(level, _simd => pairs.for_each(|(to, &u)| *to = (f64::from(u) * factor) as f32));
    });
}

fn gemm(level: Level, product: Product, values: [&[f32]; 2], is_shared: bool) -> Gemm<'_> {
    let Product { lens: [_, rows, columns, terms], steps, alpha, beta, is_symmetric, .. } = product;
    let factors = [(0, axis::ROW), (1, axis::COLUMN)].map(|(at, line)| {
        // A square is symmetric. Within the cache, its columns are quicker to copy than its rows.
        let is_square = !matches!(product.registers[at], Register::Direction | Register::Spare);
        let [line_step, term_step] = match is_square && !is_shared {
            true => [1, terms],
            false => [steps[at][line], steps[at][axis::TERM]],
        };
        Factor { values: values[at], line_step, term_step }
    });
    let lens = [rows, columns, terms];
    Gemm { level, is_shared, lens, factors, row_step: columns, alpha, beta, is_symmetric }
}
