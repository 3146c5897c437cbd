// Makes each pair of copies into the halves of their original, along its longer axis.
// One thread for each new splat.

@group(0) @binding(0) var<storage, read> sources: array<u32>;
@group(0) @binding(1) var<storage, read_write> splats: array<Splat>;

// In the original's deviations. Their squares add up to 1, so the pair has the original's spread.
const SHIFT = 0.6;
const SIZE = 0.8;

@compute @workgroup_size(ROWS_AT_ONCE)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&splats) || (sources[id.x] & COPY) == 0 {
        return;
    }
    var splat = splats[id.x];
    let longer = u32(splat.log_size.y > splat.log_size.x);
    let shift = select(-SHIFT, SHIFT, id.x % 2 == 1);
    splat.centre += shift * exp(splat.log_size[longer]) * axes(splat)[longer];
    splat.log_size[longer] += log(SIZE);
    splat.colour *= 0.5 / SIZE;
    splats[id.x] = splat;
}
