//! `wgfuse tune`

use serde_json::json;
use wgfuse::{BackendKind, Tuning};

use crate::{
    options::{Backend, Options},
    output::{Failure, Outcome, note, print_line},
};

pub fn run(options: &Options) -> Outcome {
    // Only wgpu has variants, so it is meant even where `auto` would pass it over.
    let engine = match options.backend {
        None | Some(Backend::Auto) => options.builder().backend(BackendKind::Wgpu).build(),
        Some(_) => options.engine(),
    }?;
    if !options.json {
        note(format_args!("on {engine}"));
    }
    let Tuning { chosen, speeds, screen_speed_up, screens, saved_in, .. } = engine.tune()?;
    let Some(file) = saved_in else {
        return Err(Failure::Message(
            "there is no folder to save the choice in: pass --cache".into(),
        ));
    };

    if options.json {
        let speeds = speeds.iter().map(|(kernel, speed)| (kernel.to_string(), json!(speed)));
        return print_line(json!({
            "backend": engine.backend().to_string(),
            "engine": engine.to_string(),
            "chosen": chosen.to_string(),
            "gflop_per_s": serde_json::Map::from_iter(speeds),
            "screen_speed_up": screen_speed_up,
            "screens": screens,
            "saved_in": file.to_string_lossy(),
        }));
    }
    for (kernel, speed) in speeds {
        print_line(format_args!("{kernel:<12} {speed:>9.1} GFLOP/s"))?;
    }
    if let Some(speed_up) = screen_speed_up {
        print_line(format_args!("{:<12} {speed_up:>9.2} times as fast as {chosen}", "the screen"))?;
    }
    let with = if screens { "with" } else { "without" };
    print_line(format_args!("\nchose {chosen} {with} the screen, and saved that in {file:?}"))
}
