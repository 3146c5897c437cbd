// For steps in which some tensors have idle rows, as the end of the table says.

const SPARSE = true;

var<private> rows: RowsRecord;
// A bit for each active element of the span that the thread is in.
var<private> span_lanes: u32;

fn enter_rows() {
    rows = load_rows(args.rows_at + chunk.tensor * ROWS_WORDS);
}

// The word that holds a row's bit.
fn bits_of(row: u32) -> u32 {
    return table[args.rows_at + rows.bits_at + row / 32];
}

// A bit for each active element among `count` of the chunk's, at most 32.
fn active_lanes(first: u32, count: u32) -> u32 {
    if rows.width == 0 {
        return low_bits(count);
    }
    var row = chunk.first_row + (chunk.first_column + first) / rows.width;
    var start = 0u;
    var end = rows.width - (chunk.first_column + first) % rows.width;
    var lanes = 0u;
    while start < count {
        lanes |= ((bits_of(row) >> (row % 32)) & 1) * ((low_bits(min(end, count)) >> start) << start);
        row++;
        start = end;
        end += rows.width;
    }
    return lanes;
}

// Moves on to elements i to i+3, and says whether their span has any that is active.
fn visit(i: u32) -> bool {
    if i % SPAN == 0 {
        span_lanes = active_lanes(i, min(SPAN, chunk.len - i));
    }
    return span_lanes != 0;
}

// Which of the elements that are being visited are active.
fn is_active(i: u32) -> vec4<bool> {
    return quad_of(span_lanes >> (i % SPAN));
}

fn has_own_gradient() -> bool {
    return rows.gradient_at == 0;
}

fn given_gradient(i: u32, is_wanted: bool) -> u32 {
    if !is_wanted {
        return 0u;
    }
    let row = chunk.first_row + (chunk.first_column + i) / rows.width;
    let rank = table[args.rows_at + rows.ranks_at + row / 32] + countOneBits(bits_of(row) & low_bits(row % 32));
    return table[args.rows_at + rows.gradient_at + rank * rows.width + (chunk.first_column + i) % rows.width];
}

// In an idle row, anything.
fn load_gradient(i: u32) -> vec4f {
    if has_own_gradient() {
        return load_as(GRADIENT_PACKING, GRADIENT, i);
    }
    let wanted = is_active(i);
    return bitcast<vec4f>(vec4(
        given_gradient(i, wanted.x), given_gradient(i + 1, wanted.y),
        given_gradient(i + 2, wanted.z), given_gradient(i + 3, wanted.w),
    ));
}
