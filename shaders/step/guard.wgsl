// Finishes the gradients' norm, decides the step's fate and moves the loss scale. One workgroup.

@group(0) @binding(1) var<storage, read> table: array<u32>;
@group(0) @binding(3) var<storage, read_write> state: GuardState;

fn decide(guard: GuardConstants, total: Norm) {
    let unscale = 1.0 / state.scale;
    let finite = total.largest < INFINITY;
    let norm = finish(total, unscale);
    state.norm = norm;
    state.measured = guard.measures;
    let overflows = !finite || (bitcast<u32>(bitcast<f32>(total.largest) * unscale) & MAGNITUDE) >= INFINITY;
    state.skip = u32((overflows && guard.skips != 0) || !is_zero(state.given_skip));

    state.factor = unscale;
    if !is_zero(guard.clip_norm) {
        if !finite {
            // Unguarded, these spread as they do in PyTorch.
            state.factor = bitcast<f32>(select(total.largest, 0u, total.largest == INFINITY));
        } else if bitcast<u32>(norm + 1e-6) > bitcast<u32>(guard.clip_norm) {
            state.factor *= guard.clip_norm / (norm + 1e-6);
        }
    }
}

fn move_scale(guard: GuardConstants) {
    if state.skip != 0 {
        state.skipped = incremented(state.skipped);
        state.streak = 0;
        state.scale = max(state.scale * guard.backoff_factor, guard.floor);
        return;
    }
    state.applied = incremented(state.applied);
    state.streak += 1;
    if state.streak >= guard.growth_interval {
        state.streak = 0;
        if state.scale <= guard.growth_limit {
            state.scale *= guard.growth_factor;
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    var total = join_partials(thread, 0u, 1u, args.count);
    if thread == 0 {
        let guard = load_guard(0u);
        if guard.norm_is_given != 0 && guard.measures != 0 {
            total = norm_of(vec4(state.given_norm), vec4(true, false, false, false));
        }
        decide(guard, total);
        move_scale(guard);
    }
}
