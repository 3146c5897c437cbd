use super::{driver::Driver, matmul};
use crate::{
    Result,
    backend::{
        View,
        device::muon::{Launch, MuonArgs},
    },
    shader::layout,
};

layout! {
    pub(super) struct MatricesArgs: MuonArgs {
        from: u64 as "const float*",
        to: u64 as "float*",
        /// Partial sums of squares.
        norms: u64 as "double*",
    }
}

pub(super) fn launch(driver: &Driver, launch: &Launch) -> Result<()> {
    match *launch {
        Launch::Run(stage, base, ref views) => {
            let [from, to, norms] = views.each_ref().map(View::address);
            driver.launch(stage.name(), MatricesArgs { base, from, to, norms }, base.workgroups())
        }
        Launch::Product(ref product) => matmul::launch(driver, std::slice::from_ref(product)),
        Launch::Copy([ref from, ref to]) => driver.copy(from, to),
    }
}
