// All that the network needs beyond matrix products. `field.rs` puts the constants and
// `scatter_grid_gradient` before this.

@group(0) @binding(0) var<storage, read> points: array<vec2f>;
@group(0) @binding(1) var<storage, read> grid: array<vec2f>;
@group(0) @binding(2) var<storage, read_write> grid_gradient: array<atomic<i32>>;
// A layer's values, and the gradient of the loss with respect to those.
@group(0) @binding(3) var<storage, read_write> values: array<f32>;
@group(0) @binding(4) var<storage, read_write> gradients: array<f32>;
@group(0) @binding(5) var<storage, read> colours: array<f32>;
@group(0) @binding(6) var<storage, read> loss_scale: f32;

// A row of the grid, and its weight in a blend.
struct Corner { row: u32, weight: f32 }

// One of the four around a point, at one level. `index` counts the levels of each point in turn.
fn corner_of(index: u32, corner: u32) -> Corner {
    let level = index % LEVELS;
    let place = points[index / LEVELS] * f32(4u << level);
    let side = vec2(corner % 2, corner / 2);
    let cell = vec2u(place) + side;
    let shares = select(1 - fract(place), fract(place), side == vec2(1u));
    return Corner(level * TABLE + (cell.x ^ (cell.y * 2654435761u)) % TABLE, shares.x * shares.y);
}

@compute @workgroup_size(64)
fn encode(@builtin(global_invocation_id) id: vec3u) {
    var blend = vec2f();
    for (var i = 0u; i < 4; i++) {
        let corner = corner_of(id.x, i);
        blend += corner.weight * grid[corner.row];
    }
    values[2 * id.x] = blend.x;
    values[2 * id.x + 1] = blend.y;
}

@compute @workgroup_size(64)
fn encode_backward(@builtin(global_invocation_id) id: vec3u) {
    for (var i = 0u; i < 4; i++) {
        let corner = corner_of(id.x, i);
        scatter_grid_gradient(2 * corner.row, corner.weight * gradients[2 * id.x]);
        scatter_grid_gradient(2 * corner.row + 1, corner.weight * gradients[2 * id.x + 1]);
    }
}

@compute @workgroup_size(64)
fn relu(@builtin(global_invocation_id) id: vec3u) {
    values[id.x] = max(values[id.x], 0);
}

@compute @workgroup_size(64)
fn relu_backward(@builtin(global_invocation_id) id: vec3u) {
    gradients[id.x] *= f32(values[id.x] > 0);
}

// Of the mean squared error. The loss scale enters here, and so reaches every gradient.
@compute @workgroup_size(64)
fn loss_backward(@builtin(global_invocation_id) id: vec3u) {
    gradients[id.x] = loss_scale * 2 * (values[id.x] - colours[id.x]) / f32(arrayLength(&colours));
}
