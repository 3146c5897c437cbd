// The gradient of the decoder's bias, which is added to the output and taken from the input.
// One thread for each column.

@group(0) @binding(1) var<storage, read> columns: array<vec2f>;
@group(0) @binding(2) var<storage, read> tally: Tally;
@group(0) @binding(3) var<storage, read> guard: GuardState;
@group(0) @binding(4) var<storage, read_write> decoder_bias_gradient: array<u32>;
@group(0) @binding(5) var<storage, read_write> encoder_bias_gradient: array<u32>;
@group(0) @binding(6) var<storage, read_write> encoder_gradient: array<u32>;
@group(0) @binding(7) var<storage, read_write> decoder_gradient: array<u32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let column = workgroup_index(here.id, here.grid) * THREADS + thread;
    if column >= args.width {
        return;
    }
    let output = 2.0 * guard.scale / tally.variance * columns[column_at(ERRORS, column)].x;
    decoder_bias_gradient[column] = bitcast<u32>(output - columns[column_at(ENCODER, column)].x);

    // With no variance there is no loss. A NaN in each tensor has the guard skip the step, whichever
    // of them are frozen.
    let variance = bitcast<u32>(tally.variance);
    if column == 0 && (variance < MIN_NORMAL || variance >= INFINITY) {
        decoder_bias_gradient[0] = MAGNITUDE;
        encoder_bias_gradient[0] = MAGNITUDE;
        encoder_gradient[0] = MAGNITUDE;
        decoder_gradient[0] = MAGNITUDE;
    }
}
