use super::{
    driver::{Driver, THREADS},
    memory::WARP,
};
use crate::{
    Result,
    backend::{
        View,
        device::{
            Worker,
            train::{Launch, TrainArgs},
        },
    },
    shader::layout,
};

layout! {
    /// Serves every stage. In CUDA each has a struct of its own, which names its arrays and ends there.
    pub(super) struct PassArgs: TrainArgs {
        arrays: [u64; 8],
    }
}

pub(super) fn launch(driver: &Driver, launches: Vec<Launch>) -> Result<()> {
    launches.into_iter().try_for_each(|launch| match launch {
        Launch::Clear(view) => driver.clear(&view),
        Launch::Flush => Ok(()),
        Launch::Run { stage, args: base, arrays, items } => {
            let arrays = std::array::from_fn(|index| arrays.get(index).map_or(0, View::address));
            let each = match stage.worker() {
                Worker::Thread => 1,
                Worker::Team => WARP,
                Worker::Workgroup => THREADS,
            };
            driver.launch_threads(stage.name(), PassArgs { arrays, base }, items * each)
        }
    })
}
