// What the two matrices' gradients have in common. A thread sums an atom's terms over four columns.

@group(0) @binding(1) var<storage, read> buckets: array<u32>;
@group(0) @binding(2) var<storage, read> terms: array<Term>;

struct Columns {
    atom: u32,
    indices: vec4u,
    // Where the atom's main terms start, where its auxiliary ones do, and where those end.
    first: u32, middle: u32, end: u32,
}

fn columns_of(i: u32) -> Columns {
    let atom = i / quarter();
    let first = buckets[bucket_at(atom)];
    let middle = first + buckets[bucket_at(atom) + 1];
    let end = middle + buckets[bucket_at(atom) + 2];
    return Columns(atom, four_columns(i), first, middle, end);
}

// Each shader declares `gradient` for itself. Only a batch of several slabs has any to add to.
fn write_gradient(own: Columns, sums: vec4f) {
    let at = own.atom * args.width + own.indices;
    var all = sums;
    if args.first_row > 0 {
        all += vec4(gradient[at.x], gradient[at.y], gradient[at.z], gradient[at.w]);
    }
    gradient[at.x] = all.x;
    gradient[at.y] = all.y;
    gradient[at.z] = all.z;
    gradient[at.w] = all.w;
}
