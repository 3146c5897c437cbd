//! Lists for each row, in the cases that random histories seldom reach.

use wgfuse::{Dictionary, Filter, Matrix, Result, Scorer, Tensor};

use super::{lists, search_in};
use crate::rig::Rig;

suite! {
    Any: [
        a_row_whose_atoms_are_the_worst_still_gets_them,
        lists_join_the_filter_of_all_the_rows,
        lists_must_match_the_rows,
    ],
}

const COUNT: u32 = 20_000;

/// For a positive row, each atom is worse than the one before.
fn descending(rig: &Rig) -> Result<Dictionary> {
    let values = Vec::from_iter((0..COUNT).map(|atom| (COUNT - atom) as f32));
    Dictionary::new(rig.engine(), Matrix::new(&values, 1)?)
}

fn best(rig: &Rig, dictionary: &Dictionary, rows: &[f32]) -> Result<Vec<Vec<u32>>> {
    let found = search_in(rig, Scorer::by_value(2), dictionary, rows)?;
    let tensor = Tensor::zeros(rig.engine(), "rows", [rows.len(), 1])?;
    tensor.write(rows)?;
    assert_eq!(lists(&Scorer::by_value(2).search_tensor(dictionary, &tensor)?), lists(&found));
    Ok(found.iter().map(|(atoms, _)| atoms.into()).collect())
}

fn a_row_whose_atoms_are_the_worst_still_gets_them(rig: &Rig) -> Result<()> {
    let (dictionary, late) = (descending(rig)?, Vec::from_iter(5000..COUNT));
    // These look alike at their ends and in the middle.
    let mut twin = late.clone();
    twin[1] = 7;
    let allowed: [&[u32]; 5] = [&late, &late, &twin, &[], &[COUNT - 1, Filter::NONE]];
    let view = dictionary.filtered(Filter::new().allow_each(&allowed))?;
    let want: [&[u32]; 5] = [&[5000, 5001], &[COUNT - 1, COUNT - 2], &[7, 5000], &[], &[COUNT - 1]];
    assert_eq!(best(rig, &view, &[1.0, -1.0, 1.0, 1.0, 1.0])?, want);

    let (early, all) = (Vec::from_iter(0..5000), Vec::from_iter(0..COUNT));
    let view = dictionary.filtered(Filter::new().exclude_each(&[&early, &[], &all]))?;
    assert_eq!(best(rig, &view, &[1.0; 3])?, [&[5000, 5001][..], &[0, 1], &[]]);
    Ok(())
}

fn lists_join_the_filter_of_all_the_rows(rig: &Rig) -> Result<()> {
    let mut dictionary = descending(rig)?;
    dictionary.remove(&[9000])?;
    let (even, late) = (Vec::from_iter((0..COUNT).step_by(2)), Vec::from_iter(9000..COUNT));
    let limits = Vec::from_iter((0..COUNT).map(|atom| if atom == 9002 { 1e9 } else { 0.0 }));
    let allowed: [&[u32]; 2] = [&late, &late[..9]];
    let filter = Filter::new().allow(&even).allow_each(&allowed).exclude(&[9004, 9006]);
    let view = dictionary.filtered(filter)?;
    assert_eq!(best(rig, &view, &[1.0; 2])?, [[9002, 9006], [9002, 9004]]);
    let view = dictionary.filtered(filter.thresholds(&limits))?;
    assert_eq!(best(rig, &view, &[1.0; 2])?, [[9006, 9008], [9004, 9008]]);
    Ok(())
}

fn lists_must_match_the_rows(rig: &Rig) -> Result<()> {
    let dictionary = Dictionary::new(rig.engine(), Matrix::new(&[1.0, 2.0, 3.0], 1)?)?;
    let view = dictionary.filtered(Filter::new().allow_each(&[&[0], &[1]]))?;
    assert_fails!(view.search(Matrix::new(&[1.0], 1)?, 1), Shape, "2 lists");
    assert_fails!(dictionary.filtered(Filter::new().exclude_each(&[&[3]])), Shape, "no atom 3");
    assert_fails!(dictionary.filtered(Filter::new().allow_each(&[&[0, 1, 1]])), Setting, "flag");
    Ok(())
}
