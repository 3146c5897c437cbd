//! A matrix product on any device.
//!
//! It runs on the search's kernels, so A's rows are their *rows* and B's columns their *atoms*. A sum
//! with too few results to fill the device is cut into *shares*, which a second kernel adds in order.

use encase::ShaderType;

use crate::{
    Result,
    backend::{Backend, Multiply, Scratch, View, matmul::Tile},
    hardware::Profile,
    plan::{
        matmul::{Axes, Bounds, WORKING_NUMBERS, axis},
        search::tiles::MAX_FLOPS_AT_ONCE,
    },
    shader::layout,
};

/// In one dispatch. However small a matrix is, it takes a whole block.
const MAX_MATRICES: usize = 1 << 15;
/// The terms in a share. The most keeps an invocation within any driver's cap on loops.
const SHARE: std::ops::RangeInclusive<usize> = 256..=16_384;
const MAX_SHARES: usize = 1024;

layout! {
    #[derive(ShaderType)]
    pub(crate) struct MatmulArgs {
        matrices: u32,
        rows: u32,
        atoms: u32,
        terms: u32,
        shares: u32,
        /// In each but the last. A multiple of 4.
        share_terms: u32,
        /// How far A goes for the next matrix, row and term.
        a_matrix: u32,
        a_row: u32,
        a_term: u32,
        b_matrix: u32,
        b_atom: u32,
        b_term: u32,
        /// For the next matrix or share.
        c_matrix: u32,
        c_row: u32,
        c_atom: u32,
        alpha: f32,
        beta: f32,
        /// For wgpu, where each starts in its binding.
        a_at: u32,
        b_at: u32,
        c_at: u32,
    }
}

pub(crate) enum Launch {
    /// Of A, B and C.
    Product(MatmulArgs, [View; 3]),
    /// Of the shares' sums, and C. A thread for each number of that.
    AddShares(MatmulArgs, [View; 2]),
    /// Ends a submit, so that none outlasts a driver's patience.
    Flush,
}

impl MatmulArgs {
    pub fn workgroups(&self, (rows, atoms): (usize, usize)) -> usize {
        let blocks = (self.rows as usize).div_ceil(rows) * (self.atoms as usize).div_ceil(atoms);
        blocks * self.matrices as usize * self.shares as usize
    }

    /// Of C.
    pub fn numbers(&self) -> usize {
        self.matrices as usize * self.rows as usize * self.atoms as usize
    }
}

pub(crate) fn plan(
    device: (&dyn Backend, Profile),
    scratch: &mut Scratch,
    op: &Multiply,
) -> Result<Vec<Launch>> {
    plan_after(&mut 0, device, scratch, op)
}

/// The same in a submit that has so many `flops` already.
pub(crate) fn plan_after(
    flops: &mut u64,
    (backend, profile): (&dyn Backend, Profile),
    scratch: &mut Scratch,
    op: &Multiply,
) -> Result<Vec<Launch>> {
    let limits = backend.limits();
    let reach = limits.reach().min(1 << 30);
    let bounds = Bounds {
        matrices: MAX_MATRICES,
        numbers: WORKING_NUMBERS.min(reach).min(limits.workgroups.saturating_pow(3)),
        terms: |lens, bounds| {
            let in_time = MAX_FLOPS_AT_ONCE / flops_for_a_term(lens);
            in_time.min((most_shares(lens, bounds) * SHARE.end()) as u64) as usize
        },
    };
    let mut launches = Vec::new();
    for tile in op.tiles(reach, bounds) {
        let own = flops_for_a_term(tile.lens) * tile.lens[axis::TERM] as u64;
        let turns = is_narrow(tile.lens) || profile == Profile::Software && misses_the_cache(&tile);
        let tile = if turns { tile.transposed() } else { tile };
        let args = arguments(&tile, profile, bounds);
        *flops += own;
        if *flops > MAX_FLOPS_AT_ONCE {
            launches.push(Launch::Flush);
            *flops = own;
        }

        let [a, b, c] = tile.views;
        // wgpu cannot bind one buffer both to read and to write.
        if args.shares == 1 && c.buffer != a.buffer && c.buffer != b.buffer {
            launches.push(Launch::Product(args, [a, b, c]));
            continue;
        }
        let sums = scratch.get(backend, "shares of sums", args.numbers() * args.shares as usize)?;
        let (c_matrix, c_row) = (args.rows * args.atoms, args.atoms);
        let shares = MatmulArgs { c_matrix, c_row, c_atom: 1, alpha: 1.0, beta: 0.0, ..args };
        launches.push(Launch::Product(shares, [a, b, sums.clone()]));
        launches.push(Launch::AddShares(args, [sums, c]));
    }
    Ok(launches)
}

/// Whether it had better be transposed, since a block is far longer in atoms than in rows.
fn is_narrow([_, rows, columns, _]: Axes) -> bool {
    columns <= 32 && rows > columns
}

/// Whether a CPU would wait for a large B whose terms lie far apart. As rows, each line of it that is
/// fetched serves a whole workgroup.
fn misses_the_cache(tile: &Tile) -> bool {
    let ([_, rows, columns, terms], [a, b, _]) = (tile.lens, tile.steps.map(|it| it[axis::TERM]));
    b > 1 && rows >= 32 && terms >= 128 && (columns > rows || a == 1 && columns >= 128)
}

/// With the padding of the least block.
fn flops_for_a_term(lens @ [matrices, rows, columns, _]: Axes) -> u64 {
    let (rows, atoms) = if is_narrow(lens) { (columns, rows) } else { (rows, columns) };
    2 * matrices as u64 * rows.next_multiple_of(16) as u64 * atoms.next_multiple_of(128) as u64
}

fn most_shares([matrices, rows, columns, _]: Axes, bounds: Bounds) -> usize {
    (bounds.numbers / (matrices * rows * columns)).min(MAX_SHARES)
}

fn arguments(tile: &Tile, profile: Profile, bounds: Bounds) -> MatmulArgs {
    let [matrices, rows, atoms, terms] = tile.lens;
    let enough = if profile == Profile::Software { 8 } else { 256 };
    let blocks = matrices * rows.div_ceil(64) * atoms.div_ceil(128);
    let wanted = (enough / blocks).min(terms / SHARE.start());
    let shares = wanted.min(most_shares(tile.lens, bounds));
    let share_terms = terms.div_ceil(shares.max(terms.div_ceil(*SHARE.end()))).next_multiple_of(4);
    let [a, b, c] = tile.steps.map(|steps| steps.map(|step| step as u32));
    MatmulArgs {
        matrices: matrices as u32,
        rows: rows as u32,
        atoms: atoms as u32,
        terms: terms as u32,
        shares: terms.div_ceil(share_terms) as u32,
        share_terms: share_terms as u32,
        a_matrix: a[axis::MATRIX],
        a_row: a[axis::ROW],
        a_term: a[axis::TERM],
        b_matrix: b[axis::MATRIX],
        b_atom: b[axis::COLUMN],
        b_term: b[axis::TERM],
        c_matrix: c[axis::MATRIX],
        c_row: c[axis::ROW],
        c_atom: c[axis::COLUMN],
        alpha: tile.alpha,
        beta: tile.beta,
        a_at: 0,
        b_at: 0,
        c_at: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        backend::{Array, Buffer, host::HostBuffer, reference::Reference},
        hardware::Limits,
    };

    #[test]
    fn no_submit_outlasts_a_drivers_patience() {
        let backend = Reference { limits: Limits::HOST, timer: Default::default() };
        for lens @ [matrices, m, n, k] in [[1, 4096, 4096, 4096], [1 << 20, 1, 1, 64]] {
            let arrays = [m * k, k * n, m * n]
                .map(|len| Array::from(Buffer::Host(HostBuffer::vacant(matrices * len)).whole()));
            let steps = [[m * k, k, 0, 1], [k * n, 0, 1, n], [m * n, n, 1, 0]];
            let op = Multiply { lens, arrays, steps, alpha: 1.0, beta: 0.0 };
            let launches =
                plan((&backend, Profile::Hardware), &mut Scratch::default(), &op).unwrap();
            let flops = |launch: &Launch| match launch {
                Launch::Product(args, _) => {
                    2 * 16 * 128 * args.workgroups((16, 128)) as u64 * u64::from(args.share_terms)
                }
                _ => 0,
            };
            let submits = launches.split(|launch| matches!(launch, Launch::Flush));
            let submits = Vec::from_iter(submits.map(|it| it.iter().map(flops).sum::<u64>()));
            assert!(submits.len() >= 4 && submits.iter().all(|&it| it <= MAX_FLOPS_AT_ONCE));
        }
    }
}
