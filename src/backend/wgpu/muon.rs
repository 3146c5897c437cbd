use super::{commands::Commands, kernel::Kernel, matmul};
use crate::{
    Result,
    backend::device::muon::{Launch, MuonArgs, Stage},
};

pub(super) fn launch(commands: &mut Commands<'_>, launch: &Launch) -> Result<()> {
    match *launch {
        Launch::Run(stage, args, [ref from, ref to, ref norms]) => {
            let [(from, from_at), (to, to_at)] = [from, to].map(|view| commands.window(view));
            let bindings = match stage {
                Stage::Measure => vec![from, norms.clone()],
                Stage::Normalise => vec![from, norms.clone(), to],
                Stage::Begin => vec![from, to],
            };
            let args = MuonArgs { from_at, to_at, ..args };
            commands.launch(Kernel::Muon(stage), args, bindings, args.workgroups())?;
        }
        Launch::Product(ref product) => matmul::launch(commands, product)?,
        Launch::Copy([ref from, ref to]) => commands.copy(from.clone(), to.clone()),
    }
    Ok(())
}
