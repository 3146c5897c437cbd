//! Searches for rows that are already in a tensor.

use wgfuse::{
    Dictionary, Engine, Matrix, Params, Precision, Result, Routing, Scorer, Tensor, check::Random,
};

use super::{assert_lists, lists, search_in};
use crate::rig::{Rig, TIGHT};

suite! {
    Any: [
        a_tensors_rows_give_what_the_hosts_do,
        a_tensor_can_be_searched_for_its_own_rows,
        a_tensor_that_cannot_be_rows_is_refused,
    ],
    Gpu: [
        rows_are_read_back_for_atoms_on_the_host,
    ],
}

fn holding(engine: &Engine, shape: &[usize], values: &[f32]) -> Result<Tensor> {
    let tensor = Tensor::zeros(engine, "queries", shape)?;
    tensor.write(values).map(|()| tensor)
}

fn a_tensors_rows_give_what_the_hosts_do(rig: &Rig) -> Result<()> {
    let (atoms, scorer) = (Random::new(0).normal(20 * 48), Scorer::by_magnitude(3).tile(500, 16));
    for cosine in [false, true] {
        let builder = Dictionary::builder(Matrix::new(&atoms, 48)?).cosine(cosine);
        let dictionary = builder.build(rig.engine())?;
        for shape in [&[48][..], &[0, 48], &[5, 6, 8], &[TIGHT / 48 + 9, 48]] {
            let rows = Random::new(1).normal(shape.iter().product());
            let tensor = holding(rig.engine(), shape, &rows)?;
            let want = lists(&search_in(rig, scorer, &dictionary, &rows)?);
            let later = pollster::block_on(scorer.search_tensor_async(&dictionary, &tensor))?;
            for found in [scorer.search_tensor(&dictionary, &tensor)?, later] {
                assert_eq!(found.route().backend, rig.kind);
                assert_lists(&lists(&found), &want);
            }
            assert_eq!(tensor.read().wait()?, rows);
        }
    }
    Ok(())
}

fn a_tensor_can_be_searched_for_its_own_rows(rig: &Rig) -> Result<()> {
    let tensor = Tensor::zeros(rig.engine(), "table", [200, 24])?;
    let dictionary = Dictionary::over(&tensor).cosine(true).build(rig.engine())?;
    for seed in 0..2 {
        tensor.write(&Random::new(seed).normal(200 * 24))?;
        let found = Scorer::by_value(1).search_tensor(&dictionary, &tensor)?;
        assert!(found.atoms().iter().copied().eq(0..200));
    }
    Ok(())
}

fn a_tensor_that_cannot_be_rows_is_refused(rig: &Rig) -> Result<()> {
    let dictionary = Dictionary::new(rig.engine(), Matrix::new(&[1.0; 8], 4)?)?;
    let search = |rows: &Tensor| Scorer::by_value(1).search_tensor(&dictionary, rows);
    assert_fails!(search(&Tensor::zeros(rig.engine(), "x", [4, 2])?), Shape, "width 2");
    assert_fails!(search(&Tensor::zeros(&Engine::cpu(), "x", [2, 4])?), Tensor, "another engine");
    let halves = Params::builder().gradient_precision(Precision::F16).add("w", [2, 4]);
    assert_fails!(search(&halves.build(rig.engine())?.gradient("w")?), Tensor, "not f32");
    Ok(())
}

fn rows_are_read_back_for_atoms_on_the_host(rig: &Rig) -> Result<()> {
    let builder = Dictionary::builder(Matrix::new(&[1.0, 0.0, 0.0, 1.0], 2)?).routing(Routing::Off);
    let rows = holding(rig.engine(), &[2, 2], &[1.0, 3.0, 5.0, 2.0])?;
    let found = Scorer::by_value(1).search_tensor(&builder.build(rig.engine())?, &rows)?;
    assert_eq!(lists(&found), [[(1, 3.0)], [(0, 5.0)]]);
    assert_eq!(found.route().backend, wgfuse::BackendKind::Cpu);
    Ok(())
}
