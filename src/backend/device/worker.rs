/// What each of a launch's items takes.
#[derive(Clone, Copy)]
pub(crate) enum Worker {
    Thread,
    /// Threads that add up their shares: a warp where there are warps, and else a workgroup.
    Team,
    Workgroup,
}
