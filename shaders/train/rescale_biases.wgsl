// Takes the biases into the unit or back, and their gradients the other way. One thread for each
// place in the longer.

@group(0) @binding(1) var<storage, read_write> encoder_bias: array<f32>;
@group(0) @binding(2) var<storage, read_write> decoder_bias: array<f32>;
@group(0) @binding(3) var<storage, read_write> encoder_bias_gradient: array<f32>;
@group(0) @binding(4) var<storage, read_write> decoder_bias_gradient: array<f32>;
@group(0) @binding(5) var<storage, read_write> unit: array<u32>;

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let i = workgroup_index(here.id, here.grid) * THREADS + thread;
    let factors = unit_factors(unit[0]);
    if i < args.atoms {
        encoder_bias[i] *= factors.x;
        encoder_bias_gradient[i] *= factors.y;
    }
    if i < args.width {
        decoder_bias[i] *= factors.x;
        decoder_bias_gradient[i] *= factors.y;
    }
}
