// A splat, and its weight at a pixel. The picture is the sum of all splats' weighted colours.

struct Splat {
    centre: vec2f,
    log_size: vec2f,
    colour: vec3f,
    angle: f32,
}

// A rectangle: its first pixel, and the one past its last.
struct Box {
    start: vec2u,
    end: vec2u,
}

// Marks a row source as a copy, which starts with fresh optimizer state.
const COPY = 0x80000000u;

// A splat ends this many deviations from its centre.
const REACH = 3.0;

// The offset of a pixel from the centre, along the splat's own axes and in its own deviations.
fn local_offset(splat: Splat, pixel: vec2u) -> vec2f {
    return (vec2f(pixel) + 0.5 - splat.centre) * axes(splat) * exp(-splat.log_size);
}

fn axes(splat: Splat) -> mat2x2f {
    return mat2x2(cos(splat.angle), sin(splat.angle), -sin(splat.angle), cos(splat.angle));
}

fn weight(offset: vec2f) -> f32 {
    let squared = dot(offset, offset);
    return select(0.0, exp(-0.5 * squared), squared < REACH * REACH);
}

// The pixels of `within` that a splat may touch.
fn bounds(splat: Splat, within: Box) -> Box {
    let first = axes(splat)[0] * exp(splat.log_size.x);
    let second = axes(splat)[1] * exp(splat.log_size.y);
    let reach = REACH * sqrt(first * first + second * second);
    return Box(
        vec2u(clamp(splat.centre - reach, vec2f(within.start), vec2f(within.end))),
        vec2u(clamp(splat.centre + reach + 1.0, vec2f(within.start), vec2f(within.end))),
    );
}
