// Draws a window of the picture, and keeps each pixel's error. One workgroup for each tile.

@group(0) @binding(0) var<uniform> window: Box;
@group(0) @binding(1) var<storage, read> splats: array<Splat>;
@group(0) @binding(2) var goal: texture_2d<f32>;
@group(0) @binding(3) var drawn: texture_storage_2d<rgba8unorm, write>;
@group(0) @binding(4) var<storage, read_write> errors: array<vec3f>;
@group(0) @binding(5) var<storage, read_write> tile_losses: array<f32>;

const THREADS = TILE * TILE;

var<workgroup> nearby: array<u32, MAX_SPLATS>;
var<workgroup> nearby_count: atomic<u32>;
var<workgroup> losses: array<f32, THREADS>;

@compute @workgroup_size(TILE, TILE)
fn main(
    @builtin(workgroup_id) group: vec3u,
    @builtin(global_invocation_id) id: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let tile = window.start / TILE + group.xy;
    for (var i = thread; i < arrayLength(&splats); i += THREADS) {
        let box = bounds(splats[i], Box(TILE * tile, TILE * (tile + 1)));
        if all(box.start < box.end) {
            nearby[atomicAdd(&nearby_count, 1u)] = i;
        }
    }
    workgroupBarrier();

    let pixel = window.start + id.xy;
    var colour = vec3f();
    for (var i = 0u; i < atomicLoad(&nearby_count); i++) {
        let splat = splats[nearby[i]];
        colour += splat.colour * weight(local_offset(splat, pixel));
    }
    let error = colour - textureLoad(goal, pixel, 0).rgb;
    textureStore(drawn, pixel, vec4(colour, 1.0));
    errors[pixel.y * SIDE + pixel.x] = error;

    losses[thread] = dot(error, error);
    workgroupBarrier();
    if thread == 0 {
        var loss = 0.0;
        for (var i = 0u; i < THREADS; i++) {
            loss += losses[i];
        }
        tile_losses[tile.y * SIDE / TILE + tile.x] = loss / f32(3 * SIDE * SIDE);
    }
}
