//! Trains with no display, on whichever adapter wgpu offers.

use wgfuse::{Result, wgpu};

use crate::{
    fit::{Fit, WINDOW},
    picture, rules,
};

fn fit() -> Result<Fit> {
    let instance = wgpu::Instance::default();
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    Fit::new(&device, &queue, &picture::built_in(), rules()[0].1)
}

/// In decibels, after some more steps, which all go into one encoder.
fn psnr_after(fit: &mut Fit, steps: u32) -> Result<f32> {
    Ok(-10.0 * fit.advance(steps)?.wait()?.iter().sum::<f32>().log10())
}

fn splats(fit: &Fit) -> Result<Vec<[f32; 8]>> {
    Ok(fit.params.weights("splats")?.read().wait()?.as_chunks().0.to_vec())
}

#[test]
fn only_the_splats_in_the_window_move() -> Result<()> {
    let mut fit = fit()?;
    // After all nine windows each splat has momentum, which would move it without any gradient.
    fit.advance(9)?.wait()?;
    let (corner, before) = (fit.corner(), splats(&fit)?);
    fit.advance(1)?.wait()?;

    let (mut inside, mut outside) = (0, 0);
    for (old, new) in before.iter().zip(splats(&fit)?) {
        let middle = corner.map(|at| (at + WINDOW / 2) as f32);
        let gap = (old[0] - middle[0]).abs().max((old[1] - middle[1]).abs()) - (WINDOW / 2) as f32;
        if gap < 0.0 {
            assert_ne!(*old, new);
            inside += 1;
        } else if gap > 3.0 * old[2].max(old[3]).exp() + 1.0 {
            assert_eq!(old.map(f32::to_bits), new.map(f32::to_bits));
            outside += 1;
        }
    }
    assert!(inside > 50 && outside > 50, "{inside} inside, {outside} outside");
    Ok(())
}

#[test]
fn it_grows_prunes_learns_and_restarts() -> Result<()> {
    let mut fit = fit()?;
    let first = splats(&fit)?;
    let early = psnr_after(&mut fit, 4)?;

    // No window reaches this black splat, so only pruning can remove it.
    let useless = [-99.0, -99.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    fit.params.weights("splats")?.write_rows(0..1, &useless)?;
    let late = psnr_after(&mut fit, 80)?;
    assert!(early < 20.0 && late > 25.0, "from {early} dB to {late} dB");
    let grown = splats(&fit)?;
    assert!(grown.len() > first.len());
    assert_eq!(grown.len(), fit.count() as usize);
    assert!(!grown.contains(&useless));
    assert!((1..grown.len()).all(|i| !grown[..i].contains(&grown[i])), "a copy was not split");

    fit.restart()?;
    assert_eq!(splats(&fit)?, first);
    assert!((psnr_after(&mut fit, 4)? - early).abs() < 0.01);
    Ok(())
}
