/// What an engine has asked of its device so far. All are 0 on the host's back ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Requests for a pipeline that had already been compiled.
    pub pipeline_hits: u64,
    /// Requests for a pipeline that compiled it.
    pub pipeline_misses: u64,
    /// Dispatches recorded.
    pub dispatches: u64,
    /// Those of the dispatches that wrote an optimizer's weights: one a segment.
    pub update_dispatches: u64,
    /// Submissions to the queue.
    pub submits: u64,
    /// Bind groups created.
    pub bind_groups: u64,
    /// Bytes of the buffers created, including those since freed.
    pub buffer_bytes: u64,
}
