// What the stages that give a workgroup to each span of each matrix have in common.

@group(0) @binding(0) var<uniform> args: MuonArgs;
@group(0) @binding(1) var<storage, read> given: array<f32>;

struct Span {
    matrix: u32,
    index: u32,
    // Within the matrix.
    first: u32,
    end: u32,
}

fn span_of(workgroup: u32) -> Span {
    let spans = (args.len + args.span - 1) / args.span;
    let index = workgroup % spans;
    return Span(workgroup / spans, index, index * args.span, min((index + 1) * args.span, args.len));
}
