//! Whether a search is worth sending to the device.

use super::{Profile, tiles::Workload};

/// Round figures for a machine, in bytes or FLOPs a second. Only their ratios matter, and those
/// only near the break-even, where either choice costs about the same.
struct Rates {
    flops: f64,
    memory: f64,
}

const CORE: Rates = Rates { flops: 100e9, memory: 10e9 };
/// What all cores together can draw from memory.
const HOST_MEMORY: f64 = 50e9;
/// A modest GPU, so that integrated ones are not overrated.
const DEVICE: Rates = Rates { flops: 2e12, memory: 150e9 };
const BUS: f64 = 5e9;
/// Seconds to submit work and map its result.
const ROUND_TRIP: f64 = 0.5e-3;

/// Whether the device should beat `threads` cores, counting the rows' and results' transfers.
pub(crate) fn device_pays(work: &Workload, profile: Profile, threads: usize) -> bool {
    // A software adapter runs on those same cores, with slower kernels.
    if profile == Profile::Software {
        return false;
    }
    let [rows, atoms, width, top] = [work.rows, work.atoms, work.width, work.top].map(|n| n as f64);
    let seconds =
        |rates: Rates| (work.flops() as f64 / rates.flops).max(4.0 * atoms * width / rates.memory);
    let cores = threads as f64;
    let host = Rates { flops: CORE.flops * cores, memory: HOST_MEMORY.min(CORE.memory * cores) };
    let transfers = 4.0 * rows * (width + 2.0 * top + 1.0) / BUS;
    ROUND_TRIP + transfers + seconds(DEVICE) < seconds(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_dimension_and_the_transfers_count() {
        let pays = |rows, atoms, width, top| {
            device_pays(&Workload { rows, atoms, width, top }, Profile::Hardware, 4)
        };
        assert!(!pays(16, 4096, 64, 8));
        assert!(pays(16_384, 4096, 64, 8));
        assert!(pays(16, 1 << 20, 64, 8));
        assert!(pays(16, 4096, 16_384, 8));
        assert!(!pays(1 << 24, 16, 768, 8), "uploading the rows costs more than scoring them");
        assert!(!pays(16_384, 4096, 64, 4096), "so does downloading every score");
    }
}
