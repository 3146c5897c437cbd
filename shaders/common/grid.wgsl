// Which workgroup this is. The thread's index stays out of the struct: a browser would take all of
// it to vary by thread, and refuse any barrier that depends on it.

struct Workgroup {
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
}

// The host folds a line of workgroups into a grid, perhaps with a few to spare. This unfolds it.
// It cannot take the struct: HLSL has no `grid`, and naga supplies one only where `main` reads it.
fn workgroup_index(id: vec3u, grid: vec3u) -> u32 {
    return id.x + grid.x * (id.y + grid.y * id.z);
}
