//! Whether a search is worth sending to the device.

use super::Workload;

/// Bytes a second that one core can draw from memory, and that all can together.
const CORE_MEMORY: f64 = 10e9;
const HOST_MEMORY: f64 = 50e9;
/// Bytes a second between the host and a device, with the copy through staging memory.
const BUS: f64 = 5e9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeviceKind {
    Discrete,
    /// Or of unknown kind, so that none is overrated.
    Integrated,
    Software,
}

/// What is known of a device and its host, in FLOPs, bytes and seconds.
///
/// Searches themselves are never timed for it: then the route, and with it a score's last bits,
/// would change from run to run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rates {
    pub kind: DeviceKind,
    pub flops: f64,
    pub memory: f64,
    /// To submit work and fetch its result.
    pub round_trip: f64,
    pub core_flops: f64,
}

impl Rates {
    /// Round figures for a modest device of its kind.
    pub fn typical(kind: DeviceKind) -> Self {
        let (flops, memory) = match kind {
            DeviceKind::Discrete => (6e12, 250e9),
            DeviceKind::Integrated | DeviceKind::Software => (1e12, 60e9),
        };
        Self { kind, flops, memory, round_trip: 0.5e-3, core_flops: 100e9 }
    }

    /// Whether the device should beat so many cores, counting the rows' and results' transfers.
    pub fn device_pays(&self, work: &Workload, cores: usize) -> bool {
        let most_host_flops = match self.kind {
            // It runs on those same cores, with slower kernels.
            DeviceKind::Software => return false,
            DeviceKind::Integrated => f64::INFINITY,
            // Many cores fall far short of their sum, and the program has other uses for them.
            DeviceKind::Discrete => self.flops / 2.0,
        };
        let [rows, atoms, width, top, cores] =
            [work.rows, work.atoms, work.width, work.top, cores].map(|n| n as f64);
        let seconds = |flops: f64, memory: f64| {
            (work.flops() as f64 / flops).max(4.0 * atoms * width / memory)
        };
        let host = seconds(
            most_host_flops.min(self.core_flops * cores),
            HOST_MEMORY.min(CORE_MEMORY * cores),
        );
        let transfers = 4.0 * rows * (width + 2.0 * top + 1.0) / BUS;
        self.round_trip + transfers + seconds(self.flops, self.memory) < host
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LARGE: Workload = Workload { rows: 4096, atoms: 32_768, width: 768, top: 32 };

    #[test]
    fn each_dimension_and_the_transfers_count() {
        let pays = |rows, atoms, width, top| {
            Rates::typical(DeviceKind::Discrete)
                .device_pays(&Workload { rows, atoms, width, top }, 4)
        };
        assert!(!pays(16, 4096, 64, 8));
        assert!(pays(16_384, 4096, 64, 8));
        assert!(pays(16, 1 << 20, 64, 8));
        assert!(pays(16, 4096, 16_384, 8));
        assert!(!pays(1 << 24, 16, 768, 8), "uploading the rows costs more than scoring them");
        assert!(!pays(16_384, 4096, 64, 4096), "so does downloading every score");
    }

    #[test]
    fn on_any_host_a_discrete_gpu_gets_large_searches_and_no_tiny_one() {
        let (tiny, one_row) = (
            Workload { rows: 1, atoms: 1000, width: 64, top: 10 },
            Workload { rows: 1, atoms: 1_000_000, width: 384, top: 10 },
        );
        for flops in [0.5e12, 6e12, 50e12] {
            let rates = Rates { flops, ..Rates::typical(DeviceKind::Discrete) };
            for cores in [1, 8, 24, 48, 1024] {
                let pays = [LARGE, one_row, tiny].map(|work| rates.device_pays(&work, cores));
                assert_eq!(pays, [true, true, false], "{flops} FLOP/s beside {cores} cores");
            }
        }
    }

    #[test]
    fn other_devices_must_outrun_the_cores() {
        let pays = |kind, cores| Rates::typical(kind).device_pays(&LARGE, cores);
        assert!(pays(DeviceKind::Integrated, 4) && !pays(DeviceKind::Integrated, 48));
        assert!(!pays(DeviceKind::Software, 1));
    }
}
