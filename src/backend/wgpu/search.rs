use super::{
    commands::{Command, Commands},
    kernel::{ABSENT, Kernel},
};
use crate::{
    Result,
    backend::device::search::{FEW_ROWS, Launch, Plan, SearchArgs},
};

pub(super) fn launch(commands: &mut Commands<'_>, Plan { lists, launches }: Plan) -> Result<()> {
    let (product, profile) = (commands.gpu.product(), commands.gpu.profile);
    commands.push(Command::Clear(lists[0].clone()));
    let with_lists = |arrays: &[_]| [&lists[..], arrays].concat();
    for launch in launches {
        match launch {
            Launch::Flush => commands.push(Command::Flush),
            Launch::Product { args, rows, atoms, bias, mask } => {
                let ((rows, rows_at), (atoms, atoms_at)) =
                    (commands.window(&rows), commands.window(&atoms));
                let [(bias, bias_at), (mask, mask_at)] = [bias, mask].map(|view| match view {
                    Some(view) => commands.window(&view),
                    None => (atoms.clone(), ABSENT),
                });
                let vector = [args.width, rows_at, atoms_at].iter().all(|words| words % 4 == 0);
                let kernel = match args.rows as usize {
                    ..=FEW_ROWS => Kernel::FewRows { vector },
                    _ => Kernel::Product { product, vector },
                };
                let (block_rows, block_atoms) = kernel.block(profile);
                let workgroups = (args.rows as usize).div_ceil(block_rows)
                    * (args.atoms as usize).div_ceil(block_atoms);
                let args = SearchArgs { rows_at, atoms_at, bias_at, mask_at, ..args };
                commands.launch(
                    kernel,
                    args,
                    with_lists(&[rows, atoms, bias, mask]),
                    workgroups,
                )?;
            }
            Launch::Select(args) => {
                commands.launch(Kernel::Select, args, with_lists(&[]), args.rows as usize)?
            }
            Launch::Sort(args) => {
                commands.launch(Kernel::Sort, args, with_lists(&[]), args.rows as usize)?
            }
            Launch::Emit { mut args, mut to } => {
                (to, args.at) = commands.window(&to);
                commands.launch_threads(
                    Kernel::Emit,
                    args,
                    with_lists(&[to]),
                    args.len as usize,
                )?;
            }
        }
    }
    Ok(())
}
