// For steps in which every row is active. `some.wgsl` describes these.

const SPARSE = false;

fn enter_rows() {}

fn active_lanes(first: u32, count: u32) -> u32 {
    return low_bits(count);
}

fn visit(i: u32) -> bool {
    return true;
}

fn is_active(i: u32) -> vec4<bool> {
    return inside(i);
}

fn has_own_gradient() -> bool {
    return true;
}

fn load_gradient(i: u32) -> vec4f {
    return load_as(GRADIENT_PACKING, GRADIENT, i);
}
