use std::time::Duration;

/// The time that one kernel took, from [`Engine::stop_timing`](crate::Engine::stop_timing).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelTime {
    /// The kernel, such as `product` or `update`. The names are for people: they differ between
    /// the host and a GPU, and may change from one version to the next.
    pub name: &'static str,
    /// How many times it ran.
    pub calls: u64,
    /// The time of all those calls together.
    pub time: Duration,
}

/// Adds up calls by their kernel, and keeps the longest first.
#[derive(Default)]
pub(crate) struct Totals(Vec<KernelTime>);

impl Totals {
    pub fn add(&mut self, name: &'static str, time: Duration) {
        let earlier =
            self.0.iter().position(|total| total.name == name).map(|at| self.0.remove(at));
        let (calls, time) = earlier.map_or((1, time), |total| (total.calls + 1, total.time + time));
        let place = self.0.partition_point(|total| total.time >= time);
        self.0.insert(place, KernelTime { name, calls, time });
    }

    pub fn longest_first(self) -> Vec<KernelTime> {
        self.0
    }
}
