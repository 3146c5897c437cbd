use bytemuck::{Pod, Zeroable};

use super::{driver::Driver, memory::WARP};
use crate::{
    Result,
    backend::{
        View,
        device::train::{Launch, Stage, TrainArgs},
    },
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PassArgs {
    arrays: [u64; 8],
    sizes: TrainArgs,
}

pub(super) fn launch(driver: &Driver, launches: Vec<Launch>) -> Result<()> {
    launches.into_iter().try_for_each(|launch| match launch {
        Launch::Clear(view) => driver.clear(&view),
        Launch::Flush => Ok(()),
        Launch::Run { stage, args: sizes, arrays, items } => {
            let arrays = std::array::from_fn(|index| arrays.get(index).map_or(0, View::address));
            let threads = if stage.works_in_teams() { items * WARP } else { items };
            driver.launch_threads(name(stage), PassArgs { arrays, sizes }, threads)
        }
    })
}

pub(super) fn name(stage: Stage) -> &'static str {
    match stage {
        Stage::SumBands => "sum_bands",
        Stage::SumColumns => "sum_columns",
        Stage::Total => "total",
        Stage::Adopt => "adopt",
        Stage::Centre => "centre",
        Stage::Decode => "decode",
        Stage::Mark => "mark",
        Stage::Allot => "allot",
        Stage::Place => "place",
        Stage::Backward => "backward",
        Stage::Finish => "finish",
        Stage::Fire => "fire",
        Stage::Settle => "settle",
        Stage::Census => "census",
    }
}
