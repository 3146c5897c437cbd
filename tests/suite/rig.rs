//! The engines that the suite runs on, and the comparisons that it makes.

use std::sync::OnceLock;

use approx::{abs_diff_eq, relative_eq};
use proptest::{
    strategy::Strategy,
    test_runner::{Config, TestRunner},
};
use wgfuse::{BackendKind, Engine, EngineBuilder, InstructionSet, Profile, Result, wgpu};

/// Elements in a binding, and in a buffer, on the tight rigs.
pub const TIGHT: usize = 1 << 16;

pub struct Test {
    pub name: &'static str,
    pub needs: Needs,
    pub run: fn(&Rig) -> Result<()>,
}

#[derive(Clone, Copy)]
pub enum Needs {
    /// Every back end, with the CPU's best instruction set.
    Any,
    /// Those and every other instruction set, for a test of what the kernels compute.
    Kernels,
    /// One rig is enough.
    One,
    Host,
    Cpu,
    /// The CPU, with every instruction set.
    CpuKernels,
    /// As `Kernels`, but not the reference.
    Screens,
    Gpu,
    Wgpu,
    RoomyWgpu,
    Cuda,
}

pub struct Rig {
    pub name: String,
    pub kind: BackendKind,
    pub tight: bool,
    pub builder: EngineBuilder,
    /// Whether it is the CPU with another instruction set than its best.
    is_held_back: bool,
    shared: OnceLock<Result<Engine>>,
}

impl Rig {
    pub fn all() -> Vec<Self> {
        let rig = |name: &str, kind, tight, builder: EngineBuilder| {
            let builder = builder.backend(kind);
            Self {
                name: name.into(),
                kind,
                tight,
                builder,
                is_held_back: false,
                shared: OnceLock::new(),
            }
        };
        // An adapter's own limits are looser than the defaults, and hide mistakes of alignment.
        let screening = Engine::builder().packed_screen(true);
        let defaults = screening.clone().limits(wgpu::Limits::default());
        let tight = screening.limits(wgpu::Limits {
            max_buffer_size: 4 * TIGHT as u64,
            max_storage_buffer_binding_size: 4 * TIGHT as u64,
            max_compute_workgroups_per_dimension: 24,
            ..wgpu::Limits::default()
        });
        let mut rigs = vec![
            rig("reference", BackendKind::Reference, false, Engine::builder()),
            rig("cpu_tight", BackendKind::Cpu, true, tight.clone()),
            rig("wgpu_software", BackendKind::Wgpu, false, defaults.profile(Profile::Software)),
            rig(
                "wgpu_hardware_tight",
                BackendKind::Wgpu,
                true,
                tight.clone().profile(Profile::Hardware),
            ),
        ];
        if cfg!(feature = "cudarc") {
            rigs.push(rig("cuda", BackendKind::Cuda, false, Engine::builder()));
            rigs.push(rig("cuda_tight", BackendKind::Cuda, true, tight));
        }
        for (rank, set) in InstructionSet::available().into_iter().enumerate() {
            let name = format!("cpu_{set:?}").to_lowercase();
            let rig = rig(&name, BackendKind::Cpu, false, Engine::builder().instruction_set(set));
            rigs.push(Self { is_held_back: rank > 0, ..rig });
        }
        rigs
    }

    pub fn suits(&self, needs: Needs) -> bool {
        match needs {
            Needs::Kernels => true,
            Needs::CpuKernels => self.kind == BackendKind::Cpu,
            Needs::Screens => self.kind != BackendKind::Reference,
            _ if self.is_held_back => false,
            Needs::Any => true,
            Needs::One => self.kind == BackendKind::Cpu && !self.tight,
            Needs::Host => !self.is_gpu(),
            Needs::Cpu => self.kind == BackendKind::Cpu,
            Needs::Gpu => self.is_gpu(),
            Needs::Wgpu => self.kind == BackendKind::Wgpu,
            Needs::RoomyWgpu => self.kind == BackendKind::Wgpu && !self.tight,
            Needs::Cuda => self.kind == BackendKind::Cuda && !self.tight,
        }
    }

    pub fn is_gpu(&self) -> bool {
        matches!(self.kind, BackendKind::Wgpu | BackendKind::Cuda)
    }

    /// Why this machine cannot run the rig, if that is for want of an adapter.
    pub fn missing(&self) -> Option<String> {
        match self.shared.get_or_init(|| self.builder.clone().build()) {
            Err(error @ wgfuse::Error::Unavailable(_)) if self.is_gpu() => Some(error.to_string()),
            _ => None,
        }
    }

    /// The engine that the rig's tests share.
    pub fn engine(&self) -> &Engine {
        let engine = self.shared.get().unwrap().as_ref().unwrap();
        assert_eq!(engine.backend(), self.kind);
        engine
    }

    /// An engine for one test alone, to count its work or to destroy.
    pub fn fresh(&self) -> Engine {
        let engine = self.builder.clone().build().unwrap();
        assert_eq!(engine.backend(), self.kind);
        engine
    }

    /// One array has the same bits as the reference's on the host, and is close to them on a GPU.
    #[track_caller]
    pub fn assert_agrees(&self, got: &[f32], want: &[f32]) {
        if self.is_gpu() { assert_sums_close(got, want, 2e-6) } else { assert_same_bits(got, want) }
    }

    /// Runs a property test, of fewer cases on a GPU.
    pub fn for_all<S: Strategy>(
        &self,
        cases: u32,
        strategy: S,
        test: impl Fn(S::Value) -> Result<()>,
    ) {
        let cases = if self.is_gpu() { cases / 4 } else { cases };
        let config =
            Config { cases, failure_persistence: None, max_shrink_iters: 200, ..Config::default() };
        TestRunner::new(config)
            .run(&strategy, |value| Ok(test(value)?))
            .unwrap_or_else(|e| panic!("{e}"));
    }
}

/// Within the share `tolerance` of each value, however small that is.
#[track_caller]
pub fn assert_close(got: &[f32], want: &[f32], tolerance: f32) {
    assert_close_at_scale(got, want, tolerance, 0.0);
}

/// For results in which operands of about `scale` may have cancelled: the error is then a share of
/// the operands, and not of the result.
#[track_caller]
pub fn assert_close_at_scale(got: &[f32], want: &[f32], tolerance: f32, scale: f32) {
    assert_each(got, want, |got, want| {
        relative_eq!(got, want, max_relative = tolerance, epsilon = tolerance * scale)
    });
}

/// For an array of sums whose terms have either sign. The largest sum shows how large the terms are,
/// and those of the tests that use this are no larger than about 1.
#[track_caller]
pub fn assert_sums_close(got: &[f32], want: &[f32], tolerance: f32) {
    assert_close_at_scale(got, want, tolerance, largest(want).min(1.0));
}

/// For statistics of random rounding, whose spread is known outright.
#[track_caller]
pub fn assert_within(got: &[f32], want: &[f32], distance: f32) {
    assert_each(got, want, |got, want| abs_diff_eq!(got, want, epsilon = distance));
}

/// No NaN or infinity is close to anything.
#[track_caller]
fn assert_each(got: &[f32], want: &[f32], close: impl Fn(f32, f32) -> bool) {
    assert_eq!(got.len(), want.len());
    for (index, (&got, &want)) in got.iter().zip(want).enumerate() {
        assert!(got.is_finite() && close(got, want), "[{index}] is {got:?}, not {want:?}");
    }
}

pub fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |largest, value| largest.max(value.abs()))
}

/// Equal to the bit, and not NaN.
#[track_caller]
pub fn assert_same_bits(got: &[f32], want: &[f32]) {
    assert_eq!(got.len(), want.len());
    for (index, (got, want)) in got.iter().zip(want).enumerate() {
        assert!(
            got == want && got.to_bits() == want.to_bits(),
            "[{index}] is {got:?}, not {want:?}"
        );
    }
}

pub fn with_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}
