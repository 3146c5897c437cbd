// The fused update: load, rule, store. One workgroup for each chunk.
//
// A file in `rules/` supplies `rule`, as `formula.wgsl` describes it.

// What each element's learning rate is multiplied by.
fn column_scales(i: u32) -> vec4f {
    if plain || group.scales == 0 {
        return vec4(1.0);
    }
    let at = args.scales_at + group.first_scale + (chunk.first_scale + i + LANES) % group.scales;
    return bitcast<vec4f>(vec4(table[at.x], table[at.y], table[at.z], table[at.w]));
}

// Returns the new weights, before any rounding that their format calls for.
fn update_quad(i: u32, before: vec4f) -> vec4f {
    let after = rule(i, before, column_scales(i));
    if WEIGHTS_PACKING == F32 {
        store(WEIGHTS, i, after);
    } else {
        store_halves(WEIGHTS, i, dithered(after, noise(i)));
    }
    if has(COPY) {
        store_halves(COPY, i, to_halves(COPY_PACKING, after));
    }
    return select(after, before, vec4(SPARSE) & !is_active(i));
}

fn apply(thread: u32) {
    let rate = average_rate();
    for (var i = first_quad(thread); i < chunk.len; i = next_quad(i)) {
        let has_active = visit(i);
        if !has_active && !has(AVERAGE) {
            continue;
        }
        var weights = load_as(WEIGHTS_PACKING, WEIGHTS, i);
        if has_active {
            weights = update_quad(i, weights);
        }
        if has(AVERAGE) {
            move_average(i, weights, rate);
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid);
    if index >= args.count {
        return;
    }
    enter_chunk(index);
    c = coefficients_of(tensor.group);

    if tensor.action == APPLY {
        // A software adapter pays even for branches not taken, so it gets a loop that has none.
        if BRANCHES_COST != 0 && group.scales == 0 && chunk.len % 4 == 0 {
            plain = true;
            apply(thread);
        } else {
            apply(thread);
        }
    }
    if tensor.action != LEAVE && group.zero_gradients != 0 && has_own_gradient() {
        for (var i = first_quad(thread); i < chunk.len; i = next_quad(i)) {
            if !visit(i) {
                continue;
            }
            if GRADIENT_PACKING == F32 || GRADIENT_PACKING == I32 {
                store(GRADIENT, i, vec4f());
            } else {
                store_halves(GRADIENT, i, vec4u());
            }
        }
    }
}
