// Gives each new row its source. The host has fixed how many rows there are, so it reads nothing back:
// faint splats are pruned, and those with the highest scores split until the rows are full.
// One thread for each old splat.

@group(0) @binding(0) var<storage, read> splats: array<Splat>;
@group(0) @binding(1) var<storage, read> scores: array<f32>;
@group(0) @binding(2) var<storage, read_write> sources: array<u32>;

// A splat is faint if its brightness times its two deviations is below this.
const FAINT = 0.2;

// Negative for a splat to prune.
fn priority(i: u32) -> f32 {
    let splat = splats[i];
    let light = length(splat.colour) * exp(splat.log_size.x + splat.log_size.y);
    return select(-1.0, scores[i], light >= FAINT);
}

@compute @workgroup_size(ROWS_AT_ONCE)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&splats) {
        return;
    }
    // Counting stands in for the sort that millions of splats would need.
    let own = priority(id.x);
    var rank = 0u;
    var bright = 0u;
    for (var i = 0u; i < arrayLength(&splats); i++) {
        let other = priority(i);
        rank += u32(other > own || (other == own && i < id.x));
        bright += u32(other >= 0.0);
    }

    // No splat fills more than two rows.
    let rows = arrayLength(&sources);
    let kept = max(bright, (rows + 1) / 2);
    let splits = rows - kept;
    if rank < splits {
        sources[2 * rank] = id.x | COPY;
        sources[2 * rank + 1] = id.x | COPY;
    } else if rank < kept {
        sources[splits + rank] = id.x;
    }
}
