// The screen for a few rows. It reads a tile's atoms as bytes, and lists those that may beat a row's
// floor, as a subset for the product to score. A team of threads takes 4 atoms, and all the rows.

@group(0) @binding(0) var<uniform> args: ProductArgs;
@group(0) @binding(1) var<storage, read> rows: array<Cell>;
@group(0) @binding(2) var<storage, read> records: array<vec4u>;
@group(0) @binding(3) var<storage, read> bias: array<u32>;
@group(0) @binding(4) var<storage, read> mask: array<u32>;
@group(0) @binding(5) var<storage, read> states: array<RowState>;
@group(0) @binding(6) var<storage, read_write> screening: array<atomic<u32>>;

// A row is in range if its norm is. These are the bits of the limits' squares.
const LEAST_SQUARES = 2 * SMALLEST - 0x3f800000;
const MOST_SQUARES = 2 * LARGEST - 0x3f800000;

// For each row, its dot products with the four atoms' codes, and with itself.
struct Sums { dots: mat4x4f, squares: vec4f }

var<workgroup> shared_dots: array<array<vec4f, THREADS>, BLOCK_ROWS>;
var<workgroup> shared_squares: array<vec4f, THREADS>;

fn codes_at(words: vec4u, byte: u32) -> vec4f {
    return vec4f(bitcast<vec4i>(words << vec4(24 - 8 * byte)) >> vec4(24u));
}

// `words` holds four columns of each atom. Past the row's end their codes are 0.
fn add_quad(sums: Sums, starts: vec4u, quad: u32, words: vec4u) -> Sums {
    let codes = mat4x4(codes_at(words, 0u), codes_at(words, 1u), codes_at(words, 2u), codes_at(words, 3u));
    let at = min(quad, (args.width - 1) / 4);
    var next = sums;
    var row = row_quad(starts.x, at);
    next.dots[0] = add_row(sums.dots[0], row, codes);
    next.squares.x += dot(row, row);
    if BLOCK_ROWS > 1 {
        row = row_quad(starts.y, at);
        next.dots[1] = add_row(sums.dots[1], row, codes);
        next.squares.y += dot(row, row);
        row = row_quad(starts.z, at);
        next.dots[2] = add_row(sums.dots[2], row, codes);
        next.squares.z += dot(row, row);
        row = row_quad(starts.w, at);
        next.dots[3] = add_row(sums.dots[3], row, codes);
        next.squares.w += dot(row, row);
    }
    return next;
}

fn four_cells(at: vec4u) -> Cells {
    return turned_cells(records[at.x], records[at.y], records[at.z], records[at.w]);
}

// Which of a team's atoms, whose first thread this is, may enter any row's list.
fn judge(thread: u32, records_at: vec4u, terms: Terms) -> vec4<bool> {
    let bounds = four_cells(records_at);
    var survives = bounds[ERROR] == vec4(INFINITY);
    for (var row = 0u; row < BLOCK_ROWS; row++) {
        var dots = vec4f();
        var squares = 0.0;
        for (var other = thread; other < thread + TEAM; other++) {
            dots += shared_dots[row][other];
            squares += shared_squares[other][row];
        }
        let slack = PADDING * sqrt(squares) * bitcast<vec4f>(bounds[ERROR]);
        let uppers = upper_bounds(dots * bitcast<vec4f>(bounds[SCALE]), slack, terms.bias);
        survives |= keys_of(uppers, 0u) > max(terms.bars, vec4(states[min(row, args.rows - 1)].floor));
        survives |= vec4(bitcast<u32>(squares) - LEAST_SQUARES > MOST_SQUARES - LEAST_SQUARES);
    }
    return survives;
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    if (index == 0) & (thread == 0) {
        atomicStore(&screening[args.before_at], 0u);
    }
    let indices = index * BLOCK_ATOMS + thread / TEAM * 4 + LANES;
    let atoms = min(indices, vec4(args.atoms - 1));
    let cells = code_cells(args.width);
    let records_at = args.atoms_at / 4 + atoms * (1 + cells);
    let starts = row_starts(LANES);

    var sums = Sums();
    for (var cell = thread % TEAM; cell < select(0u, cells, indices.x < args.atoms); cell += TEAM) {
        let words = four_cells(records_at + 1 + cell);
        sums = add_quad(sums, starts, 4 * cell, words[0]);
        sums = add_quad(sums, starts, 4 * cell + 1, words[1]);
        sums = add_quad(sums, starts, 4 * cell + 2, words[2]);
        sums = add_quad(sums, starts, 4 * cell + 3, words[3]);
    }
    for (var row = 0u; row < BLOCK_ROWS; row++) {
        shared_dots[row][thread] = sums.dots[row];
    }
    shared_squares[thread] = sums.squares;
    if TEAM > 1 {
        workgroupBarrier();
    }
    if thread % TEAM != 0 {
        return;
    }

    let present = indices < vec4(args.atoms);
    let terms = terms_of(atoms, present);
    let allowed = (terms.bars != vec4(0xffffffffu)) & ((terms.bias & vec4(MAGNITUDE)) <= vec4(INFINITY));

    var left = lane_bits(allowed & judge(thread, records_at, terms));
    if left != 0 {
        atomicAdd(&screening[RESCORED], countOneBits(left));
        var place = LIST + atomicAdd(&screening[args.after_at], countOneBits(left));
        for (; left != 0; left &= left - 1) {
            atomicStore(&screening[place], args.first_atom + indices.x + firstTrailingBit(left));
            place++;
        }
    }
}
