mod device_screens;
mod each_row;
mod edges;
mod files;
mod filters;
mod hostile;
mod ids;
mod life;
mod metrics;
mod on_device;
mod plans;
mod routing;
mod screen;
mod searches;
mod tensors;

use wgfuse::{
    BackendKind, Dictionary, Matches, Matrix, Metric, Precision, Rank, Result, Scorer, Shortlists,
    half::{bf16, f16},
};

use crate::rig::{Rig, Test};

pub const TESTS: &[&[Test]] = &[
    edges::TESTS,
    searches::TESTS,
    metrics::TESTS,
    filters::TESTS,
    ids::TESTS,
    each_row::TESTS,
    life::TESTS,
    files::TESTS,
    screen::TESTS,
    device_screens::TESTS,
    plans::TESTS,
    routing::TESTS,
    on_device::TESTS,
    tensors::TESTS,
];

type Lists = Vec<Vec<(u32, f32)>>;

/// A search that is known to have run on the rig's own back end.
fn search_in(
    rig: &Rig,
    scorer: Scorer,
    dictionary: &Dictionary,
    rows: &[f32],
) -> Result<Shortlists> {
    let found = scorer.search(dictionary, Matrix::new(rows, dictionary.width())?)?;
    assert_eq!(found.route().backend, rig.kind);
    for row in 0..found.rows() {
        let unused =
            row * found.stride() + found.counts()[row] as usize..(row + 1) * found.stride();
        assert!(
            unused
                .into_iter()
                .all(|slot| found.atoms()[slot] == u32::MAX && found.scores()[slot] == 0.0)
        );
    }
    Ok(found)
}

fn search(rig: &Rig, scorer: Scorer, atoms: &[f32], rows: &[f32], width: usize) -> Result<Lists> {
    let dictionary = Dictionary::new(rig.engine(), Matrix::new(atoms, width)?)?;
    search_in(rig, scorer, &dictionary, rows).map(|found| lists(&found))
}

/// A dictionary that has the CPU screen's codes already, as a search with a tile of its own leaves it.
fn with_codes(dictionary: Dictionary) -> Result<Dictionary> {
    let scorer = dictionary.scorer(1).tile(1, 1 << 16);
    if scorer.plan(&dictionary, 1)?.route().backend == BackendKind::Cpu {
        scorer.search_row(&dictionary, &vec![1.0; dictionary.width()])?;
    }
    Ok(dictionary)
}

fn lists(found: &Shortlists) -> Lists {
    (0..found.rows()).map(|row| found.row(row).collect()).collect()
}

fn matched(found: &Matches) -> Lists {
    (0..found.rows()).map(|row| found.row(row).collect()).collect()
}

const METRICS: [Metric; 3] = [Metric::Dot, Metric::Cosine, Metric::Distance];
const PRECISIONS: [Precision; 3] = [Precision::F32, Precision::F16, Precision::Bf16];

/// By value, or by distance for that metric.
fn best_by(metric: Metric, top: usize) -> Scorer {
    if metric == Metric::Distance { Scorer::by_distance(top) } else { Scorer::by_value(top) }
}

/// What a dictionary of this precision stores.
fn rounded(values: &[f32], precision: Precision) -> Vec<f32> {
    Vec::from_iter(values.iter().map(|&x| match precision {
        Precision::F16 => f16::from_f32(x).to_f32(),
        Precision::Bf16 => bf16::from_f32(x).to_f32(),
        _ => x,
    }))
}

/// The contract, by sorting every score. A bias of NaN stands for a mask.
fn by_sorting(
    rank: Rank,
    top: usize,
    atoms: &[f32],
    bias: &[f32],
    rows: &[f32],
    width: usize,
) -> Lists {
    let merit = |score: f32| if rank == Rank::Magnitude { score.abs() } else { score };
    let shortlist = |row: &[f32]| {
        let dots = atoms
            .chunks(width)
            .map(|atom| row.iter().zip(atom).fold(0.0, |sum, (x, d)| sum + x * d));
        let scores =
            dots.enumerate().map(|(atom, dot)| (atom as u32, dot + bias.get(atom).unwrap_or(&0.0)));
        let mut all: Vec<_> = scores.filter(|(_, score)| !score.is_nan()).collect();
        all.sort_by(|a, b| merit(b.1).partial_cmp(&merit(a.1)).unwrap());
        all.truncate(top);
        all
    };
    rows.chunks(width).map(shortlist).collect()
}

#[track_caller]
fn assert_lists(got: &Lists, want: &Lists) {
    assert_eq!(got.len(), want.len());
    for (row, (got, want)) in got.iter().zip(want).enumerate() {
        let differs = got.iter().zip(want).enumerate().find(|(_, (got, want))| got != want);
        assert_eq!((differs, got.len()), (None, want.len()), "row {row}");
    }
}

#[track_caller]
fn assert_same_shortlists(got: &Shortlists, want: &Shortlists) {
    assert_lists(&lists(got), &lists(want));
    assert!(got.scores().iter().zip(want.scores()).all(|(a, b)| a.to_bits() == b.to_bits()));
}
