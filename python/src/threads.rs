//! PyTorch's own threads. They spin after each of its operations, so they start a step at once where
//! any others would first have to push them off the cores.

#![expect(unsafe_code, reason = "they are reached through PyTorch's stable C interface")]

use std::{ffi::c_void, sync::OnceLock};

use pyo3::prelude::*;

type Part = unsafe extern "C" fn(begin: i64, end: i64, context: *mut c_void);
type ParallelFor = unsafe extern "C" fn(i64, i64, grain: i64, Part, context: *mut c_void) -> i32;
type Count = unsafe extern "C" fn(*mut u32) -> i32;

pub struct Torch {
    /// The one that has the threads. A forked child would wait for them for ever.
    pub process: Option<u32>,
    parallel_for: ParallelFor,
    count: Count,
}

pub static TORCH: OnceLock<Torch> = OnceLock::new();

/// Takes the addresses of `torch_parallel_for` and `torch_get_num_threads`.
#[pyfunction]
pub fn use_torch_threads(parallel_for: usize, count: usize) {
    let [parallel_for, count] = [parallel_for, count].map(std::ptr::with_exposed_provenance::<()>);
    // SAFETY: PyTorch keeps these signatures for good, and Python never unloads it.
    TORCH.get_or_init(|| unsafe {
        Torch {
            process: (!may_be_forked()).then(std::process::id),
            parallel_for: std::mem::transmute::<*const (), ParallelFor>(parallel_for),
            count: std::mem::transmute::<*const (), Count>(count),
        }
    });
}

/// Even before this module was loaded. Only GNU's OpenMP, on Linux, does not recover from that.
fn may_be_forked() -> bool {
    const PF_FORKNOEXEC: u32 = 0x40;
    let flags = || {
        let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
        stat.rsplit_once(')')?.1.split_whitespace().nth(6)?.parse::<u32>().ok()
    };
    cfg!(target_os = "linux") && flags().is_none_or(|flags| flags & PF_FORKNOEXEC != 0)
}

impl wgfuse::Threads for Torch {
    fn count(&self) -> usize {
        let mut count = 1;
        // SAFETY: it only writes the number.
        unsafe { (self.count)(&raw mut count) };
        count as usize
    }

    fn run(&self, threads: usize, mut work: &(dyn Fn() + Sync)) {
        unsafe extern "C" fn part(_: i64, _: i64, context: *mut c_void) {
            // SAFETY: this is `work`, which outlives the loop, and which catches its own panics.
            unsafe { (*context.cast::<&(dyn Fn() + Sync)>())() }
        }
        // SAFETY: `part` takes this context, and the call returns only when every part has.
        unsafe { (self.parallel_for)(0, threads as i64, 1, part, (&raw mut work).cast()) };
    }
}
