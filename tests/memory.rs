//! A search's working memory, as the allocator sees it. One test, so that nothing else allocates.

use peak_alloc::PeakAlloc;
use wgfuse::{Dictionary, Engine, Matrix, Scorer, check::Random};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const WIDTH: usize = 32;
const TOP: usize = 8;

/// The most bytes that a search held beyond its inputs and outputs.
fn working_bytes(rows: usize, atoms: usize, screen: bool) -> usize {
    let (row_values, atom_values) =
        (Random::new(0).normal(rows * WIDTH), Random::new(1).normal(atoms * WIDTH));
    let builder = Dictionary::builder(Matrix::new(&atom_values, WIDTH).unwrap()).screen(screen);
    let dictionary = builder.build(&Engine::cpu()).unwrap();

    HEAP.reset_peak_usage();
    let found = Scorer::by_value(TOP)
        .search(&dictionary, Matrix::new(&row_values, WIDTH).unwrap())
        .unwrap();
    let bytes = HEAP.peak_usage() - HEAP.current_usage();
    assert!(
        bytes as u64 <= found.statistics().peak_bytes,
        "{bytes} bytes, but {:?}",
        found.statistics()
    );
    bytes
}

#[test]
fn working_memory_is_within_the_plan_and_flat_as_rows_and_atoms_grow_tenfold() {
    let one_thread = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    for screen in [true, false] {
        let [small, large] =
            [1, 10].map(|n| one_thread.install(|| working_bytes(512 * n, 4096 * n, screen)));
        assert!(large <= small + small / 10, "{small} bytes grew to {large}");
        working_bytes(1, 100_000, screen);
        working_bytes(700, 20_000, screen);
    }
}
