use bytemuck::{Pod, Zeroable};

use super::{
    driver::{Driver, THREADS},
    memory::WARP,
};
use crate::{
    Result,
    backend::{
        View,
        device::train::{Launch, TrainArgs, Worker},
    },
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PassArgs {
    arrays: [u64; 8],
    sizes: TrainArgs,
    padding: u32,
}

pub(super) fn launch(driver: &Driver, launches: Vec<Launch>) -> Result<()> {
    launches.into_iter().try_for_each(|launch| match launch {
        Launch::Clear(view) => driver.clear(&view),
        Launch::Flush => Ok(()),
        Launch::Run { stage, args: sizes, arrays, items } => {
            let arrays = std::array::from_fn(|index| arrays.get(index).map_or(0, View::address));
            let each = match stage.worker() {
                Worker::Thread => 1,
                Worker::Team => WARP,
                Worker::Workgroup => THREADS,
            };
            driver.launch_threads(
                stage.name(),
                PassArgs { arrays, sizes, padding: 0 },
                items * each,
            )
        }
    })
}
