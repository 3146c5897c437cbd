// The gradient of half the summed squared error. One workgroup for each splat.

@group(0) @binding(0) var<storage, read> splats: array<Splat>;
@group(0) @binding(1) var goal: texture_2d<f32>;
@group(0) @binding(2) var<storage, read> errors: array<vec3f>;
@group(0) @binding(3) var<storage, read_write> gradients: array<mat2x4f>;

const THREADS = 32u;

var<workgroup> shares: array<mat2x4f, THREADS>;

// One pixel's part, in the order of a splat's fields.
fn gradient(splat: Splat, pixel: vec2u, error: vec3f) -> mat2x4f {
    let offset = local_offset(splat, pixel);
    let pull = dot(error, splat.colour) * weight(offset);
    let size = exp(splat.log_size);
    let turn = offset.x * offset.y * (size.x / size.y - size.y / size.x);
    return mat2x4(
        pull * vec4(axes(splat) * (offset / size), offset * offset),
        vec4(error * weight(offset), pull * turn),
    );
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) thread: u32) {
    let splat = splats[id.x];
    let size = textureDimensions(goal);
    let box = bounds(splat, size);
    let extent = box[1] - box[0];

    var sum = mat2x4f();
    for (var i = thread; i < extent.x * extent.y; i += THREADS) {
        let pixel = box[0] + vec2(i % extent.x, i / extent.x);
        sum += gradient(splat, pixel, errors[pixel.y * size.x + pixel.x]);
    }
    shares[thread] = sum;
    workgroupBarrier();
    if thread == 0 {
        for (var i = 1u; i < THREADS; i++) {
            sum += shares[i];
        }
        gradients[id.x] = sum;
    }
}
