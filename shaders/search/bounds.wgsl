// What the screens know of a vector. `src/backend/screens.md` has the proof.
//
// Its record is of 16-byte cells. The first holds these four numbers, and each other holds 16 codes.

const SCALE = 0;
// At least the length of the vector, and of its approximation.
const NORM = 1;
// At most the sum of its squares, less their share of the rounding in a distance.
const SQUARES = 2;
// At least the length that was lost, with all rounding. It is infinite if the vector is out of range.
const ERROR = 3;

// Covers the roundings that compute a norm.
const PADDING = 1.0078125;

fn code_cells(width: u32) -> u32 {
    return (width + 15) / 16;
}

// Whether a magnitude, given by its bits, is one at which nothing overflows or underflows.
fn is_in_range(bits: u32) -> bool {
    return bits - SMALLEST <= LARGEST - SMALLEST;
}

// naga's HLSL defines a constructor twice if its type has two spellings, so this has only one.
alias Cells = array<vec4u, 4>;

// A cell of each of four records, turned so that a vector holds the same word of all four.
fn turned_cells(a: vec4u, b: vec4u, c: vec4u, d: vec4u) -> Cells {
    return Cells(vec4(a.x, b.x, c.x, d.x), vec4(a.y, b.y, c.y, d.y), vec4(a.z, b.z, c.z, d.z), vec4(a.w, b.w, c.w, d.w));
}
