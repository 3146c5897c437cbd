use super::driver::Driver;
use crate::{
    Result,
    backend::device::{
        matmul::{Launch, MatmulArgs},
        search::block_rows,
    },
    shader::layout,
};

layout! {
    pub(super) struct FactorArgs: MatmulArgs {
        a: u64 as "const float*",
        b: u64 as "const float*",
        c: u64 as "float*",
    }
}

pub(super) fn launch(driver: &Driver, launches: &[Launch]) -> Result<()> {
    launches.iter().try_for_each(|launch| match *launch {
        Launch::Flush => Ok(()),
        Launch::Product(base, ref views) => {
            let [a, b, c] = views.each_ref().map(|view| view.address());
            let (name, block) = match block_rows(base.rows as usize, 128) {
                ..=32 => ("matmul_16", (16, 256)),
                64 => ("matmul_64", (64, 128)),
                _ => ("matmul_128", (128, 128)),
            };
            driver.launch(name, FactorArgs { base, a, b, c }, base.workgroups(block))
        }
        Launch::AddShares(base, ref views) => {
            let [a, c] = views.each_ref().map(|view| view.address());
            driver.launch_threads("add_shares", FactorArgs { base, a, b: 0, c }, base.numbers())
        }
    })
}
