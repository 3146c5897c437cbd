//! Saved dictionaries: old ones, damaged ones, and those of other back ends.

use std::{fs, path::Path, time::SystemTime};

use wgfuse::{
    Dictionary, Engine, Error, Filter, Matrix, Metric, Precision, Result, Scorer, Tensor,
    check::Random, io::ArrayFile,
};

use super::{METRICS, assert_lists, assert_same_shortlists, best_by, lists, search_in};
use crate::rig::Rig;

suite! {
    Any: [
        files_of_version_1_still_open,
        files_of_version_2_still_open,
        changes_never_reach_the_file,
        a_tensors_values_are_saved_as_they_are,
        an_opened_dictionary_needs_its_file_no_more,
        a_flipped_bit_anywhere_is_found_on_opening,
        a_touched_file_does_not_stop_a_save,
        a_removed_atom_is_not_in_the_file,
    ],
    Cpu: [
        a_file_is_the_same_whatever_made_it,
        an_axis_tells_nothing_of_a_removed_atom,
        an_opened_file_is_screened_at_once,
        a_cut_or_newer_file_or_a_damaged_header_does_not_open,
        no_save_seals_a_change_to_a_mapped_file,
    ],
    Screens: [damaged_data_fail_the_check_and_cause_no_panic,],
}

const WIDTH: usize = 18;

/// Integers, so that every back end scores them exactly by dot product and by distance.
fn atoms() -> Vec<f32> {
    Random::new(7).integers(1030 * WIDTH, 20)
}

fn sample(engine: &Engine, metric: Metric, precision: Precision) -> Result<Dictionary> {
    let (atoms, bias) = (atoms(), Random::new(8).integers(1030, 3));
    let masked = Vec::from_iter((0..1030).map(|atom| atom % 9 == 4));
    let builder =
        Dictionary::builder(Matrix::new(&atoms, WIDTH)?).metric(metric).precision(precision);
    let builder = if metric == Metric::Distance { builder } else { builder.bias(&bias) };
    let mut dictionary = builder.mask(&masked).build(engine)?;
    dictionary.remove(&[2, 1029]).map(|()| dictionary)
}

fn files_of_version_1_still_open(rig: &Rig) -> Result<()> {
    for (metric, precision) in
        [(Metric::Cosine, Precision::F16), (Metric::Distance, Precision::Bf16)]
    {
        let name = format!("tests/fixtures/dictionary-v1-{metric}.safetensors");
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        Dictionary::verify(&path)?;
        let (opened, built) =
            (Dictionary::open(rig.engine(), &path)?, sample(rig.engine(), metric, precision)?);
        // Enough new atoms for another centre, or a first axis.
        let [mut grown, mut also] =
            [Dictionary::open(rig.engine(), &path)?, sample(rig.engine(), metric, precision)?];
        let more = along_an_axis().repeat(4);
        for dictionary in [&mut grown, &mut also] {
            dictionary.append(Matrix::new(&more, WIDTH)?)?;
        }
        let grown = Dictionary::from_bytes(rig.engine(), &grown.to_bytes().wait()?)?;
        assert_eq!(
            (opened.metric(), opened.precision(), opened.removed()),
            (metric, precision, vec![2, 1029])
        );
        for rows in [1, 9] {
            let search = |dictionary| {
                search_in(rig, best_by(metric, 12), dictionary, &atoms()[..rows * WIDTH])
            };
            assert_same_shortlists(&search(&opened)?, &search(&built)?);
            assert_same_shortlists(&search(&grown)?, &search(&also)?);
        }
    }
    Ok(())
}

/// Atoms that lie far along one column, so that the screen takes an axis out of them.
fn along_an_axis() -> Vec<f32> {
    let mut atoms = atoms();
    atoms.iter_mut().step_by(WIDTH).for_each(|x| *x += 200.0);
    atoms
}

fn files_of_version_2_still_open(rig: &Rig) -> Result<()> {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/dictionary-v2.safetensors");
    let atoms = along_an_axis();
    let built = Dictionary::builder(Matrix::new(&atoms, WIDTH)?).precision(Precision::F16);
    let (opened, built) = (Dictionary::open(rig.engine(), &path)?, built.build(rig.engine())?);
    assert_eq!(ArrayFile::open(&path)?.get(Some("screen.centre"))?.shape(), [WIDTH]);
    for rows in [1, 9] {
        let search = |it| search_in(rig, Scorer::by_value(12), it, &atoms[..rows * WIDTH]);
        let found = search(&opened)?;
        assert_same_shortlists(&found, &search(&built)?);
        assert_eq!(found.statistics().certified_rows > 0, rig.kind == wgfuse::BackendKind::Cpu);
    }
    Ok(())
}

fn an_axis_tells_nothing_of_a_removed_atom(rig: &Rig) -> Result<()> {
    let [first, second] = [50.0, -50.0].map(|secret| {
        let mut atoms = along_an_axis();
        atoms[1..300 * WIDTH].iter_mut().step_by(WIDTH).for_each(|x| *x = secret);
        let mut dictionary =
            super::with_codes(Dictionary::new(rig.engine(), Matrix::new(&atoms, WIDTH)?)?)?;
        dictionary.remove(&Vec::from_iter(0..300))?;
        let file = ArrayFile::from_bytes("it", dictionary.to_bytes().wait()?)?;
        Result::<_>::Ok(file.get(Some("screen.centre"))?.matrix()?.to_f32().into_owned())
    });
    assert_eq!(first?, second?);
    Ok(())
}

fn a_file_is_the_same_whatever_made_it(rig: &Rig) -> Result<()> {
    for metric in METRICS {
        let [ours, other] = [rig.engine(), &Engine::reference()]
            .map(|on| sample(on, metric, Precision::F16)?.to_bytes().wait());
        assert!(ours? == other?, "{metric}");
    }
    let bytes = sample(rig.engine(), Metric::Dot, Precision::F32)?.to_bytes().wait()?;
    let mut want = atoms();
    [2, 1029].iter().for_each(|atom| want[atom * WIDTH..][..WIDTH].fill(0.0));
    assert_eq!(ArrayFile::from_bytes("it", bytes)?.get(Some("atoms"))?.matrix()?.to_f32(), want);
    Ok(())
}

fn an_opened_file_is_screened_at_once(rig: &Rig) -> Result<()> {
    let (folder, atoms) = (tempfile::tempdir().unwrap(), atoms());
    let path = folder.path().join("file");
    let engine = rig.engine();
    for screen in [true, false] {
        Dictionary::builder(Matrix::new(&atoms, WIDTH)?)
            .screen(screen)
            .build(engine)?
            .save(&path)?;
        let found = search_in(
            rig,
            Scorer::by_value(3),
            &Dictionary::open(engine, &path)?,
            &atoms[..WIDTH],
        )?;
        assert_eq!(found.statistics().certified_rows, u64::from(screen));
    }
    Ok(())
}

fn changes_never_reach_the_file(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    sample(rig.engine(), Metric::Dot, Precision::F32)?.save(&path)?;
    let before = fs::read(&path).unwrap();
    let mut dictionary = Dictionary::map(rig.engine(), &path)?;
    dictionary.update(0, Matrix::new(&[99.0; WIDTH], WIDTH)?)?;
    dictionary.append(Matrix::new(&[98.0; WIDTH], WIDTH)?)?;
    assert_eq!(search_in(rig, Scorer::by_value(2), &dictionary, &[1.0; WIDTH])?.atoms(), [0, 1030]);
    drop(dictionary);
    assert!(fs::read(&path).unwrap() == before);
    assert_fails!(Dictionary::open(rig.engine(), folder.path().join("none")), Io, "none");
    Ok(())
}

fn an_opened_dictionary_needs_its_file_no_more(rig: &Rig) -> Result<()> {
    let (folder, atoms) = (tempfile::tempdir().unwrap(), atoms());
    let (path, built) =
        (folder.path().join("file"), sample(rig.engine(), Metric::Dot, Precision::F32)?);
    built.save(&path)?;
    let (opened, arrays) = (Dictionary::open(rig.engine(), &path)?, ArrayFile::open(&path)?);
    let sound = fs::read(&path).unwrap();
    for other in [vec![0x3f; sound.len()], Vec::new()] {
        fs::write(&path, other).unwrap();
        let search = |dictionary| search_in(rig, Scorer::by_value(9), dictionary, &atoms[..WIDTH]);
        assert_same_shortlists(&search(&opened)?, &search(&built)?);
        assert!(opened.to_bytes().wait()? == sound);
        assert_eq!(arrays.get(Some("atoms"))?.to_f32()?[..WIDTH], atoms[..WIDTH]);
    }
    Ok(())
}

fn a_flipped_bit_anywhere_is_found_on_opening(rig: &Rig) -> Result<()> {
    // Its atoms are read in more than one task.
    let (folder, atoms) = (tempfile::tempdir().unwrap(), Random::new(0).integers(9000 * 64, 9));
    let builder = Dictionary::builder(Matrix::new(&atoms, 64)?).bias(&atoms[..9000]);
    let (path, sound) =
        (folder.path().join("file"), builder.build(&Engine::cpu())?.to_bytes().wait()?);
    fs::write(&path, &sound).unwrap();
    assert!(Dictionary::open(rig.engine(), &path)?.to_bytes().wait()? == sound);
    for at in (data_start(&sound)..sound.len() - 8).rev().step_by(140_000).chain([sound.len() - 1])
    {
        let mut damaged = sound.clone();
        damaged[at] ^= 1 << (at % 8);
        fs::write(&path, damaged).unwrap();
        assert_fails!(Dictionary::open(rig.engine(), &path), Format, "checksum");
    }
    Ok(())
}

fn a_touched_file_does_not_stop_a_save(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [path, other] = ["file", "other"].map(|name| folder.path().join(name));
    for open in [Dictionary::open, Dictionary::map] {
        sample(rig.engine(), Metric::Dot, Precision::F32)?.save(&path)?;
        let mut dictionary = open(rig.engine(), path.clone())?;
        dictionary.append(Matrix::new(&[1.0; WIDTH], WIDTH)?)?;
        let file = fs::File::options().append(true).open(&path).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        dictionary.save(&other)?;
        assert_eq!(Dictionary::open(rig.engine(), &other)?.atoms(), 1031);
    }
    Ok(())
}

fn no_save_seals_a_change_to_a_mapped_file(rig: &Rig) -> Result<()> {
    // Windows lets no program write into a file that is mapped.
    if cfg!(windows) {
        return Ok(());
    }
    let folder = tempfile::tempdir().unwrap();
    let (path, mut other) =
        (folder.path().join("file"), sample(rig.engine(), Metric::Dot, Precision::F32)?);
    other.save(&path)?;
    let (mapped, sound) = (Dictionary::map(rig.engine(), &path)?, fs::read(&path).unwrap());
    assert!(mapped.to_bytes().wait()? == sound);
    other.update(0, Matrix::new(&[1.0; WIDTH], WIDTH)?)?;
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    for (bytes, cause) in [
        (other.to_bytes().wait()?, "overwritten"),
        (flipped, "checksum"),
        (sound[..9000].to_vec(), "truncated"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_fails!(mapped.to_bytes().wait(), Format, cause);
    }
    Ok(())
}

/// The file is the same whatever the removed atoms were, so it has neither them nor their codes.
fn a_removed_atom_is_not_in_the_file(rig: &Rig) -> Result<()> {
    // Most of the sample whose medians are the centre for distances is among them.
    let removed = Vec::from_iter((0..700).chain([1029, 1030]));
    for (metric, precision) in METRICS.into_iter().zip(super::PRECISIONS) {
        let [first, second] = [1.0, -1.0].map(|sign| {
            let (mut dictionary, secret) = (sample(rig.engine(), metric, precision)?, atoms());
            let secret = Vec::from_iter(secret[..WIDTH].iter().map(|x| sign * x));
            let secret = Matrix::new(&secret, WIDTH)?;
            dictionary.append(secret)?;
            removed.iter().try_for_each(|&atom| dictionary.update(atom as usize, secret))?;
            if metric != Metric::Distance {
                let bias = (0..1031).map(|atom| if removed.contains(&atom) { sign } else { 0.0 });
                dictionary.set_bias(Some(&Vec::from_iter(bias)))?;
            }
            dictionary.remove(&removed)?;
            Result::<_>::Ok((dictionary.to_bytes().wait()?, dictionary))
        });
        let ((first, dictionary), (second, _)) = (first?, second?);
        let data = |file: &[u8]| file[data_start(file)..file.len() - 8].to_vec();
        assert!(data(&first) == data(&second), "{metric}");

        let opened = Dictionary::from_bytes(rig.engine(), &first)?;
        for rows in [1, 40] {
            let search = |it| search_in(rig, best_by(metric, 9), it, &atoms()[..rows * WIDTH]);
            assert_same_shortlists(&search(&opened)?, &search(&dictionary)?);
        }
    }
    Ok(())
}

fn a_tensors_values_are_saved_as_they_are(rig: &Rig) -> Result<()> {
    let (atoms, bias) =
        (Tensor::zeros(rig.engine(), "atoms", [2, 2])?, Tensor::zeros(rig.engine(), "bias", [2])?);
    let dictionary = Dictionary::over(&atoms).bias_over(&bias).cosine(true).build(rig.engine())?;
    atoms.write(&[4.0, 0.0, 0.0, 2.0])?;
    bias.write(&[0.5, 0.25])?;
    let bytes = dictionary.to_bytes();
    atoms.write(&[0.0; 4])?;
    let saved = Dictionary::from_bytes(rig.engine(), &bytes.wait()?)?;
    assert_lists(
        &lists(&search_in(rig, Scorer::by_value(2), &saved, &[0.0, 8.0])?),
        &vec![vec![(1, 1.25), (0, 0.5)]],
    );
    Ok(())
}

/// Where a file's data start.
fn data_start(file: &[u8]) -> usize {
    8 + u64::from_le_bytes(*file.first_chunk().unwrap()) as usize
}

fn a_cut_or_newer_file_or_a_damaged_header_does_not_open(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let open = |bytes: &[u8]| {
        fs::write(folder.path().join("file"), bytes).unwrap();
        Dictionary::open(rig.engine(), folder.path().join("file"))
    };
    let sound = sample(rig.engine(), Metric::Distance, Precision::F16)?.to_bytes().wait()?;
    for len in [9, 100, data_start(&sound), sound.len() - 1] {
        assert_fails!(open(&sound[..len]), Format, "truncated");
    }
    // The header, and at the end the centre, the two masks and the first checksum.
    for at in (0..data_start(&sound)).chain(sound.len() - 4 * (WIDTH + 2 * 33 + 2)..sound.len() - 4)
    {
        let mut damaged = sound.clone();
        damaged[at] ^= 1 << (at % 3);
        let error = open(&damaged).expect_err("it opened");
        assert!(matches!(error, Error::Format { .. } | Error::Version { .. }), "{error}");
    }

    let (mut newer, key) = (sound.clone(), br#"\"version\":2"#);
    newer[sound.windows(key.len()).position(|it| it == key).unwrap() + key.len() - 1] = b'3';
    assert_fails!(open(&newer), Version, "version 3");
    let checkpoint = include_bytes!("../../fixtures/checkpoint-v2.safetensors");
    assert_fails!(open(checkpoint), Format, "not a wgfuse dictionary");
    Ok(())
}

fn damaged_data_fail_the_check_and_cause_no_panic(rig: &Rig) -> Result<()> {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Random::new(0));
    let words = [u32::MAX, 0, 0x7f80_0000, 0xff7f_ffff, 0x7f7f_7f7f, 0x8000_0001];
    for case in 0..if rig.is_gpu() { 6 } else { 36 } {
        let (metric, path) = (METRICS[case % 3], folder.path().join(case.to_string()));
        let mut file = sample(&Engine::cpu(), metric, Precision::F16)?.to_bytes().wait()?;
        let data = data_start(&file)..file.len() - 4 * (WIDTH + 2 * 33 + 2);
        let every = [1, 7, 300][case / 3 % 3];
        for word in file[data].chunks_mut(4).step_by(every) {
            let noise = random.normal(1)[0].to_bits().wrapping_mul(0x9e37_79b9);
            let value =
                if case % 2 == 0 { noise } else { words[(case / 2 + noise as usize % every) % 6] };
            word.copy_from_slice(&value.to_le_bytes());
        }
        fs::write(&path, &file).unwrap();
        assert_fails!(Dictionary::verify(&path), Format, "do not match the checksum");
        assert_fails!(Dictionary::from_bytes(rig.engine(), &file), Format, "checksum");

        assert_fails!(Dictionary::open(rig.engine(), &path), Format, "checksum");

        let mut dictionary = Dictionary::map(rig.engine(), &path)?;
        dictionary.append(Matrix::new(&[1.0; WIDTH], WIDTH)?)?;
        assert_fails!(dictionary.save(&path), Format, "checksum");
        for (rows, filter) in
            [(1, Filter::new()), (9, Filter::new()), (2, Filter::new().threshold(0.5))]
        {
            let found = search_in(
                rig,
                best_by(metric, 5),
                &*dictionary.filtered(filter)?,
                &random.normal(rows * WIDTH),
            )?;
            assert!(found.iter().all(|(atoms, _)| atoms.iter().all(|&atom| atom <= 1030)));
        }
    }
    Ok(())
}
