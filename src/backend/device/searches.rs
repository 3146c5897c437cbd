//! The searcher and the learner of every back end with a device.

use std::{ops::Range, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use wgpu::WasmNotSend;

use super::{
    Work,
    search::{Copies, Quantise, Screened, Screening, choose_screen},
    train::batch_top,
};
use crate::{
    Error, Result,
    backend::{
        Atoms, Backend, Learner, Readback, Scratch, Search, Searcher, Target, TrainOp, View,
    },
    hardware::Profile,
    plan::search::{
        Screen, Workload,
        tiles::{Request, SCREENING_HEAD, Tiling},
    },
    results::Statistics,
};

/// Launches planned work. The kernels' own lists are in scratch that belongs to the device, so that
/// many dictionaries take no more of it than one.
pub(crate) trait Device: Backend + 'static {
    /// What can serve when the same work comes again. It never keeps `passing` memory alive.
    type Cache: Default + WasmNotSend;

    fn profile(&self) -> Profile;

    /// Whether it has the kernels of a screen, and trusts them.
    fn offers(&self, screen: Screen) -> bool;

    /// Notes that a score has broken the bound that its tensor cores gave.
    fn distrust_tensor_cores(&self) {}

    fn launch(
        &self,
        work: &[Work<'_>],
        cache: &mut Self::Cache,
        passing: &[View],
        target: Target<'_>,
    ) -> Result<()>;

    /// The same, and then reads the [outputs](Work::outputs).
    fn launch_and_read(
        &self,
        work: &[Work<'_>],
        cache: &mut Self::Cache,
        passing: &[View],
    ) -> Result<Readback<Vec<u32>>>;
}

type Launcher<'a, Cache> = dyn FnMut(&[Work<'_>], &mut Cache) -> Result<()> + 'a;

pub(crate) struct Searches<D: Device> {
    device: Arc<D>,
    /// Locked until a call's work is launched, so that no other call finds a copy unwritten.
    kept: Mutex<(D::Cache, Copies)>,
    /// What earlier searches have left for the next.
    idle: Mutex<Vec<Scratch>>,
}

impl<D: Device> Searches<D> {
    pub fn boxed(device: Arc<D>) -> Box<Self> {
        Box::new(Self { device, kept: Mutex::default(), idle: Mutex::default() })
    }

    fn lock(&self) -> MutexGuard<'_, (D::Cache, Copies)> {
        let mut kept = self.kept.lock();
        kept.1.forget_doubtful(&*self.device);
        kept
    }

    fn launch(&self, plain: &[Work<'_>], passing: &[View], mut target: Target<'_>) -> Result<()> {
        self.run(plain, target.is_some(), &mut |work, cache| {
            self.device.launch(work, cache, passing, target.as_deref_mut())
        })
    }

    /// Has `launch` run some work, with its searches screened where they can be. If that finds no
    /// room beside the copies, it runs again without them.
    fn run(
        &self,
        plain: &[Work<'_>],
        is_recorded: bool,
        launch: &mut Launcher<'_, D::Cache>,
    ) -> Result<()> {
        // In a browser, a copy may be refused or forgotten before the encoder is submitted.
        let may_screen = !(is_recorded && cfg!(target_family = "wasm"));
        let (cache, copies) = &mut *self.lock();
        loop {
            let mut work = Vec::new();
            for next in plain.iter().cloned() {
                match next {
                    Work::Search(batch, _) if may_screen => {
                        self.screen(&mut work, batch, copies)?
                    }
                    next => work.push(next),
                }
            }
            match launch(&work, cache) {
                Err(Error::OutOfMemory(_)) if copies.make_room() => {}
                Ok(()) if is_recorded => {
                    copies.note_recorded();
                    return Ok(());
                }
                launched => return launched,
            }
            // Their memory is free only once nothing binds it, and the device is done with it.
            drop((work, std::mem::take(cache)));
            #[cfg(not(target_family = "wasm"))]
            self.device.read(&[])?.wait()?;
        }
    }

    /// Adds a batch to the work of one call, with the codes for its screen.
    fn screen<'a>(
        &self,
        work: &mut Vec<Work<'a>>,
        batch: &'a Search<'a>,
        copies: &mut Copies,
    ) -> Result<()> {
        let atoms = batch.atoms;
        let fill = |all| if atoms.is_viewed { Ok(()) } else { self.quantise_now(all) };
        let screen = Screened::of(batch).map(|it| it.screen).filter(|&it| self.device.offers(it));
        let codes = screen.map_or(Ok(None), |it| copies.get(&*self.device, it, atoms, fill))?;
        // Another thread may write a tensor between two calls, so each makes the copy again.
        let is_renewed = work.iter().any(|work| matches!(work, Work::Quantise(_)));
        if codes.is_some() && atoms.is_viewed && !is_renewed {
            work.extend(copies.refresh(atoms, 0..atoms.count).into_iter().map(Work::Quantise));
        }
        work.push(Work::Search(batch, codes));
        Ok(())
    }

    /// Never in the caller's encoder, which may be submitted late or not at all.
    fn quantise_now(&self, all: Vec<Quantise>) -> Result<()> {
        let work = Vec::from_iter(all.into_iter().map(Work::Quantise));
        match work.is_empty() {
            true => Ok(()),
            false => self.device.launch(&work, &mut D::Cache::default(), &[], None),
        }
    }
}

impl<D: Device> Searcher for Searches<D> {
    fn tiling(&self, atoms: &Atoms, work: &Workload, request: Request) -> Result<Tiling> {
        let limits = self.device.limits();
        let plain = Tiling::for_device(work, request, &limits, self.device.profile())?;
        let offers = |screen| self.device.offers(screen) && !self.lock().1.is_refused(screen);
        Ok(choose_screen(plain, atoms, (work, request), &limits, offers).unwrap_or(plain))
    }

    fn search(&self, batches: &[Search<'_>], passing: &[View], target: Target<'_>) -> Result<()> {
        let mut plain = Vec::new();
        batches.iter().for_each(|batch| Work::add_search(&mut plain, batch));
        self.launch(&plain, passing, target)
    }

    fn search_and_read(
        &self,
        batch: &Search<'_>,
        passing: &[View],
    ) -> Result<Readback<(Vec<u32>, Statistics)>> {
        let (mut plain, mut has_codes, mut readback) = (Vec::new(), false, None);
        Work::add_search(&mut plain, batch);
        self.run(&plain, false, &mut |work, cache| {
            has_codes = matches!(work.last(), Some(Work::Search(_, Some(_))));
            self.device.launch_and_read(work, cache, passing).map(|words| readback = Some(words))
        })?;
        let readback = readback.expect("it was launched");
        let screened = Screened::of(batch).filter(|_| has_codes);
        // Another thread's write to a tensor can break a bound too, through no fault of the device.
        let reads_tensors =
            batch.atoms.is_viewed || batch.atoms.is_bias_viewed || !passing.is_empty();
        let suspect = (!reads_tensors).then(|| self.device.clone());

        Ok(readback.map(move |mut words| {
            let bytes_read_back = size_of_val(&*words) as u64;
            let mut statistics = Statistics::default();
            if let Some(screened) = screened {
                let screening = words.split_off(words.len() - SCREENING_HEAD);
                statistics = screened.statistics(&screening);
                if let Some(device) =
                    suspect.filter(|_| screening[Screening::Violated as usize] != 0)
                {
                    device.distrust_tensor_cores();
                }
            }
            Ok((words, Statistics { bytes_read_back, ..statistics }))
        }))
    }

    fn refresh(&self, atoms: &Atoms, changed: Range<usize>) -> Result<()> {
        let (_, copies) = &mut *self.lock();
        copies.follow(&*self.device, atoms)?;
        self.quantise_now(copies.refresh(atoms, changed))
    }

    fn screen_gain(&self, atoms: &Atoms, work: &Workload, request: Request) -> f32 {
        let screen = self.tiling(atoms, work, request).ok().and_then(|tiling| tiling.screen);
        screen.map_or(1.0, |screen| screen.gain(atoms.format))
    }

    fn bytes(&self) -> u64 {
        self.kept.lock().1.bytes()
    }

    fn take_scratch(&self) -> Scratch {
        self.idle.lock().pop().unwrap_or_default()
    }

    fn return_scratch(&self, scratch: Scratch) {
        /// As many threads as this can search again and again without allocating.
        const MOST: usize = 4;
        let mut idle = self.idle.lock();
        if idle.len() < MOST {
            idle.push(scratch);
        }
    }
}

impl<D: Device> Learner for Searches<D> {
    fn train(&self, ops: &[TrainOp<'_>], passing: &[View], target: Target<'_>) -> Result<()> {
        let (mut scratch, mut rounds) = (self.take_scratch(), Vec::new());
        for op in ops {
            if let TrainOp::BatchTop(pass, atoms) = op {
                rounds = batch_top::plan((&*self.device, self), &mut scratch, pass, atoms)?;
            }
        }
        self.return_scratch(scratch);

        let mut plain = Vec::new();
        for op in ops {
            match op {
                TrainOp::Search(batch) => Work::add_search(&mut plain, batch),
                TrainOp::BatchTop(..) => {
                    for (batches, launches) in &rounds {
                        batches.iter().for_each(|batch| Work::add_search(&mut plain, batch));
                        plain.push(Work::Train(launches));
                    }
                }
                op => plain.push(Work::Train(op)),
            }
        }
        self.launch(&plain, passing, target)
    }
}
