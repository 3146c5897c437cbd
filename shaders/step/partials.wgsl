// The second stage of a norm: one workgroup joins the partial norms of many chunks.

@group(0) @binding(2) var<storage, read> partials: array<Norm>;

fn partial_at(first: u32, stride: u32, count: u32, i: u32) -> Norm {
    let norm = partials[first + stride * min(i, count - 1)];
    return Norm(select(vec3f(), norm.sums, i < count), norm.largest);
}

// All must call it; only thread 0 gets the total.
fn join_partials(thread: u32, first: u32, stride: u32, count: u32) -> Norm {
    var total = Norm();
    // Nothing else hides this workgroup's waits for memory, so four loads are in flight at once.
    for (var i = thread; i < count; i += 4 * THREADS) {
        let a = partial_at(first, stride, count, i);
        let b = partial_at(first, stride, count, i + THREADS);
        let c = partial_at(first, stride, count, i + 2 * THREADS);
        let d = partial_at(first, stride, count, i + 3 * THREADS);
        total = join(total, join(join(a, b), join(c, d)));
    }
    return join_workgroup(thread, total);
}

// `factor` times the norm, or else the infinity or NaN that was among its elements.
fn finish(norm: Norm, factor: f32) -> f32 {
    let length = bitcast<u32>(length_of(norm, factor));
    return bitcast<f32>(select(norm.largest, length, norm.largest < INFINITY));
}
