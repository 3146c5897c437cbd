use encase::ShaderType;

use super::{
    commands::{Command, Commands},
    kernel::Kernel,
    product::{Product, Records},
};
use crate::{
    Result,
    backend::{
        Scratch, View,
        device::search::{
            ABSENT, EmitArgs, Launch, ListStage, Lists, Operands, Plan, ProductArgs, Quantise,
            QuantiseArgs, Rescore,
        },
    },
    memory::split,
    shader::layout,
};

layout! {
    #[derive(ShaderType)]
    pub(super) struct RescoreArgs {
        /// A shortlist's length, the places in a row's list, and the room for those.
        top: u32,
        places: u32,
        room: u32,
        /// Whether no atoms follow these.
        is_last: u32,
        /// The rest are as in [`ProductArgs`].
        rows: u32,
        atoms: u32,
        width: u32,
        first_atom: u32,
        metric: u32,
        record_words: u32,
        rows_at: u32,
        atoms_at: u32,
        bias_at: u32,
        mask_at: u32,
        thresholds_at: u32,
        bar: u32,
        by_magnitude: u32,
    }
}

pub(super) fn launch(commands: &mut Commands<'_>, scratch: &mut Scratch, plan: Plan) -> Result<()> {
    // So that a longer shortlist than any before does not stall to compile it.
    commands.gpu.pipeline(Kernel::List(ListStage::Merge))?;
    let (lists, chosen) = (&plan.lists, commands.gpu.product());
    plan.launches.into_iter().try_for_each(|launch| match launch {
        Launch::Flush => {
            commands.push(Command::Flush);
            Ok(())
        }
        Launch::Clear(view) => {
            commands.push(Command::Clear(view));
            Ok(())
        }
        Launch::Product(operands, subset) => {
            let product = Product::for_rows(operands.args.rows as usize, chosen);
            let kernel = |vector, records| Kernel::Product { product, vector, records };
            multiply(commands, lists, (operands, subset), product, kernel)
        }
        Launch::Estimate(operands) => {
            let product = Product::for_rows(operands.args.rows as usize, chosen);
            let kernel = |_, Records { is_distance, .. }| Kernel::Estimate { product, is_distance };
            multiply(commands, lists, (operands, None), product, kernel)
        }
        Launch::Retry(operands) => {
            let product = Product::for_retry(chosen);
            let kernel = |vector, records| Kernel::Retry { product, vector, records };
            multiply(commands, lists, (operands, lists.screening.clone()), product, kernel)
        }
        Launch::Rescore(op) => rescore(commands, lists, *op),
        Launch::Sift(operands) => sift(commands, lists, operands),
        Launch::Quantise(op) => quantise(commands, op),
        Launch::List { stage, args, from, to } => {
            let Lists { states, counts, candidates, subset, .. } = lists;
            let bindings = match stage {
                ListStage::Select => {
                    vec![&from, candidates, subset.as_ref().unwrap_or(&from), &to, counts, states]
                }
                ListStage::Sort | ListStage::Merge => vec![states, &from, &to],
            };
            let kernel = Kernel::List(stage);
            let workgroups = stage.workgroups(&args, kernel.threads(commands.gpu.profile));
            commands.launch(kernel, args, bindings.into_iter().cloned().collect(), workgroups)
        }
        Launch::Emit { args, from, to } => {
            emit(commands, scratch, args, [lists.states.clone(), from], to)
        }
    })
}

/// The arguments with their offsets; the bindings of the rows, the atoms, the bias, and the mask or
/// the thresholds; and whether those allow vector loads.
fn bind(commands: &Commands<'_>, operands: Operands) -> (ProductArgs, [View; 4], bool) {
    let Operands { args, format, rows, atoms, bias, mask, thresholds } = operands;
    let [(rows, rows_at), (atoms, atoms_at)] = [rows, atoms].map(|view| commands.window(&view));
    let [(bias, bias_at), (mask, mask_at), (thresholds, thresholds_at)] = [bias, mask, thresholds]
        .map(|view| match view {
            Some(view) => commands.window(&view),
            None => (atoms.clone(), ABSENT),
        });
    let vector = [args.width, rows_at].iter().all(|words| words % 4 == 0)
        && (atoms_at % 4 == 0 || format.packing.is_packed());
    let args = ProductArgs { rows_at, atoms_at, bias_at, mask_at, thresholds_at, ..args };
    (args, [rows, atoms, bias, if thresholds_at == ABSENT { mask } else { thresholds }], vector)
}

/// Launches a kernel of a product's shape, whose variant is for the loads and the records.
fn multiply(
    commands: &mut Commands<'_>,
    Lists { states, counts, candidates, .. }: &Lists,
    (operands, subset): (Operands, Option<View>),
    product: Product,
    kernel: impl Fn(bool, Records) -> Kernel,
) -> Result<()> {
    let records = operands.format.into();
    let (args, [rows, atoms, bias, mask], vector) = bind(commands, operands);
    let subset = subset.as_ref().unwrap_or(&atoms);
    let bindings = [&rows, &atoms, subset, &bias, &mask, states, counts, candidates];

    let (block_rows, block_atoms) = product.block(commands.gpu.profile);
    let workgroups =
        (args.rows as usize).div_ceil(block_rows) * args.scored().div_ceil(block_atoms);
    let bindings = bindings.into_iter().cloned().collect();
    commands.launch(kernel(vector, records), args, bindings, workgroups)
}

fn rescore(commands: &mut Commands<'_>, lists: &Lists, op: Rescore) -> Result<()> {
    let records = op.operands.format.into();
    let (tile, inputs, vector) = bind(commands, op.operands);
    let args = RescoreArgs {
        top: op.top as u32,
        places: op.args.page,
        room: op.args.room,
        is_last: op.is_last.into(),
        rows: tile.rows,
        atoms: tile.atoms,
        width: tile.width,
        first_atom: tile.first_atom,
        metric: tile.metric,
        record_words: tile.record_words,
        rows_at: tile.rows_at,
        atoms_at: tile.atoms_at,
        bias_at: tile.bias_at,
        mask_at: tile.mask_at,
        thresholds_at: tile.thresholds_at,
        bar: tile.bar,
        by_magnitude: tile.by_magnitude,
    };
    let shared = [lists.states.clone()].into_iter().chain(lists.screening.clone());
    let bindings = inputs.into_iter().chain(op.kept).chain(shared).collect();
    commands.launch(Kernel::Rescore { vector, records }, args, bindings, args.rows as usize)
}

/// Its workgroups are as those of the product for few rows.
fn sift(commands: &mut Commands<'_>, lists: &Lists, operands: Operands) -> Result<()> {
    let (args, inputs, vector) = bind(commands, operands);
    let bindings = inputs.into_iter().chain([lists.states.clone()]).chain(lists.screening.clone());
    let (_, block_atoms) = Product::FewRows.block(commands.gpu.profile);
    let kernel = Kernel::Sift { one_row: args.rows == 1, vector };
    commands.launch(kernel, args, bindings.collect(), (args.atoms as usize).div_ceil(block_atoms))
}

pub(super) fn quantise(commands: &mut Commands<'_>, op: Quantise) -> Result<()> {
    let (limits, count) = (commands.gpu.limits, op.args.count as usize);
    let [from_words, to_words] = [&op.from, &op.to].map(|view| view.len / count);
    let most = limits.rows_per_binding(from_words.max(to_words))?;
    split(0..count, most.min(limits.workgroups.saturating_pow(3))).try_for_each(|part| {
        let [(from, from_at), (to, to_at)] = [(&op.from, from_words), (&op.to, to_words)]
            .map(|(all, words)| commands.window(&all.slice(part.start * words..part.end * words)));
        let args = QuantiseArgs { count: part.len() as u32, from_at, to_at, ..op.args };
        let threads = part.len() * Product::team(commands.gpu.profile);
        let kernel = Kernel::Quantise(Records { is_distance: false, ..op.format.into() });
        commands.launch_threads(kernel, args, vec![from, to], threads)
    })
}

/// Results that share a buffer take a dispatch each, since their bindings might overlap.
fn emit(
    commands: &mut Commands<'_>,
    scratch: &mut Scratch,
    args: EmitArgs,
    inputs: [View; 2],
    results: [Option<View>; 3],
) -> Result<()> {
    let [a, b, c] = results.each_ref().map(|view| view.as_ref().map(|view| &view.buffer));
    let apart = [(a, b), (b, c), (a, c)].iter().all(|(x, y)| x.is_none() || x != y);
    let turns: &[&[usize]] = if apart { &[&[0, 1, 2]] } else { &[&[0], &[1], &[2]] };

    for turn in turns.iter().filter(|turn| turn.iter().any(|&i| results[i].is_some())) {
        let [atoms, scores, counts] = [(0, "no atoms"), (1, "no scores"), (2, "no counts")].map(
            |(i, stand_in)| match results[i].as_ref().filter(|_| turn.contains(&i)) {
                Some(view) => Ok(commands.window(view)),
                None => scratch.get(commands.gpu, stand_in, 1).map(|view| (view, ABSENT)),
            },
        );
        let [(atoms, atoms_at), (scores, scores_at), (counts, counts_at)] =
            [atoms?, scores?, counts?];
        let bindings = [&inputs[..], &[atoms, scores, counts]].concat();
        let args = EmitArgs { atoms_at, scores_at, counts_at, ..args };
        commands.launch_threads(Kernel::Emit, args, bindings, args.len.max(args.rows) as usize)?;
    }
    Ok(())
}
