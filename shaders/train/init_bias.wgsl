// Until a step has been applied, puts the decoder's bias at the batch's mean, where that is finite.
// One thread for each column.

@group(0) @binding(1) var<storage, read> batch: array<f32>;
@group(0) @binding(2) var<storage, read> columns: array<vec2f>;
@group(0) @binding(3) var<storage, read> guard: GuardState;
@group(0) @binding(4) var<storage, read_write> bias: array<f32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let column = workgroup_index(here.id, here.grid) * THREADS + thread;
    if column < args.width && guard.applied == 0 {
        let offset = columns[column_at(OFFSETS, column)].x / f32(args.rows);
        let mean = batch[args.at + column] + offset;
        if (bitcast<u32>(mean) & MAGNITUDE) < INFINITY {
            bias[column] = mean;
        }
    }
}
