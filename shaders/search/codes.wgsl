// The arithmetic of the screen for many rows, in place of `product/floats.wgsl`, `scores.wgsl` and the
// loads. Both sides are records of bytes, and a product then offers an upper bound on each merit.

alias Cell = vec4u;
alias AtomCell = Cell;
const CELL_WORDS = 4u;
const ATOM_CELL_WORDS = CELL_WORDS;

// A word holds four codes, so these have 16 columns.
alias Quad = vec4u;
alias Quads = Cells;
alias Dots = vec4i;
alias Block = array<vec4i, 4>;

fn row_words() -> u32 {
    return args.record_words;
}

fn quad_count() -> u32 {
    return code_cells(args.width);
}

fn row_quad(start: u32, quad: u32) -> Quad {
    return rows[start + 1 + quad];
}

fn atom_quad(start: u32, quad: u32) -> Quad {
    return atoms[start + 1 + quad];
}

fn turned(four: Quads) -> Quads {
    return turned_cells(four[0], four[1], four[2], four[3]);
}

fn dots_of(row: u32, four: vec4u) -> Dots {
    return vec4(dot4I8Packed(row, four.x), dot4I8Packed(row, four.y), dot4I8Packed(row, four.z), dot4I8Packed(row, four.w));
}

fn add_row(sums: Dots, row: Quad, columns: Quads) -> Dots {
    return sums + dots_of(row.x, columns[0]) + dots_of(row.y, columns[1]) + dots_of(row.z, columns[2]) + dots_of(row.w, columns[3]);
}

// The bounds of four atoms, turned.
alias Finish = Quads;

fn finish_of(i: vec4u, is_present: bool) -> Finish {
    let at = (args.atoms_at + i * args.record_words) / CELL_WORDS;
    return turned_cells(atoms[at.x], atoms[at.y], atoms[at.z], atoms[at.w]);
}

// The bits of upper bounds on a row's merits. They are NaN only where the bias is.
fn scores_of(row: u32, four: Finish, bias: vec4u, dots: Dots) -> vec4u {
    let bits = rows[row_starts(vec4(row)).x];
    let own = bitcast<vec4f>(bits);
    let estimates = vec4f(dots) * (own[SCALE] * bitcast<vec4f>(four[SCALE]));
    let slack = own[NORM] * bitcast<vec4f>(four[ERROR]) + own[ERROR] * bitcast<vec4f>(four[NORM]);
    var uppers = upper_bounds(estimates, slack, bias);
    if IS_DISTANCE != 0 {
        uppers = bitcast<vec4u>(2 * (estimates + slack) - (own[SQUARES] + bitcast<vec4f>(four[SQUARES])));
    }
    uppers = select(uppers, vec4(INFINITY), max(four[ERROR], vec4(bits[ERROR])) == vec4(INFINITY));
    return select(uppers, bias, (bias & vec4(MAGNITUDE)) > vec4(INFINITY));
}
