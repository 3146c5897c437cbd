use wgfuse::{
    Dictionary, Edit, Engine, Matrix, Optimizer, Params, Rank, Reason, Result, Scorer, Sgd,
    Shortlists,
    check::Random,
    half::{bf16, f16},
};

use super::{assert_lists, by_sorting, lists, search, search_in};
use crate::rig::{Rig, assert_close};

suite! {
    Kernels: [
        atoms_bias_and_mask_change_in_place,
        cosine_ignores_length_however_extreme,
        half_precision_input_is_widened_exactly,
        a_dictionary_over_params_follows_them,
        merged_shards_equal_one_search,
        bad_input_is_refused,
    ],
    Host: [
        cosine_has_the_references_bits,
    ],
}

fn atoms_bias_and_mask_change_in_place(rig: &Rig) -> Result<()> {
    let (mut random, scorer) = (Random::new(0), Scorer::by_value(5));
    let (mut atoms, rows, mut bias) =
        (random.integers(4000 * 24, 3), random.integers(10 * 24, 3), random.integers(4000, 9));
    let mut dictionary = Dictionary::new(rig.engine(), Matrix::new(&atoms, 24)?)?;
    let check = |dictionary: &Dictionary, atoms: &[f32], bias: &[f32]| {
        let found = search_in(rig, scorer, dictionary, &rows).unwrap();
        assert_lists(&lists(&found), &by_sorting(Rank::Value, 5, atoms, bias, &rows, 24));
    };
    for (first, count) in [(2700, 77), (3999, 1), (4000, 0)] {
        let new = random.integers(count * 24, 100);
        atoms[first * 24..][..new.len()].copy_from_slice(&new);
        dictionary.update(first, Matrix::new(&new, 24)?)?;
        check(&dictionary, &atoms, &[]);
    }
    dictionary.set_bias(Some(&bias))?;
    check(&dictionary, &atoms, &bias);
    dictionary.set_mask(Some(&(0..4000).map(|atom| atom >= 2710).collect::<Vec<_>>()))?;
    bias[2710..].fill(f32::NAN);
    check(&dictionary, &atoms, &bias);
    dictionary.set_mask(None)?;
    dictionary.set_bias(None)?;
    check(&dictionary, &atoms, &[]);
    Ok(())
}

fn cosine_ignores_length_however_extreme(rig: &Rig) -> Result<()> {
    let atoms = [0.0, 0.0, 3e37, 4e37, -4e-30, 3e-30, f32::INFINITY, 1.0, 1.0, f32::NAN, 0.0, -2.0];
    let dictionary =
        Dictionary::builder(Matrix::new(&atoms, 2)?).cosine(true).build(rig.engine())?;
    let found =
        search_in(rig, Scorer::by_value(6), &dictionary, &[0.0, 3e38, 0.0, 1e-35, 0.0, 0.0])?;
    for (row, (atoms, scores)) in found.iter().enumerate() {
        assert_eq!(atoms, if row < 2 { [1, 2, 0, 5] } else { [0, 1, 2, 5] });
        assert_close(scores, if row < 2 { &[0.8, 0.6, 0.0, -1.0] } else { &[0.0; 4] }, 1e-6);
    }
    Ok(())
}

fn cosine_has_the_references_bits(rig: &Rig) -> Result<()> {
    let scaled = |(i, x): (usize, f32)| x * 2_f32.powi((i / 20 * 37 % 270) as i32 - 145);
    let atoms: Vec<_> =
        Random::new(0).normal(3500 * 20).into_iter().enumerate().map(scaled).collect();
    let [got, want] = [rig.engine(), &Engine::reference()].map(|engine| {
        let dictionary =
            Dictionary::builder(Matrix::new(&atoms, 20)?).cosine(true).build(engine)?;
        Scorer::by_value(9).search(&dictionary, Matrix::new(&atoms[..60 * 20], 20)?)
    });
    assert_lists(&lists(&got?), &lists(&want?));
    Ok(())
}

fn half_precision_input_is_widened_exactly(rig: &Rig) -> Result<()> {
    let (atoms, rows) =
        (Random::new(0).integers(300 * 5, 100), Random::new(1).integers(3 * 5, 100));
    let narrow_atoms: Vec<_> = atoms.iter().map(|&x| bf16::from_f32(x)).collect();
    let narrow_rows: Vec<_> = rows.iter().map(|&x| f16::from_f32(x)).collect();
    let dictionary = Dictionary::new(rig.engine(), Matrix::new(&narrow_atoms, 5)?)?;
    let found = Scorer::by_value(4).search(&dictionary, Matrix::new(&narrow_rows, 5)?)?;
    assert_lists(&lists(&found), &search(rig, Scorer::by_value(4), &atoms, &rows, 5)?);
    Ok(())
}

fn a_dictionary_over_params_follows_them(rig: &Rig) -> Result<()> {
    let (mut random, scorer) = (Random::new(0), Scorer::by_magnitude(3));
    let mut params =
        Params::builder().add("bias", [5000]).add("atoms", [5000, 4, 4]).build(rig.engine())?;
    let mut sgd = Optimizer::builder(Sgd::new(1.0)).build(&params)?;
    let (atoms, bias) = (params.weights("atoms")?, params.weights("bias")?);
    let dictionary = Dictionary::over(&atoms).bias_over(&bias).build(rig.engine())?;
    let cosine = Dictionary::over(&atoms).cosine(true).build(rig.engine())?;
    // A large batch has the CPU quantise the atoms, which a later small one must not trust.
    for count in [200, 2, 200] {
        params.gradient("atoms")?.write(&random.integers(5000 * 16, 5))?;
        params.gradient("bias")?.write(&random.integers(5000, 5))?;
        sgd.step(&mut params)?;
        let (rows, values) = (random.integers(count * 16, 3), atoms.read().wait()?);
        let want = by_sorting(Rank::Magnitude, 3, &values, &bias.read().wait()?, &rows, 16);
        assert_lists(&lists(&search_in(rig, scorer, &dictionary, &rows)?), &want);
        let copied =
            Dictionary::builder(Matrix::new(&values, 16)?).cosine(true).build(rig.engine())?;
        assert_lists(
            &lists(&search_in(rig, scorer, &cosine, &rows)?),
            &lists(&search_in(rig, scorer, &copied, &rows)?),
        );
    }
    sgd.edit(&mut params, Edit::new().remove("bias"))?;
    assert_fails!(scorer.search_row(&dictionary, &[0.0; 16]), Stale, "moved");
    Ok(())
}

fn merged_shards_equal_one_search(rig: &Rig) -> Result<()> {
    let (atoms, rows) = (Random::new(0).integers(900 * 3, 2), Random::new(1).integers(11 * 3, 2));
    for scorer in [Scorer::by_magnitude(40), Scorer::by_value(1000)] {
        let shard = |range: std::ops::Range<usize>| {
            let dictionary =
                Dictionary::new(rig.engine(), Matrix::new(&atoms, 3)?.slice(range.clone())?)?;
            search_in(rig, scorer, &dictionary, &rows).map(|found| (found, range.start as u32))
        };
        let shards = [shard(507..900)?, shard(0..7)?, shard(7..7)?, shard(7..507)?];
        let merged = Shortlists::merge(shards.iter().map(|(found, first)| (found, *first)))?;
        assert_lists(&lists(&merged), &search(rig, scorer, &atoms, &rows, 3)?);
        assert_eq!(
            (merged.statistics().scores, &merged.route().reason),
            (11 * 900, &Reason::Merged)
        );

        let (some, other) = (
            &shards[1].0,
            search_in(
                rig,
                Scorer::by_value(2),
                &Dictionary::new(rig.engine(), Matrix::new(&atoms, 3)?)?,
                &rows,
            )?,
        );
        assert_fails!(Shortlists::merge([(some, 0), (some, 6)]), Shape, "atom 6");
        assert_fails!(Shortlists::merge([(some, u32::MAX - 3)]), Shape, "32 bits");
        assert_fails!(Shortlists::merge([(some, 0), (&other, 7)]), Shape, "differ");
        assert_fails!(Shortlists::merge([]), Shape, "none");
    }
    Ok(())
}

fn bad_input_is_refused(rig: &Rig) -> Result<()> {
    let atoms = Matrix::new(&[1.0; 6], 2)?;
    assert_fails!(Matrix::new(&[1.0; 5], 2), Shape, "5 values");
    assert_fails!(Matrix::new(&[1.0; 5], 0), Shape, "width");
    assert_fails!(atoms.slice(2..4), Shape, "3 rows");
    assert_fails!(
        Dictionary::builder(atoms).bias(&[0.0; 2]).build(rig.engine()),
        Shape,
        "bias has 2"
    );
    assert_fails!(
        Dictionary::builder(atoms).mask(&[true]).build(rig.engine()),
        Shape,
        "mask has 1"
    );

    let mut dictionary = Dictionary::new(rig.engine(), atoms)?;
    assert_fails!(dictionary.update(2, Matrix::new(&[9.0; 4], 2)?), Shape, "do not fit");
    assert_fails!(dictionary.update(usize::MAX, atoms), Shape, "do not fit");
    assert_fails!(dictionary.update(0, Matrix::new(&[9.0; 3], 3)?), Shape, "width 3");
    assert_fails!(Scorer::by_value(1).search_row(&dictionary, &[1.0; 3]), Shape, "width 3");
    assert_fails!(Scorer::by_value(0).search(&dictionary, atoms), Setting, "top");
    assert_fails!(Scorer::by_value(1).tile(0, 1).search(&dictionary, atoms), Setting, "tile");
    assert_eq!(Scorer::by_value(3).search_row(&dictionary, &[1.0; 2])?.scores(), [2.0; 3]);

    let params = Params::builder().add("flat", [4]).add("square", [2, 2]).build(rig.engine())?;
    let square = params.weights("square")?;
    assert_fails!(
        Dictionary::over(&params.weights("flat")?).build(rig.engine()),
        Tensor,
        "no matrix"
    );
    assert_fails!(Dictionary::over(&square).build(&Engine::cpu()), Tensor, "another engine");
    assert_fails!(
        Dictionary::over(&square).build(rig.engine())?.update(0, atoms),
        Unsupported,
        "tensor"
    );
    Ok(())
}
