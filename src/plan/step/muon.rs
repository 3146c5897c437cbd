//! Muon's iteration, as a list of products for a back end to run.
//!
//! With `G = X·Xᵀ` and `Z = aI + bG + cG²`, a step is `X = Z·X`. The next step's `G` is then `Z·G·Z`. So
//! for a long matrix, several steps in a *run* touch only the small squares, and gather their `Z`s in
//! `Q`. Rounding grows along a run, so each is short. A tall matrix is taken as its transpose.

use crate::{
    Error, Result,
    plan::matmul::Axes,
    rules::{HigherRank, Muon, NsCoefficients},
};

/// The most numbers whose directions are found together, unless one tensor has more.
pub(crate) const WAVE: usize = 1 << 23;

/// A tensor as Muon sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Matrices {
    pub rows: usize,
    pub columns: usize,
    pub count: usize,
}

/// Where the iteration keeps a matrix. The first two have its shape, and the rest are square.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Register {
    /// It starts with `U`, and ends with `r·X`.
    Direction,
    Spare,
    Gram,
    Z,
    Q,
    Temporary,
}

impl Register {
    pub const COUNT: usize = 6;
}

/// No instruction reads a register that it writes, but for what a product adds to.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Instruction {
    /// `Spare = Direction / max(‖Direction‖, eps)`.
    Normalise {
        eps: f32,
    },
    /// `to = aI + b·Gram`.
    Begin {
        to: Register,
        a: f32,
        b: f32,
    },
    Multiply(Product),
    /// `Direction = Spare`.
    Finish,
}

/// `C = α·A·B + β·C`, for one matrix.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    /// A, B and C.
    pub registers: [Register; 3],
    pub lens: Axes,
    pub steps: [Axes; 3],
    pub alpha: f32,
    pub beta: f32,
    pub is_symmetric: bool,
}

impl Matrices {
    pub fn of(muon: &Muon, tensor: &str, shape: &[usize]) -> Result<Self> {
        let product = |axes: &[usize]| axes.iter().product();
        match (shape, muon.higher_rank) {
            (&[rows, columns], _) => Ok(Self { rows, columns, count: 1 }),
            (&[rows, _, _, ..], Some(HigherRank::Flatten)) => {
                Ok(Self { rows, columns: product(&shape[1..]), count: 1 })
            }
            (&[ref outer @ .., rows, columns], Some(HigherRank::Batch)) => {
                Ok(Self { rows, columns, count: product(outer) })
            }
            _ => {
                let advice = match shape.len() {
                    ..2 => "give it a group with another rule, such as AdamW",
                    _ => "set higher_rank, to flatten it or to take it as a batch",
                };
                Err(Error::tensor(
                    tensor,
                    format!("of shape {shape:?} is no matrix for Muon: {advice}"),
                ))
            }
        }
    }

    /// Of one matrix.
    pub fn numbers(self) -> usize {
        self.rows * self.columns
    }

    pub fn len(self) -> usize {
        self.count * self.numbers()
    }

    /// Of the squares.
    pub fn side(self) -> usize {
        self.rows.min(self.columns)
    }

    /// What one matrix needs in each register, under some instructions.
    pub fn room(self, instructions: &[Instruction]) -> [usize; Register::COUNT] {
        let mut room = [self.numbers(), self.numbers(), 0, 0, 0, 0];
        for instruction in instructions {
            if let Instruction::Multiply(Product { registers: [.., to], lens, .. }) = instruction {
                room[*to as usize] = lens[1] * lens[2];
            }
        }
        room
    }

    /// The whole iteration. The matrices are not empty.
    pub fn instructions(self, muon: &Muon) -> Vec<Instruction> {
        use Register::{Direction, Gram, Q, Spare, Temporary, Z};
        let (triples, side) = (Vec::from_iter(muon.triples()), self.side());
        // Steeper coefficients would magnify a run's rounding too far.
        let is_long = 2 * self.rows.max(self.columns) > 3 * side
            && muon.ns_coefficients.triples() == NsCoefficients::USUAL.triples();
        let (first, later) = triples.split_at(triples.len().min(if is_long { 2 } else { 1 }));
        let runs =
            Vec::from_iter([first].into_iter().chain(later.chunks(if is_long { 3 } else { 1 })));

        let mut all = vec![Instruction::Normalise { eps: muon.eps as f32 }];
        let (mut x, mut next) = (Spare, Direction);
        for (number, run) in (1..).zip(&runs) {
            all.push(self.gram(x));
            // The product of the run's `Z`s so far, and a register that is free.
            let (mut q, mut free) = (Q, Temporary);
            for (index, &[a, b, c]) in run.iter().enumerate() {
                let z = if index == 0 { q } else { Z };
                all.extend([
                    Instruction::Begin { to: z, a, b },
                    self.square([Gram, Gram, z], [c, 1.0]),
                ]);
                if index > 0 {
                    all.push(self.square([q, z, free], [1.0, 0.0]));
                    (q, free) = (free, q);
                }
                if index + 1 < run.len() {
                    all.push(self.square([z, Gram, free], [1.0, 0.0]));
                    all.push(self.square([free, z, Gram], [1.0, 0.0]));
                }
            }
            let is_last = number == runs.len();
            let factor =
                if is_last { muon.adjust_lr_fn.factor(self.rows, self.columns) } else { 1.0 };
            all.push(self.applied([q, x, next], factor as f32));
            (x, next) = (next, x);
        }
        all.extend((x == Spare).then_some(Instruction::Finish));
        all
    }

    fn gram(self, x: Register) -> Instruction {
        let (side, numbers) = (self.side(), self.numbers());
        let (line, term) = if self.rows > self.columns { (1, side) } else { (self.columns, 1) };
        Instruction::Multiply(Product {
            registers: [x, x, Register::Gram],
            lens: [1, side, side, numbers / side],
            steps: [[numbers, line, 0, term], [numbers, 0, line, term], [side * side, side, 1, 0]],
            alpha: 1.0,
            beta: 0.0,
            is_symmetric: true,
        })
    }

    /// The squares are symmetric, and commute.
    fn square(self, registers: [Register; 3], [alpha, beta]: [f32; 2]) -> Instruction {
        let product = Product::plain(registers, [self.side(); 3]);
        Instruction::Multiply(Product { alpha, beta, is_symmetric: true, ..product })
    }

    fn applied(self, [q, x, next]: [Register; 3], alpha: f32) -> Instruction {
        let registers = if self.rows > self.columns { [x, q, next] } else { [q, x, next] };
        let product = Product::plain(registers, [self.rows, self.columns, self.side()]);
        Instruction::Multiply(Product { alpha, ..product })
    }
}

impl Product {
    fn plain(registers: [Register; 3], [m, n, k]: [usize; 3]) -> Self {
        let steps = [[m * k, k, 0, 1], [k * n, 0, 1, n], [m * n, n, 1, 0]];
        Self { registers, lens: [1, m, n, k], steps, alpha: 1.0, beta: 0.0, is_symmetric: false }
    }
}
