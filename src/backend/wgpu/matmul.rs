use super::{
    commands::{Command, Commands},
    kernel::Kernel,
    product::{Loads, Product},
};
use crate::{
    Result,
    backend::{
        FEW_ROWS, Multiply, Scratch,
        device::matmul::{self, Launch, MatmulArgs},
    },
};

pub(super) fn multiply(
    commands: &mut Commands<'_>,
    scratch: &mut Scratch,
    op: &Multiply,
) -> Result<()> {
    let gpu = commands.gpu;
    matmul::plan((gpu, gpu.profile), scratch, op)?
        .iter()
        .try_for_each(|each| launch(commands, each))
}

pub(super) fn launch(commands: &mut Commands<'_>, launch: &Launch) -> Result<()> {
    match *launch {
        Launch::Flush => commands.push(Command::Flush),
        Launch::Product(args, ref views) => {
            let [(a, a_at), (b, b_at), (c, c_at)] =
                views.each_ref().map(|view| commands.window(view));
            let (args, gpu) = (MatmulArgs { a_at, b_at, c_at, ..args }, commands.gpu);
            let product = Product::for_rows((args.rows as usize).max(FEW_ROWS + 1), gpu.product());
            let loads = [
                [args.rows, args.a_row, args.a_term, args.a_matrix | a_at],
                [args.atoms, args.b_atom, args.b_term, args.b_matrix | b_at],
            ];
            let loads = loads.map(|factor| loads_for(product, args.terms, factor));
            let workgroups = args.workgroups(product.block(gpu.profile));
            commands.launch(Kernel::Matmul { product, loads }, args, vec![a, b, c], workgroups)?;
        }
        Launch::AddShares(args, [ref sums, ref c]) => {
            let (c, c_at) = commands.window(c);
            let (args, bindings) = (MatmulArgs { c_at, ..args }, vec![sums.clone(), c]);
            commands.launch_threads(Kernel::AddShares, args, bindings, args.numbers())?;
        }
    }
    Ok(())
}

/// The widest loads that suit a factor with so many rows or atoms, these steps, and offsets that have
/// these bits among them.
fn loads_for(
    product: Product,
    terms: u32,
    [lines, line_step, term_step, offsets]: [u32; 4],
) -> Loads {
    let are_whole = |others: u32| (terms | offsets | others).is_multiple_of(4);
    if term_step == 1 && are_whole(line_step) {
        Loads::Along
    } else if line_step == 1 && are_whole(lines | term_step) && product == Product::Registers {
        Loads::Across
    } else {
        Loads::Single
    }
}
