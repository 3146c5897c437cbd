// Draws the splats, and keeps each pixel's error. One workgroup for each tile of 16 × 16 pixels.

@group(0) @binding(0) var<storage, read> splats: array<Splat>;
@group(0) @binding(1) var goal: texture_2d<f32>;
@group(0) @binding(2) var drawn: texture_storage_2d<rgba8unorm, write>;
@group(0) @binding(3) var<storage, read_write> errors: array<vec3f>;
@group(0) @binding(4) var<storage, read_write> tile_losses: array<f32>;

var<workgroup> nearby: array<u32, SPLATS>;
var<workgroup> nearby_count: atomic<u32>;
var<workgroup> losses: array<f32, 256>;

@compute @workgroup_size(16, 16)
fn main(
    @builtin(workgroup_id) tile: vec3u,
    @builtin(global_invocation_id) pixel: vec3u,
    @builtin(local_invocation_index) thread: u32,
) {
    let size = textureDimensions(goal);
    for (var i = thread; i < SPLATS; i += 256) {
        let box = bounds(splats[i], size);
        if all(box[0] < 16 * tile.xy + 16) && all(box[1] > 16 * tile.xy) {
            nearby[atomicAdd(&nearby_count, 1u)] = i;
        }
    }
    workgroupBarrier();

    var colour = vec3f();
    for (var i = 0u; i < atomicLoad(&nearby_count); i++) {
        let splat = splats[nearby[i]];
        colour += splat.colour * weight(local_offset(splat, pixel.xy));
    }
    let error = colour - textureLoad(goal, pixel.xy, 0).rgb;
    textureStore(drawn, pixel.xy, vec4(colour, 1.0));
    errors[pixel.y * size.x + pixel.x] = error;

    losses[thread] = dot(error, error);
    workgroupBarrier();
    if thread == 0 {
        var loss = 0.0;
        for (var i = 0u; i < 256; i++) {
            loss += losses[i];
        }
        tile_losses[tile.y * size.x / 16 + tile.x] = loss / f32(3 * size.x * size.y);
    }
}
