// Adds a value, already multiplied by the loss scale, to a sum in fixed point.
//
// The least i32 marks an overflow. Whoever adds to that mark puts it back, so it is there at the end.
fn scatter_ARRAY(ARRAY_index: u32, ARRAY_value: f32) {
    let sum = &ARRAY[ARRAY_index];
    const OVERFLOW = i32(-0x80000000);
    // By its bits, since a compiler may assume that there is no NaN.
    if (bitcast<u32>(ARRAY_value) & 0x7fffffffu) < 0x4f000000u {
        let units = i32(round(ARRAY_value));
        if units == 0 {
            return;
        }
        let before = atomicAdd(sum, units);
        let after = bitcast<i32>(bitcast<u32>(before) + bitcast<u32>(units));
        let has_wrapped = ((before ^ after) & (units ^ after)) < 0;
        if !has_wrapped && before != OVERFLOW {
            return;
        }
    }
    atomicStore(sum, OVERFLOW);
}
