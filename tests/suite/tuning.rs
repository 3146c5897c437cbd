//! The product's variants, the choice among them, and the cache folder.

use std::{fs, path::Path};

use wgfuse::{Engine, ProductKernel, Profile, Result, check::Check};

use crate::rig::Rig;

suite! {
    Wgpu: [
        every_product_kernel_passes_the_checks,
        a_tuning_is_used_saved_and_found_again,
        pipelines_are_saved_where_the_driver_has_them,
        the_callers_device_needs_describing_for_a_cache,
    ],
    Host: [only_wgpu_is_tuned,],
}

fn cached(rig: &Rig, folder: &Path) -> Result<Engine> {
    rig.builder.clone().cache_folder(folder).build()
}

fn every_product_kernel_passes_the_checks(rig: &Rig) -> Result<()> {
    // The rest of the suite covers the rig's own.
    for &kernel in ProductKernel::ALL.iter().filter(|&&k| Some(k) != rig.engine().product_kernel())
    {
        let engine = rig.builder.clone().product_kernel(kernel).build()?;
        assert_eq!((engine.backend(), engine.product_kernel()), (rig.kind, Some(kernel)));
        let searches =
            Check::built_in().into_iter().filter(|check| check.name().contains("search"));
        let outcomes = Vec::from_iter(searches.map(|check| check.run(&engine)));
        assert!(outcomes.len() > 3);
        for outcome in outcomes {
            let outcome = outcome?;
            assert!(outcome.passed(), "{kernel}: {outcome}");
        }
    }
    Ok(())
}

fn a_tuning_is_used_saved_and_found_again(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (engine, default) = (cached(rig, folder.path())?, rig.engine().product_kernel());
    assert_eq!((engine.product_kernel(), engine.counters().dispatches), (default, 0));

    let tuning = engine.tune()?;
    assert!(tuning.speeds.iter().map(|(kernel, _)| kernel).eq(ProductKernel::ALL));
    let speed = |of| tuning.speeds.iter().find(|(kernel, _)| *kernel == of).unwrap().1;
    assert!(
        tuning.speeds.iter().all(|&(_, other)| other > 0.0 && other < 1.04 * speed(tuning.chosen))
    );
    assert_eq!(engine.product_kernel(), Some(tuning.chosen));
    assert_eq!(cached(rig, folder.path())?.product_kernel(), Some(tuning.chosen));
    assert_eq!(tuning.screens, tuning.screen_speed_up.unwrap() > 1.0 / 1.03);
    assert_eq!(engine.has_packed_screen(), tuning.screens);

    // The rig insists on the screen, and an engine that does not takes the saved choice.
    let file = tuning.saved_in.as_ref().unwrap().with_extension("screen");
    let saved = fs::read(&file).unwrap();
    assert_eq!(saved[saved.len() - 5], u8::from(tuning.screens));
    let profile = if rig.tight { Profile::Hardware } else { Profile::Software };
    let builder = Engine::builder().backend(rig.kind).profile(profile).cache_folder(folder.path());
    for screens in [false, true] {
        let mut other = [&saved[..saved.len() - 5], &[screens.into()]].concat();
        other.extend(crc32fast::hash(&other).to_le_bytes());
        fs::write(&file, &other).unwrap();
        assert_eq!(builder.clone().build()?.has_packed_screen(), screens);
    }

    // Whichever won, a file that names another shows that files are read, and checked.
    let (file, chosen) = (tuning.saved_in.unwrap(), tuning.chosen.to_string());
    let saved = fs::read(&file).unwrap();
    let mut other = [&saved[..saved.len() - 4 - chosen.len()], b"tiles128"].concat();
    other.extend(crc32fast::hash(&other).to_le_bytes());
    fs::write(&file, &other).unwrap();
    assert_eq!(cached(rig, folder.path())?.product_kernel(), Some(ProductKernel::Tiles128));
    let insisting =
        rig.builder.clone().cache_folder(folder.path()).product_kernel(ProductKernel::Tiles64);
    assert_eq!(insisting.build()?.product_kernel(), Some(ProductKernel::Tiles64));
    let tuned_as = [Profile::Hardware, Profile::Software].map(|profile| {
        let engine = rig.builder.clone().cache_folder(folder.path()).profile(profile).build();
        engine.unwrap().product_kernel() == Some(ProductKernel::Tiles128)
    });
    assert!(tuned_as[0] != tuned_as[1], "a tuning is for one profile");
    *other.last_mut().unwrap() ^= 1;
    fs::write(&file, &other).unwrap();
    assert_eq!(cached(rig, folder.path())?.product_kernel(), default);
    Ok(())
}

fn pipelines_are_saved_where_the_driver_has_them(rig: &Rig) -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let files = || Vec::from_iter(fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path()));
    let work = |folder: &Path| {
        let engine = cached(rig, folder)?;
        assert!(Check::built_in()[0].run(&engine)?.passed());
        Result::<_>::Ok(engine)
    };
    let api = work(folder.path())?.wgpu().unwrap().0.adapter_info().backend;
    assert_eq!(files().len(), usize::from(api == wgfuse::wgpu::Backend::Vulkan));

    for file in files() {
        let whole = fs::read(&file).unwrap();
        work(folder.path())?;
        fs::write(&file, &whole[..whole.len() - 9]).unwrap();
        work(folder.path())?.save_cache()?;
        assert!(fs::read(&file).unwrap().len() >= whole.len() && files().len() == 1);
        assert_fails!(work(&file.join("not a folder"))?.save_cache(), Io, "not a folder");
    }
    Ok(())
}

fn the_callers_device_needs_describing_for_a_cache(rig: &Rig) -> Result<()> {
    let (folder, (device, queue)) = (tempfile::tempdir().unwrap(), rig.engine().wgpu().unwrap());
    let builder = Engine::builder().cache_folder(folder.path());
    assert_fails!(builder.clone().build_on(device, queue), Setting, "adapter_info");
    let builder = builder.adapter_info(device.adapter_info());
    assert_fails!(builder.clone().build(), Setting, "adapter_info");
    assert_eq!(builder.build_on(device, queue)?.to_string(), rig.engine().to_string());
    Ok(())
}

fn only_wgpu_is_tuned(rig: &Rig) -> Result<()> {
    assert_fails!(rig.engine().tune(), Unsupported, "wgpu");
    assert_eq!(rig.engine().product_kernel(), None);
    rig.engine().save_cache()
}
