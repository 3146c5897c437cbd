// Which splats reach the window, and their gradients of half its summed squared error.
// One workgroup for each splat.

@group(0) @binding(0) var<uniform> window: Box;
@group(0) @binding(1) var<storage, read> splats: array<Splat>;
@group(0) @binding(2) var<storage, read> errors: array<vec3f>;
@group(0) @binding(3) var<storage, read_write> gradients: array<mat2x4f>;
@group(0) @binding(4) var<storage, read_write> in_view: array<u32>;
@group(0) @binding(5) var<storage, read_write> scores: array<f32>;

const THREADS = 32u;

var<workgroup> sums: array<mat2x4f, THREADS>;
var<workgroup> lengths: array<f32, THREADS>;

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
    let box = bounds(splat, window);
    let extent = box.end - box.start;

    var sum = mat2x4f();
    var score = 0.0;
    for (var i = thread; i < extent.x * extent.y; i += THREADS) {
        let pixel = box.start + vec2(i % extent.x, i / extent.x);
        let part = gradient(splat, pixel, errors[pixel.y * SIDE + pixel.x]);
        sum += part;
        // A splat that is too coarse is pulled all ways at once, so add lengths, which cannot cancel.
        score += length(part[0].xy);
    }
    sums[thread] = sum;
    lengths[thread] = score;
    workgroupBarrier();
    if thread == 0 {
        for (var i = 1u; i < THREADS; i++) {
            sum += sums[i];
            score += lengths[i];
        }
        gradients[id.x] = sum;
        in_view[id.x] = u32(all(box.start < box.end));
        scores[id.x] += score;
    }
}
