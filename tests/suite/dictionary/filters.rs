//! Allowed and excluded atoms, thresholds, and searches for all that pass them.

use wgfuse::{
    Dictionary, Filter, Matrix, Metric, Rank, Result, Scorer, ShortlistBuffers, Shortlists, Tensor,
    check::Random,
};

use super::{Lists, assert_lists, by_sorting, lists, matched, search_in};
use crate::{gpu, rig::Rig};

suite! {
    Kernels: [
        any_share_of_the_atoms_can_be_allowed,
        a_strict_filter_scores_only_what_it_allows,
        excluding_itself_is_not_dropping_the_first_hit,
        a_threshold_is_strict_under_every_rank,
        each_atom_can_have_its_own_threshold,
        a_range_search_finds_all_however_many,
        a_range_search_past_its_cap_is_an_error,
        threads_share_a_dictionary_but_not_their_filters,
        a_bad_filter_is_refused,
        an_unused_slot_names_no_atom,
        flags_are_not_taken_for_numbers_or_bits,
    ],
    Wgpu: [a_recorded_search_can_be_filtered,],
}

fn bits_of(flags: &[bool]) -> Vec<u8> {
    flags
        .chunks(8)
        .map(|flags| flags.iter().rfold(0, |byte, &flag| 2 * byte + u8::from(flag)))
        .collect()
}

fn scores(rig: &Rig, atoms: &[f32]) -> Result<Dictionary> {
    Dictionary::new(rig.engine(), Matrix::new(atoms, 1)?)
}

fn an_unused_slot_names_no_atom(rig: &Rig) -> Result<()> {
    let (dictionary, scorer) = (scores(rig, &[1.0; 10])?, Scorer::by_value(4));
    let some = Filter::new().allow(&[7, 9]);
    let found = search_in(rig, scorer, &*dictionary.filtered(some)?, &[1.0])?;
    assert_eq!(found.atoms(), [7, 9, u32::MAX, u32::MAX]);
    let merged = Shortlists::merge([(&found, 10)])?;
    assert_eq!(merged.atoms(), [17, 19, u32::MAX, u32::MAX]);
    let found = search_in(rig, scorer, &*dictionary.filtered(some.exclude(&[7]))?, &[1.0])?;
    assert_eq!(found.atoms(), [9, u32::MAX, u32::MAX, u32::MAX]);
    Ok(())
}

fn flags_are_not_taken_for_numbers_or_bits(rig: &Rig) -> Result<()> {
    let mut dictionary = scores(rig, &[4.0, 3.0, 2.0, 1.0])?;
    let [list, bytes] =
        [Filter::new().allow(&[0, 0, 1, 1]), Filter::new().allow_bits(&[1, 0, 1, 1])];
    for filter in [list, bytes] {
        assert_fails!(dictionary.filtered(filter), Setting, "not a flag for each");
    }
    assert_fails!(dictionary.remove(&[0, 0, 1, 1]), Setting, "not a flag for each");
    for filter in [Filter::new().allow(&[1, 1, 0]), Filter::new().allow_bits(&[3, 0, 0, 0])] {
        let found = search_in(rig, Scorer::by_value(2), &*dictionary.filtered(filter)?, &[1.0])?;
        assert_eq!(found.atoms(), [0, 1]);
    }
    Ok(())
}

/// On the tight rigs the atoms lie in several buffers.
fn any_share_of_the_atoms_can_be_allowed(rig: &Rig) -> Result<()> {
    let (count, width, mut random) = (4003, 40, Random::new(0));
    let (atoms, bias) = (random.integers(count * width, 3), random.integers(count, 9));
    let masked = Vec::from_iter((0..count).map(|atom| atom % 5 == 2));
    let builder = Dictionary::builder(Matrix::new(&atoms, width)?);
    let dictionary = builder.bias(&bias).mask(&masked).build(rig.engine())?;
    for (cut, rows) in [(-9.0, 1), (-1.0, 9), (0.0, 1), (0.3, 20), (1.5, 2), (2.5, 9), (9.0, 3)] {
        let flags = Vec::from_iter(random.normal(count).iter().map(|&x| x > cut));
        let list = Vec::from_iter((0..count as u32).rev().filter(|&atom| flags[atom as usize]));
        let (bits, twice) = (bits_of(&flags), list.repeat(2));
        let barred = |atom: usize| if flags[atom] && !masked[atom] { bias[atom] } else { f32::NAN };
        let (bias, rows) =
            (Vec::from_iter((0..count).map(barred)), random.integers(rows * width, 3));
        let want = by_sorting(Rank::Value, 30, &atoms, &bias, &rows, width);
        for (filter, scorer) in [
            (Filter::new().allow(&twice), Scorer::by_value(30)),
            (Filter::new().allow_bits(&bits), Scorer::by_value(30).tile(16, 700)),
        ] {
            let found = search_in(rig, scorer, &*dictionary.filtered(filter)?, &rows)?;
            assert_lists(&lists(&found), &want);
            assert_eq!(found.stride(), 30);
        }
    }
    Ok(())
}

fn a_strict_filter_scores_only_what_it_allows(rig: &Rig) -> Result<()> {
    let atoms = Random::new(0).normal(5000 * 16);
    let dictionary = Dictionary::new(rig.engine(), Matrix::new(&atoms, 16)?)?;
    let allowed = Vec::from_iter((0..5000).step_by(100));
    // Bits past the last atom's count for nothing.
    let some = dictionary.filtered(Filter::new().allow(&allowed).allow_bits(&[0xf0; 999]))?;
    let found = search_in(rig, Scorer::by_value(99), &some, &atoms[..3 * 16])?;
    assert_eq!((found.statistics().scores, found.counts()), (3 * 25, &[25; 3][..]));
    assert_eq!(Scorer::by_value(99).plan(&some, 3)?.flops(), 2 * 3 * 25 * 16);
    Ok(())
}

fn excluding_itself_is_not_dropping_the_first_hit(rig: &Rig) -> Result<()> {
    let atoms = [1.0, 1.0, 5.0, 1.0, 2.0];
    let dictionary = scores(rig, &atoms)?;
    let others = dictionary.filtered(Filter::new().exclude(&[0, 1, 2, 3, Filter::NONE]))?;
    let found = search_in(rig, Scorer::by_value(3), &others, &atoms)?;
    assert_eq!(found.atoms(), [[2, 4, 1], [2, 4, 0], [4, 0, 1], [2, 4, 0], [2, 4, 0]].concat());
    assert_eq!(found.top(), 3);

    let rows = Tensor::zeros(rig.engine(), "rows", [5, 1])?;
    rows.write(&atoms)?;
    let all = Scorer::by_value(usize::MAX).search_tensor(&others, &rows)?;
    assert_eq!((all.counts(), all.stride()), (&[4, 4, 4, 4, 5][..], 5));

    let distances = Dictionary::builder(Matrix::new(&atoms, 1)?)
        .metric(Metric::Distance)
        .build(rig.engine())?;
    let others = distances.filtered(Filter::new().exclude(&[0, 1, 2, 3, 4]))?;
    assert_eq!(search_in(rig, Scorer::by_distance(1), &others, &atoms)?.atoms(), [1, 0, 4, 0, 0]);
    Ok(())
}

fn a_threshold_is_strict_under_every_rank(rig: &Rig) -> Result<()> {
    let (inf, tiny) = (f32::INFINITY, 1e-30);
    let atoms = [2.0, -2.0, 2.0_f32.next_up(), -3.0, 0.0, f32::NAN, -inf, tiny];
    let dictionary = scores(rig, &atoms)?;
    for (rank, threshold, want) in [
        (Rank::Value, 2.0, &[2][..]),
        (Rank::Value, -0.0, &[2, 0, 7]),
        (Rank::Value, -2.0, &[2, 0, 7, 4]),
        (Rank::Value, -inf, &[2, 0, 7, 4, 1, 3]),
        (Rank::Value, inf, &[]),
        (Rank::Magnitude, 2.0, &[6, 3, 2]),
        (Rank::Magnitude, -0.0, &[6, 3, 2, 0, 1, 7]),
        (Rank::Magnitude, -2.5, &[6, 3, 2, 0, 1, 7, 4]),
    ] {
        for filter in
            [Filter::new().threshold(threshold), Filter::new().thresholds(&[threshold; 8])]
        {
            let found =
                search_in(rig, Scorer::new(rank, 8), &*dictionary.filtered(filter)?, &[1.0])?;
            assert_eq!(found.get(0).unwrap().0, want, "{rank:?} above {threshold}");
        }
    }
    let builder = Dictionary::builder(Matrix::new(&[3.0, 1.0, 2.0], 1)?).metric(Metric::Distance);
    let dictionary = builder.build(rig.engine())?;
    for (threshold, want) in [(4.0, &[1, 2][..]), (1e-30, &[1]), (0.0, &[]), (-1.0, &[])] {
        for filter in
            [Filter::new().threshold(threshold), Filter::new().thresholds(&[threshold; 3])]
        {
            let found =
                search_in(rig, Scorer::by_distance(3), &*dictionary.filtered(filter)?, &[1.0])?;
            assert_eq!(found.get(0).unwrap().0, want, "below {threshold}");
        }
    }
    Ok(())
}

fn passing(all: &Lists, passes: impl Fn(u32, f32) -> bool, top: usize) -> Lists {
    let row = |all: &Vec<(u32, f32)>| {
        Vec::from_iter(all.iter().copied().filter(|it| passes(it.0, it.1)).take(top))
    };
    all.iter().map(row).collect()
}

/// As in a JumpReLU encoder, the bias is added first.
fn each_atom_can_have_its_own_threshold(rig: &Rig) -> Result<()> {
    let (count, width, mut random) = (2500, 32, Random::new(0));
    let (atoms, bias) = (random.integers(count * width, 2), random.integers(count, 5));
    let thresholds = Vec::from_iter(random.integers(count, 12).iter().map(|t| t + 25.0));
    let mut dictionary =
        Dictionary::builder(Matrix::new(&atoms, width)?).bias(&bias).build(rig.engine())?;
    dictionary.remove(&Vec::from_iter((0..count as u32).step_by(3)))?;
    for rows in [2, 11] {
        let rows = random.integers(rows * width, 2);
        let all = by_sorting(Rank::Value, count, &atoms, &bias, &rows, width);
        let want =
            passing(&all, |atom, score| atom % 3 != 0 && score > thresholds[atom as usize], count);
        assert!(want.iter().all(|row| row.len() > 5));
        let active = dictionary.filtered(Filter::new().thresholds(&thresholds))?;
        let scorer = Scorer::by_value(usize::MAX).tile(16, 1000);
        assert_lists(
            &matched(&scorer.range_search(&active, Matrix::new(&rows, width)?, usize::MAX)?),
            &want,
        );
    }
    Ok(())
}

/// Row `x` has `1200 − 100 / x` matches, or none.
fn a_range_search_finds_all_however_many(rig: &Rig) -> Result<()> {
    let (atoms, rows) = (
        Vec::from_iter((0..1200).map(|k| k as f32)),
        [128.0, 0.0, 0.125, f32::NAN, 0.0859375, 1.0],
    );
    let (dictionary, all) =
        (scores(rig, &atoms)?, by_sorting(Rank::Value, 1200, &atoms, &[], &rows, 1));
    let others =
        dictionary.filtered(Filter::new().threshold(100.0).exclude(&[7, 0, 1199, 0, 1190, 500]))?;
    for top in [usize::MAX, 300, 36, 1] {
        let found = Scorer::by_value(top).range_search(&others, Matrix::new(&rows, 1)?, 5000)?;
        let mut want = passing(&all, |_, score| score > 100.0, usize::MAX);
        for (row, excluded) in want.iter_mut().zip([7, 0, 1199, 0, 1190, 500]) {
            row.retain(|it| it.0 != excluded);
            row.truncate(top);
        }
        assert_lists(&matched(&found), &want);
        assert_eq!((found.route().backend, found.offsets()[6]), (rig.kind, found.atoms().len()));
    }
    let none = Scorer::by_value(5).range_search(&dictionary, Matrix::new(&rows[..0], 1)?, 0)?;
    assert_eq!(none.offsets(), [0]);
    let none =
        Scorer::by_value(5).range_search(&scores(rig, &[])?, Matrix::new(&rows[..2], 1)?, 0)?;
    assert_eq!(none.offsets(), [0, 0, 0]);
    Ok(())
}

fn a_range_search_past_its_cap_is_an_error(rig: &Rig) -> Result<()> {
    let dictionary = scores(rig, &[1.0; 200])?;
    let positive = dictionary.filtered(Filter::new().threshold(0.0))?;
    let search = |rows: &[f32], cap| {
        Scorer::by_value(usize::MAX).range_search(&positive, Matrix::new(rows, 1)?, cap)
    };
    assert_eq!(search(&[1.0, -1.0, 2.0], 400)?.offsets(), [0, 200, 200, 400]);
    assert_eq!(search(&[-1.0], 0)?.offsets(), [0, 0]);
    for (rows, cap) in [(&[1.0, -1.0, 2.0][..], 399), (&[1.0], 199), (&[1.0], 16), (&[1.0], 0)] {
        assert_fails!(search(rows, cap), Limit, &format!("more than {cap} matches"));
    }
    Ok(())
}

fn threads_share_a_dictionary_but_not_their_filters(rig: &Rig) -> Result<()> {
    let dictionary = &scores(rig, &Vec::from_iter((0..64).map(|k| k as f32)))?;
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for round in 0..5 {
                    let allowed = Vec::from_iter(0..=16 * thread + round);
                    let own = dictionary.filtered(Filter::new().allow(&allowed)).unwrap();
                    let found = search_in(rig, Scorer::by_value(1), &own, &[1.0]).unwrap();
                    assert_eq!(found.atoms(), [16 * thread + round]);
                }
            });
        }
    });
    assert_eq!(search_in(rig, Scorer::by_value(1), dictionary, &[1.0])?.atoms(), [63]);
    Ok(())
}

fn a_bad_filter_is_refused(rig: &Rig) -> Result<()> {
    let (dictionary, any) = (scores(rig, &[1.0; 9])?, Filter::new());
    assert_fails!(dictionary.filtered(any.allow(&[3, 9])), Shape, "no atom 9 among 9");
    assert_fails!(dictionary.filtered(any.exclude(&[9])), Shape, "no atom 9");
    assert_fails!(dictionary.filtered(any.allow_bits(&[255])), Shape, "each of 9 atoms");
    assert_fails!(dictionary.filtered(any.thresholds(&[0.0; 8])), Shape, "8 entries");
    assert_fails!(dictionary.filtered(any.threshold(f32::NAN)), Setting, "NaN");
    assert_fails!(dictionary.filtered(any.thresholds(&[f32::NAN; 9])), Setting, "NaN");
    let (others, row) = (dictionary.filtered(any.exclude(&[1, 2]))?, Matrix::new(&[1.0], 1)?);
    assert_fails!(Scorer::by_value(1).search(&others, row), Shape, "for 1 rows");
    assert_fails!(Scorer::by_value(1).range_search(&others, row, 9), Shape, "for 1 rows");
    assert_fails!(Scorer::by_value(0).range_search(&dictionary, row, 9), Setting, "top");
    assert_fails!(others.filtered(any), Unsupported, "filtered again");
    assert_fails!(others.to_bytes().wait(), Unsupported, "saved");
    Ok(())
}

fn a_recorded_search_can_be_filtered(rig: &Rig) -> Result<()> {
    let (engine, dictionary) = (rig.engine(), scores(rig, &[5.0, 4.0, 3.0, 2.0, 1.0, 0.5])?);
    let rows = Tensor::zeros(engine, "rows", [1, 1])?;
    rows.write(&[1.0])?;
    let [atoms, scores, counts] = [3, 3, 1].map(|len| gpu::buffer(engine, &vec![9.0; len]));
    let (results, mut encoder) =
        (ShortlistBuffers::new(&atoms, &scores, &counts), gpu::encoder(engine));
    let record = |encoder: &mut _, filter| {
        Scorer::by_value(3).record(encoder, &*dictionary.filtered(filter)?, &rows, &results)
    };
    assert_fails!(record(&mut encoder, Filter::new().exclude(&[0])), Unsupported, "exclude");
    // The filter is gone by the time of the submit.
    record(&mut encoder, Filter::new().allow(&[1, 3, 5]).threshold(1.0))?;
    gpu::submit(engine, encoder);
    assert_eq!(gpu::read(engine, &scores)?, [4.0, 2.0, 0.0]);
    Ok(())
}
