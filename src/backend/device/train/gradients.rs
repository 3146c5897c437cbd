//! The gradients of the encoder and the decoder.
//!
//! They need the picks by atom, where a search gives them by row. Each row sets its bit in the atoms
//! that it uses, and the bits before its own say where its term goes. So every sum is in the order
//! of the rows, with no float atomics, and each element of a gradient is written once.

use super::stage::{BUCKET_HEAD, Launch, PICKS, Sums, TERM, TrainArgs, arrays::*};
use crate::{
    Result,
    backend::{Backend, Pass, Picks, Scratch, View},
    memory::split,
};

/// One thread walks an atom's terms, two for each row at most, within any driver's loop cap.
const MAX_ROWS: usize = 8192;
const MAX_BUCKET_WORDS: usize = 1 << 24;
const MAX_TERM_WORDS: usize = 1 << 26;
/// Elements of picked atoms that make each walk over them worth a submit of its own.
const LONG_SLAB: u64 = 1 << 28;
/// A run of a multiple of this many atoms ends where any device can bind the next.
const ALIGNED_ATOMS: usize = 64;

/// One loss: its picks, and the errors that they leave.
pub(super) struct Loss<'a> {
    pub sums: Sums,
    pub picks: &'a Picks,
    pub errors: View,
}

impl Loss<'_> {
    pub fn args(&self, others: TrainArgs) -> TrainArgs {
        let (stride, ragged) = (self.picks.stride as u32, self.ragged().unwrap_or(0) as u32);
        TrainArgs { stride, ragged, sums: self.sums as u32, ..others }
    }

    /// The slots of the whole batch, if any of them may be any row's.
    fn ragged(&self) -> Option<usize> {
        self.picks.starts.as_ref().map(|_| self.picks.scores.len)
    }

    /// The slots that must be looked through for so many consecutive rows' picks.
    fn slots(&self, rows: usize) -> usize {
        self.ragged().unwrap_or(rows * self.picks.stride)
    }
}

/// The most ragged picks in a batch. They may all fall in one slab, which keeps half its terms for them.
pub(crate) fn most_ragged_picks(binding: usize) -> usize {
    binding.min(MAX_TERM_WORDS) / TERM / 2
}

/// The rows and the atoms whose picks are sorted together. More atoms only take more slabs, but a
/// batch of more rows adds to the gradients again for each.
struct Slab {
    rows: usize,
    atoms: usize,
    /// The most terms that a row gives its atoms.
    terms_each: usize,
    bucket_words: usize,
}

impl Slab {
    fn of(pass: &Pass, losses: &[Loss<'_>], binding: usize) -> Self {
        let aligned = |atoms| pass.atoms.min(atoms / ALIGNED_ATOMS * ALIGNED_ATOMS);
        let most_terms = binding.min(MAX_TERM_WORDS) / TERM - losses[0].ragged().unwrap_or(0);
        let atoms = aligned(most_terms / losses.len());
        let terms_each: usize = losses.iter().map(|loss| loss.picks.stride.min(atoms)).sum();

        let bucket_room = binding.min(MAX_BUCKET_WORDS) - 1;
        let most_marks = (bucket_room / ALIGNED_ATOMS - BUCKET_HEAD) / losses.len();
        let rows = pass.rows.min(MAX_ROWS).min(32 * most_marks).min(most_terms / terms_each);
        let bucket_words = BUCKET_HEAD + losses.len() * rows.div_ceil(32);
        Self {
            rows,
            atoms: atoms.min(aligned(bucket_room / bucket_words)),
            terms_each,
            bucket_words,
        }
    }
}

/// `losses` are the main one and perhaps the auxiliary.
pub(super) fn plan(
    backend: &dyn Backend,
    scratch: &mut Scratch,
    pass: &Pass,
    (args, losses): (TrainArgs, &[Loss<'_>]),
) -> Result<Vec<Launch>> {
    let (width, slab) = (pass.width, Slab::of(pass, losses, backend.limits().binding));
    let buckets = scratch.get(backend, "buckets", 1 + slab.atoms * slab.bucket_words)?;
    let terms = slab.rows * slab.terms_each + losses[0].ragged().unwrap_or(0);
    let terms = scratch.get(backend, "terms", TERM * terms)?;
    let args = TrainArgs {
        bucket_words: slab.bucket_words as u32,
        mark_words: slab.rows.div_ceil(32) as u32,
        ..args
    };

    let mut launches = Vec::new();
    let pieces = pass.weights.decoder.pieces().map(|(held, _)| held);
    for held in pieces.flat_map(|piece| split(piece, slab.atoms * width)) {
        let matrices = [&pass.weights.decoder, &pass.gradients.encoder, &pass.gradients.decoder]
            .map(|matrix| matrix.slice(held.clone()).run_from(0));
        for rows in split(0..pass.rows, slab.rows) {
            let [first_row, rows, first_atom, atoms] =
                [rows.start, rows.len(), held.start / width, held.len() / width].map(|n| n as u32);
            let args = TrainArgs { first_row, rows, first_atom, atoms, ..args };
            launches.extend(slab_launches(pass, losses, args, [&buckets, &terms], &matrices));
        }
    }
    Ok(launches)
}

fn slab_launches(
    Pass { centred, tally, guard, gradients, lengths, width, .. }: &Pass,
    losses: &[Loss<'_>],
    args: TrainArgs,
    [buckets, terms]: [&View; 2],
    [decoder, encoder_gradient, decoder_gradient]: &[View; 3],
) -> Vec<Launch> {
    let (rows, atoms) = (args.rows as usize, args.atoms as usize);
    let picks: usize = losses.iter().map(|loss| loss.slots(rows)).sum();
    let flush = || (picks as u64 * *width as u64 >= LONG_SLAB).then_some(Launch::Flush);

    let mut launches = vec![Launch::Clear(buckets.clone())];
    for loss @ Loss { picks: Picks { atoms: picks, scores, .. }, .. } in losses {
        launches
            .push(MarkRows { picks, scores, buckets }.launch(loss.args(args), loss.slots(rows)));
    }
    launches.push(BucketOffsets { buckets }.launch(args, atoms));
    for loss @ Loss { picks: Picks { atoms: picks, scores, .. }, errors, .. } in losses {
        let arrays = GradientTerms { picks, scores, buckets, decoder, errors, tally, guard, terms };
        launches.push(arrays.launch(loss.args(args), loss.slots(rows).div_ceil(PICKS)));
    }

    launches.extend(flush());
    let threads = atoms * width.div_ceil(4);
    let (gradient, bias_gradient) = (encoder_gradient, &gradients.encoder_bias);
    let arrays = EncoderBackward { buckets, terms, centred, gradient, bias_gradient };
    launches.push(arrays.launch(args, threads));
    launches.extend(flush());
    let [errors, auxiliary] = [0, losses.len() - 1].map(|loss| &losses[loss].errors);
    let gradient = decoder_gradient;
    let arrays = DecoderBackward { buckets, terms, errors, auxiliary, decoder, lengths, gradient };
    launches.push(arrays.launch(args, threads));
    launches.extend(flush());
    launches
}
