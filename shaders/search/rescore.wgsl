// Ends the screen for many rows. A row's list comes as upper bounds. They are replaced by true scores,
// the likeliest first, until those rule the rest out. One workgroup for each row.
//
// Atoms that lie apart take a dispatch for each piece, in order. So an entry holds a true score if its
// atom is before this piece, and a bound if it is after. The last dispatch certifies the row, or lists it.

@group(0) @binding(0) var<uniform> args: RescoreArgs;
@group(0) @binding(1) var<storage, read> rows: array<Cell>;
@group(0) @binding(2) var<storage, read> atoms: array<AtomCell>;
@group(0) @binding(3) var<storage, read> bias: array<u32>;
@group(0) @binding(4) var<storage, read> mask: array<u32>;
@group(0) @binding(5) var<storage, read> kept: array<Entry>;
@group(0) @binding(6) var<storage, read_write> rescored: array<Entry>;
@group(0) @binding(7) var<storage, read_write> states: array<RowState>;
@group(0) @binding(8) var<storage, read_write> screening: array<atomic<u32>>;

var<workgroup> shared_state: RowState;
var<workgroup> tally: atomic<u32>;
var<workgroup> shared_tally: u32;

// The bits of a score, or of NaN if its atom is barred. Its terms are added in the product's order.
fn score_of(row: u32, i: u32) -> u32 {
    // It always is. As in `tile.wgsl`, no branch or loop may depend on the arguments alone.
    let is_present = i != ABSENT;
    let row_start = row_starts(vec4(row)).x;
    let atom_start = (args.atoms_at + i * args.record_words) / ATOM_CELL_WORDS;
    var sums = vec4f();
    for (var quad = 0u; quad < select(0u, quad_count(), is_present); quad++) {
        let atom = atom_quad(atom_start, quad);
        sums = add_row(sums, row_quad(row_start, quad), turned(Quads(atom, atom, atom, atom)));
    }
    let terms = terms_of(vec4(i), vec4(is_present));
    let scores = scores_of(row, finish_of(vec4(i), is_present), terms.bias, sums);
    return select(VACANT.score, scores.x, keys_of(scores, args.by_magnitude).x > terms.bars.x);
}

// Whether the entries before `end` hold a whole shortlist of true scores that are not below a rank.
fn fills_above(thread: u32, end: u32, bar: vec2u) -> bool {
    var own = 0u;
    for (var i = thread; i < end; i += THREADS) {
        let rank = rank_of(run[i], args.by_magnitude);
        own += u32((run[i].atom < args.first_atom + args.atoms) & (rank.x != 0) & !outranks(bar, rank));
    }
    atomicAdd(&tally, own);
    workgroupBarrier();
    if thread == 0 {
        shared_tally = atomicExchange(&tally, 0u);
    }
    return workgroupUniformLoad(&shared_tally) >= args.top;
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let row = workgroup_index(here.id, here.grid);
    if row >= args.rows {
        return;
    }
    if thread == 0 {
        shared_state = states[row];
        atomicStore(&tally, 0u);
    }
    let state = workgroupUniformLoad(&shared_state);
    for (var i = thread; i < state.listed; i += THREADS) {
        run[i] = kept[row * args.room + i];
    }
    sort_run(thread, state.listed);

    var end = 0u;
    var scored = 0u;
    while end < state.listed {
        if end >= args.top {
            if fills_above(thread, end, rank_of(run[end], args.by_magnitude)) {
                break;
            }
        }
        if end + thread < state.listed {
            let entry = run[end + thread];
            if (entry.score != VACANT.score) & (entry.atom - args.first_atom < args.atoms) {
                run[end + thread].score = score_of(row, entry.atom - args.first_atom);
                scored++;
            }
        }
        workgroupBarrier();
        end = min(end + THREADS, state.listed);
    }

    // Every atom that is not in the list ranks below the ceiling, which is 0 if there is none.
    var is_certified = true;
    if (args.is_last != 0) & (state.ceiling.x != 0) {
        is_certified = fills_above(thread, end, state.ceiling);
    }
    for (var i = thread; i < args.places; i += THREADS) {
        var entry = VACANT;
        if is_certified & (i < end) {
            entry = run[i];
        }
        rescored[row * args.room + i] = entry;
    }
    if scored != 0 {
        atomicAdd(&screening[select(WASTED, RESCORED, is_certified)], scored);
    }
    if !is_certified & (thread == 0) {
        // The scores that are known give the retry no floor, since it may round them differently.
        states[row].floor = 0;
        atomicStore(&screening[LIST + atomicAdd(&screening[LISTED], 1u)], row);
    }
}
