// Which workgroup this is, and which thread in it.

struct Invocation {
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) thread: u32,
}

// The host folds a line of workgroups into a grid, perhaps with a few to spare. This unfolds it.
fn workgroup_index(id: vec3u, grid: vec3u) -> u32 {
    return id.x + grid.x * (id.y + grid.y * id.z);
}
