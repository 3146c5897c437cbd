// Which workgroup this is. The thread's index stays out of the struct: a browser would take all of
// it to vary by thread, and refuse any barrier that depends on it.

struct Workgroup {
    @builtin(workgroup_id) id: vec3u,
    @builtin(num_workgroups) grid: vec3u,
}

// The host folds a line of workgroups into a grid, perhaps with a few to spare. This unfolds it.
fn workgroup_index(here: Workgroup) -> u32 {
    return here.id.x + here.grid.x * (here.id.y + here.grid.y * here.id.z);
}
