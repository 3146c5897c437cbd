// Makes the records that the screens read. A team of threads for each vector.

@group(0) @binding(0) var<uniform> args: QuantiseArgs;
@group(0) @binding(1) var<storage, read> given: array<u32>;
@group(0) @binding(2) var<storage, read_write> records: array<u32>;

var<workgroup> largest: array<u32, THREADS>;
// Of the scaled elements, and of what rounding them lost.
var<workgroup> squares: array<vec2f, THREADS>;

// The bits of four elements, and zeros past the last.
fn quad_bits(start: u32, quad: u32) -> vec4u {
    let columns = 4 * quad + vec4(0u, 1u, 2u, 3u);
    var at = start + min(columns, vec4(args.width - 1));
    if ATOM_PACKING != F32 {
        let pairs = vec2(2 * min(quad, (args.width - 1) / 4), args.record_words - 2);
        at = start + pairs.xxyy + vec4(0u, 1u, 0u, 1u);
    }
    var bits = vec4(given[at.x], given[at.y], given[at.z], given[at.w]);
    if ATOM_PACKING != F32 {
        bits = bitcast<vec4u>(widened(bits.xy, bits.zw));
    }
    return select(vec4u(), bits, columns < vec4(args.width));
}

@compute @workgroup_size(THREADS)
fn main(here: Workgroup, @builtin(local_invocation_index) thread: u32) {
    let index = workgroup_index(here.id, here.grid) * (THREADS / TEAM) + thread / TEAM;
    let member = thread % TEAM;
    let start = args.from_at + index * args.record_words;
    // A team past the last atom has nothing to do but keep to the barriers.
    let quads = select(0u, 4 * code_cells(args.width), index < args.count);
    let record = args.to_at + index * (4 + quads);

    var most = vec4u();
    for (var quad = member; quad < quads; quad += TEAM) {
        most = max(most, quad_bits(start, quad) & vec4(MAGNITUDE));
    }
    largest[thread] = max(max(most.x, most.y), max(most.z, most.w));
    if TEAM > 1 {
        workgroupBarrier();
    }
    var bits = 0u;
    for (var i = 0u; i < TEAM; i++) {
        bits = max(bits, largest[thread - member + i]);
    }

    // Any other atom gets the codes of a zero vector.
    let has_codes = is_in_range(bits);
    let scale = bitcast<f32>(select(LARGEST, bits, has_codes)) / 127;
    var sums = vec2f();
    for (var quad = member; quad < quads; quad += TEAM) {
        let scaled = bitcast<vec4f>(select(vec4u(), quad_bits(start, quad), has_codes)) / scale;
        let codes = round(scaled);
        sums += vec2(dot(scaled, scaled), dot(scaled - codes, scaled - codes));
        let bytes = (bitcast<vec4u>(vec4i(codes)) & vec4(0xffu)) << vec4(0u, 8u, 16u, 24u);
        records[record + 4 + quad] = bytes.x | bytes.y | bytes.z | bytes.w;
    }
    squares[thread] = sums;
    if TEAM > 1 {
        workgroupBarrier();
    }
    if (member != 0) | (quads == 0) {
        return;
    }

    for (var i = 1u; i < TEAM; i++) {
        sums += squares[thread + i];
    }
    let lengths = PADDING * scale * vec2(root(sums.x), root(sums.y));
    let norm = lengths.x + lengths.y;
    let error = bitcast<u32>(lengths.y + args.rounding * norm);
    records[record + SCALE] = bitcast<u32>(scale);
    records[record + NORM] = bitcast<u32>(norm);
    records[record + SQUARES] = bitcast<u32>((1 - args.rounding) * (scale * scale) * sums.x);
    records[record + ERROR] = select(INFINITY, error, has_codes | (bits == 0));
}

// WGSL promises nothing of `sqrt` below the normal numbers, where nothing matters here.
fn root(x: f32) -> f32 {
    return select(0.0, sqrt(x), bitcast<u32>(x) >= MIN_NORMAL);
}
