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

/// Adds up calls by their kernel.
#[derive(Default)]
pub(crate) struct Totals(Vec<KernelTime>);

impl Totals {
    pub fn add(&mut self, name: &'static str, time: Duration) {
        match self.0.iter_mut().find(|total| total.name == name) {
            Some(total) => (total.calls, total.time) = (total.calls + 1, total.time + time),
            None => self.0.push(KernelTime { name, calls: 1, time }),
        }
    }

    pub fn longest_first(mut self) -> Vec<KernelTime> {
        self.0.sort_by_key(|total| std::cmp::Reverse(total.time));
        self.0
    }
}
