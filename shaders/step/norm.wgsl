// Euclidean norms in f32 that neither overflow nor underflow, summed in a fixed order.
//
// Small and large elements are scaled towards 1 before they are squared, and summed apart from the
// rest (Blue's method).

struct Norm {
    // Sums of squares: small elements times 2⁸⁴, ordinary ones, large ones times 2⁻⁸⁴.
    sums: vec3f,
    // The bits of the largest magnitude, which betray infinity and NaN.
    largest: u32,
}

const RESCALE = 84;
// Scaling by the exponent's bits is beyond the reach of an optimiser that regroups products.
const SHIFT = u32(RESCALE) << 23;
const SMALL = (127u - 40u) << 23;
const LARGE = (127u + 40u) << 23;
const TEAM = 8u;

var<workgroup> norms: array<Norm, THREADS>;

fn norm_of(x: vec4f, counted: vec4<bool>) -> Norm {
    let bits = select(vec4u(), magnitude_bits(x), counted & (magnitude_bits(x) >= vec4(MIN_NORMAL)));
    let small = bits < vec4(SMALL);
    let large = bits > vec4(LARGE);
    let scaled = bitcast<vec4f>(select(select(bits, bits + SHIFT, small), bits - SHIFT, large));
    let squares = select(scaled * scaled, vec4f(), bits == vec4u());
    let sums = vec3(
        dot(squares, vec4f(small)),
        dot(squares, vec4f(!(small | large))),
        dot(squares, vec4f(large)),
    );
    return Norm(sums, max(max(bits.x, bits.y), max(bits.z, bits.w)));
}

fn join(a: Norm, b: Norm) -> Norm {
    return Norm(a.sums + b.sums, max(a.largest, b.largest));
}

// Joins every thread's norm. All must call it; only thread 0 gets the total.
fn join_workgroup(thread: u32, own: Norm) -> Norm {
    norms[thread] = own;
    workgroupBarrier();
    var total = own;
    if thread < TEAM {
        for (var i = thread + TEAM; i < THREADS; i += TEAM) {
            total = join(total, norms[i]);
        }
        norms[thread] = total;
    }
    workgroupBarrier();
    if thread == 0 {
        for (var i = 1u; i < TEAM; i++) {
            total = join(total, norms[i]);
        }
    }
    workgroupBarrier();
    return total;
}

fn scaled_down(length: f32) -> f32 {
    let bits = bitcast<u32>(length);
    return bitcast<f32>(select(0u, bits - SHIFT, bits >= SHIFT + MIN_NORMAL));
}

// `factor` times the norm of elements that were all finite, which may itself be beyond f32.
fn length_of(norm: Norm, factor: f32) -> f32 {
    if is_positive(norm.sums.z) {
        let ordinary = scaled_down(sqrt(norm.sums.y));
        return ldexp(factor * sqrt(norm.sums.z + ordinary * ordinary), RESCALE);
    }
    let small = scaled_down(sqrt(norm.sums.x));
    return factor * select(small, sqrt(norm.sums.y + small * small), is_positive(norm.sums.y));
}
