use wgfuse::{
    BackendKind, Dictionary, Engine, Filter, Matrix, Params, Profile, Reason, Result, Routing,
    Scorer, Tensor, wgpu,
};

use crate::rig::{Rig, with_threads};

suite! {
    Gpu: [
        device_memory_is_always_required,
        a_discrete_gpu_gets_large_searches_on_any_host,
        both_copies_follow_every_change,
    ],
    RoomyWgpu: [a_tuning_measures_the_break_even,],
    Wgpu: [
        each_mode_says_where_it_ran_and_why,
        after_a_device_fails_only_auto_carries_on,
    ],
    Host: [
        a_required_device_is_never_the_cpu,
    ],
}

const WIDTH: usize = 256;

/// 2,000 atoms, of which the last scores highest against a row of ones.
fn dictionary(engine: &Engine, routing: Routing) -> Result<Dictionary> {
    let atoms = [vec![0.0; 1999 * WIDTH], vec![1.0; WIDTH]].concat();
    Dictionary::builder(Matrix::new(&atoms, WIDTH)?).routing(routing).build(engine)
}

/// Where a search of so many rows runs, beside one core.
fn path(dictionary: &Dictionary, rows: usize, winner: u32) -> Result<(BackendKind, Reason)> {
    let rows = vec![1.0; rows * WIDTH];
    let found =
        with_threads(1, || Scorer::by_value(1).search(dictionary, Matrix::new(&rows, WIDTH)?))?;
    assert!(found.atoms().iter().all(|&atom| atom == winner));
    let (route, statistics) = (found.route().clone(), found.statistics());
    assert_eq!(statistics.device_batches, u64::from(route.backend == BackendKind::Wgpu));
    assert_eq!(
        statistics.fallback_batches,
        u64::from(matches!(route.reason, Reason::DeviceFailed(_)))
    );
    Ok((route.backend, route.reason))
}

fn each_mode_says_where_it_ran_and_why(rig: &Rig) -> Result<()> {
    let engine = rig.builder.clone().profile(Profile::Hardware).build()?;
    assert_eq!(Dictionary::new(&engine, Matrix::new(&[1.0], 1)?)?.routing(), Routing::Required);
    assert_eq!(
        path(&dictionary(&engine, Routing::Required)?, 1, 1999)?,
        (BackendKind::Wgpu, Reason::Required)
    );

    let before = engine.counters();
    assert_eq!(
        path(&dictionary(&engine, Routing::Off)?, 100, 1999)?,
        (BackendKind::Cpu, Reason::Off)
    );
    assert_eq!(engine.counters(), before);

    let mut auto = dictionary(&engine, Routing::Auto)?;
    auto.update(5, Matrix::new(&[2.0; WIDTH], WIDTH)?)?;
    assert_eq!(path(&auto, 1, 5)?, (BackendKind::Cpu, Reason::BelowBreakEven));
    assert_eq!(path(&auto, 100, 5)?, (BackendKind::Wgpu, Reason::AboveBreakEven));

    let software = rig.builder.clone().profile(Profile::Software).build()?;
    assert_eq!(path(&dictionary(&software, Routing::Auto)?, 100, 1999)?.0, BackendKind::Cpu);
    Ok(())
}

fn after_a_device_fails_only_auto_carries_on(rig: &Rig) -> Result<()> {
    let engine = rig.builder.clone().profile(Profile::Hardware).build()?;
    let (mut auto, required) =
        (dictionary(&engine, Routing::Auto)?, dictionary(&engine, Routing::Required)?);
    engine.wait()?;
    engine.wgpu().unwrap().0.destroy();
    assert_fails!(path(&required, 100, 1999), Device, "");
    assert!(matches!(path(&auto, 100, 1999)?, (BackendKind::Cpu, Reason::DeviceFailed(_))));
    auto.update(5, Matrix::new(&[2.0; WIDTH], WIDTH)?)?;
    assert!(matches!(path(&auto, 100, 5)?, (BackendKind::Cpu, Reason::DeviceFailed(_))));
    Ok(())
}

fn device_memory_is_always_required(rig: &Rig) -> Result<()> {
    let atoms = Params::builder().add("atoms", [2, 2]).build(rig.engine())?.weights("atoms")?;
    assert_eq!(Dictionary::over(&atoms).build(rig.engine())?.routing(), Routing::Required);
    for routing in [Routing::Off, Routing::Auto] {
        assert_fails!(
            Dictionary::over(&atoms).routing(routing).build(rig.engine()),
            Setting,
            "routing"
        );
    }
    Ok(())
}

fn a_required_device_is_never_the_cpu(rig: &Rig) -> Result<()> {
    assert_fails!(dictionary(rig.engine(), Routing::Required), Unavailable, "requires a device");
    assert_eq!(
        path(&dictionary(rig.engine(), Routing::Auto)?, 1, 1999)?,
        (rig.kind, Reason::NoDevice)
    );
    Ok(())
}

fn planned(engine: &Engine, [rows, atoms, width]: [usize; 3]) -> Result<BackendKind> {
    let values = vec![0.0; atoms * width];
    let builder = Dictionary::builder(Matrix::new(&values, width)?).screen(false);
    let dictionary = builder.routing(Routing::Auto).build(engine)?;
    let plan = with_threads(48, || Scorer::by_value(32).plan(&dictionary, rows))?;
    Ok(plan.route().backend)
}

fn a_discrete_gpu_gets_large_searches_on_any_host(rig: &Rig) -> Result<()> {
    let engine = match rig.engine().wgpu() {
        Some((device, queue)) => {
            let device_type = wgpu::DeviceType::DiscreteGpu;
            let info = wgpu::AdapterInfo { device_type, ..device.adapter_info() };
            Engine::builder().adapter_info(info).build_on(device, queue)?
        }
        None => rig.fresh(),
    };
    assert_eq!(planned(&engine, [4096, 8192, 768])?, rig.kind);
    assert_eq!(planned(&engine, [1, 1000, 64])?, BackendKind::Cpu);
    Ok(())
}

/// A software adapter that is taken for a real GPU gets large searches only until it is timed.
fn a_tuning_measures_the_break_even(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let build =
        || rig.builder.clone().profile(Profile::Hardware).cache_folder(folder.path()).build();
    let (engine, scorer) = (build()?, Scorer::by_value(1));
    let route = |engine: &Engine| {
        let dictionary = dictionary(engine, Routing::Auto)?;
        with_threads(1, || scorer.plan(&dictionary, 100_000).map(|plan| plan.route().backend))
    };
    assert_eq!(route(&engine)?, BackendKind::Wgpu);
    engine.tune()?;
    let is_software = engine.wgpu().unwrap().0.adapter_info().device_type == wgpu::DeviceType::Cpu;
    assert!(!is_software || route(&engine)? == BackendKind::Cpu);
    assert_eq!(route(&build()?)?, route(&engine)?);
    Ok(())
}

/// One row from the host is too few for the device, and one in a tensor is searched there.
fn both_copies_follow_every_change(rig: &Rig) -> Result<()> {
    let builder = Dictionary::builder(Matrix::new(&[1.0, 5.0, 2.0], 1)?).bias(&[0.5, 0.0, 0.0]);
    let mut dictionary = builder.routing(Routing::Auto).build(rig.engine())?;
    let (row, scorer) = (Tensor::zeros(rig.engine(), "row", [1])?, Scorer::by_value(9));
    row.write(&[1.0])?;
    let expect = |dictionary: &Dictionary, want: &[(u32, f32)]| {
        let found =
            [scorer.search_row(dictionary, &[1.0])?, scorer.search_tensor(dictionary, &row)?];
        assert_eq!(found.each_ref().map(|it| it.route().backend), [BackendKind::Cpu, rig.kind]);
        assert!(found.iter().all(|it| it.row(0).eq(want.iter().copied())), "{found:?}");
        Result::<()>::Ok(())
    };
    dictionary.append(Matrix::new(&[3.0], 1)?)?;
    dictionary.remove(&[1])?;
    expect(&dictionary, &[(3, 3.0), (2, 2.0), (0, 1.5)])?;
    expect(&*dictionary.filtered(Filter::new().allow(&[0, 1]))?, &[(0, 1.5)])?;
    dictionary.compact()?;
    expect(&dictionary, &[(2, 3.0), (1, 2.0), (0, 1.5)])
}
