//! Timing the product's variants and the screen on one device, and the device beside the CPU.

use std::{fmt::Debug, path::PathBuf, time::Duration};

use web_time::Instant;

use super::{Dictionary, Routing, Scorer, routing::cores};
use crate::{
    Engine, Error, Result,
    backend::wgpu::{Gpu, adapter},
    hardware::ProductKernel,
    numbers::{Matrix, Random},
    plan::search::Rates,
    results::Shortlists,
};

/// Wide, so that the product outweighs the selection.
const WIDTH: usize = 1024;
/// Rows and atoms. The first size that keeps the device busy for `LONG_ENOUGH` is timed.
const SIZES: [(usize, usize); 6] =
    [(128, 256), (128, 1024), (256, 2048), (512, 4096), (1024, 16_384), (4096, 16_384)];
/// The least size at which the screen is timed.
const SCREENED: (usize, usize) = (64, 4096);
/// The sizes that time a round trip to the device, and the CPU.
const TINY: (usize, usize) = (1, 16);
const ON_HOST: (usize, usize) = (256, 4096);
const LONG_ENOUGH: Duration = Duration::from_millis(20);
/// The variants take turns until this is spent, and at least three times.
const PATIENCE: Duration = Duration::from_millis(1500);
/// Another variant must beat the one in use by this much, or noise would decide.
const MARGIN: f64 = 1.03;

/// What [`Engine::tune_async`] found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tuning {
    /// The variant that the engine now uses.
    pub chosen: ProductKernel,
    /// Each variant's speed over a whole search, in GFLOP/s.
    pub speeds: Vec<(ProductKernel, f64)>,
    /// How many times as fast as that variant the screen for many rows was, if it can run.
    pub screen_speed_up: Option<f64>,
    /// Whether the engine now [uses that screen](crate::EngineBuilder::packed_screen).
    pub screens: bool,
    /// The file that holds the choice, if the engine has a cache folder.
    pub saved_in: Option<PathBuf>,
}

impl Engine {
    /// Times each [`ProductKernel`] and the screen for many rows, for a few seconds in all, and uses the
    /// fastest from now on. It times the CPU too, and [`Routing::Auto`] then goes by both speeds. With a
    /// [cache folder](crate::EngineBuilder::cache_folder), so do later engines on this adapter and
    /// driver. Other work on the machine meanwhile is still right, but spoils the timing.
    ///
    /// ```no_run
    /// use wgfuse::{BackendKind, Engine};
    ///
    /// let engine = Engine::builder().backend(BackendKind::Wgpu).build()?;
    /// println!("{} is the fastest", engine.tune()?.chosen);
    /// # Ok::<(), wgfuse::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Unsupported`] unless this is a wgpu engine; [`Error::Device`], also if the variants
    /// disagree; [`Error::Io`] if the choice cannot be saved. The engine then stays as it was.
    #[cfg(not(target_family = "wasm"))]
    pub fn tune(&self) -> Result<Tuning> {
        pollster::block_on(self.tune_async())
    }

    /// As `tune`, without blocking.
    ///
    /// # Errors
    /// As `tune`.
    pub async fn tune_async(&self) -> Result<Tuning> {
        let gpu = self.require_wgpu("tuning")?;
        let _turn = gpu.tuning.lock().await;
        let mut choice = Choice { gpu, kernel: gpu.product(), packs: gpu.packs() };
        gpu.set_packs(false);
        let trial = Trial::sized_for(self).await?;
        let speeds = trial.race(ProductKernel::ALL, |kernel| gpu.set_product(kernel)).await?;

        let merit = |&(kernel, speed): &(ProductKernel, f64)| match kernel == choice.kernel {
            true => speed * MARGIN,
            false => speed,
        };
        let fastest = speeds.iter().max_by(|a, b| merit(a).total_cmp(&merit(b)));
        let &(chosen, speed) = fastest.expect("there are variants");
        gpu.set_product(chosen);
        let screen_speed_up = trial.time_the_screen(self, gpu).await?;
        let needed = if choice.packs { MARGIN.recip() } else { MARGIN };
        let screens = screen_speed_up.is_some_and(|speed_up| speed_up > needed);

        let (_, round_trip) = Trial::new(self, TINY, Routing::Required)?.median(9).await?;
        let (flops, on_host) = Trial::new(self, ON_HOST, Routing::Off)?.median(3).await?;
        let mut rates = self.device().expect("wgpu is one").rates.lock();
        let core_flops = flops / on_host / cores() as f64;
        let measured = Rates { flops: 1e9 * speed, round_trip, core_flops, ..*rates };

        let saved_in = gpu.save_tuning((chosen, screens), measured)?;
        (choice.kernel, choice.packs, *rates) = (chosen, screens, measured);
        Ok(Tuning { chosen, speeds, screen_speed_up, screens, saved_in })
    }
}

/// What the engine is left with, even if the tuning fails or is dropped.
struct Choice<'a> {
    gpu: &'a Gpu,
    kernel: ProductKernel,
    packs: bool,
}

impl Drop for Choice<'_> {
    fn drop(&mut self) {
        self.gpu.set_product(self.kernel);
        self.gpu.set_packs(self.packs);
    }
}

/// A search of small whole numbers, which has one right answer however it is rounded.
struct Trial {
    dictionary: Dictionary,
    rows: Vec<f32>,
    scorer: Scorer,
}

impl Trial {
    fn new(engine: &Engine, (rows, atoms): (usize, usize), routing: Routing) -> Result<Self> {
        let [rows, atoms] = [rows, atoms].map(|n| Random::new(n as u64).integers(n * WIDTH, 9));
        let builder = Dictionary::builder(Matrix::new(&atoms, WIDTH)?).routing(routing);
        Ok(Self { dictionary: builder.build(engine)?, rows, scorer: Scorer::by_magnitude(4) })
    }

    async fn sized_for(engine: &Engine) -> Result<Self> {
        let of_size = |size| Self::new(engine, size, Routing::Required);
        let [smaller @ .., largest] = SIZES;
        for size in smaller {
            let trial = of_size(size)?;
            // The first run also compiles and uploads.
            if trial.run().await?.1.min(trial.run().await?.1) >= LONG_ENOUGH {
                return Ok(trial);
            }
        }
        of_size(largest)
    }

    async fn run(&self) -> Result<(Shortlists, Duration)> {
        let (rows, start) = (Matrix::new(&self.rows, WIDTH)?, Instant::now());
        let found = self.scorer.search_async(&self.dictionary, rows).await?;
        Ok((found, start.elapsed()))
    }

    /// Its FLOPs, and the median seconds of some runs.
    async fn median(&self, runs: usize) -> Result<(f64, f64)> {
        let (flops, mut times) = (self.run().await?.0.statistics().flops, Vec::new());
        for _ in 0..runs {
            times.push(self.run().await?.1);
        }
        Ok((flops as f64, median_seconds(&times)))
    }

    /// Its speed-up, on a search of at least this one's size.
    async fn time_the_screen(self, engine: &Engine, gpu: &Gpu) -> Result<Option<f64>> {
        if !adapter::has_packed_products() {
            return Ok(None);
        }
        let (rows, atoms) = match (self.rows.len() / WIDTH, self.dictionary.atoms()) {
            (_, atoms) if atoms < SCREENED.1 => SCREENED,
            size => size,
        };
        let trial = Self::new(engine, (rows, atoms), Routing::Required)?;
        // With a tile of its own, a search is screened however small it is.
        let trial = Self { scorer: trial.scorer.tile(rows.min(1024), atoms), ..trial };
        let speeds = trial.race(&[false, true], |packs| gpu.set_packs(packs)).await?;
        Ok(Some(speeds[1].1 / speeds[0].1))
    }

    /// Each variant's speed in GFLOP/s. They take turns, as `choose` has the engine use them.
    async fn race<T: Copy + Debug>(&self, all: &[T], choose: impl Fn(T)) -> Result<Vec<(T, f64)>> {
        let (want, start) = (self.run().await?.0, Instant::now());
        let mut times = Vec::from_iter(all.iter().map(|&variant| (variant, vec![])));
        while times[0].1.len() < 3 || start.elapsed() < PATIENCE {
            for (variant, times) in &mut times {
                choose(*variant);
                let (got, time) = self.run().await?;
                if (got.atoms(), got.scores()) != (want.atoms(), want.scores()) {
                    let problem =
                        format!("of the variants {all:?}, {variant:?} disagrees with another");
                    return Err(Error::Device(problem));
                }
                times.push(time);
            }
        }
        let speeds = times.into_iter().map(|(variant, times)| {
            (variant, want.statistics().flops as f64 / median_seconds(&times) / 1e9)
        });
        Ok(speeds.collect())
    }
}

fn median_seconds(times: &[Duration]) -> f64 {
    let mut times = times.to_vec();
    times.sort_unstable();
    times[times.len() / 2].as_secs_f64()
}
