// What the screen knows of an atom. `src/backend/screens.md` has the proof.
//
// The copy has a record of 16-byte cells for each atom. The first holds its scale, norm, lost length
// and error, and each other holds 16 codes. The error is infinite if the atom is out of range.

// Covers the roundings that compute a norm.
const PADDING = 1.0078125;

fn code_cells(width: u32) -> u32 {
    return (width + 15) / 16;
}

// Whether a magnitude, given by its bits, is one at which nothing overflows or underflows.
fn is_in_range(bits: u32) -> bool {
    return bits - SMALLEST <= LARGEST - SMALLEST;
}
