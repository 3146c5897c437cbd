// What the guard remembers between steps.

struct GuardState {
    scale: f32, streak: u32, applied: u32, skipped: u32,
    // Of the last step.
    norm: f32, measured: u32, skip: u32, factor: f32,
}

// Counters stop at their limit rather than wrap.
fn incremented(count: u32) -> u32 {
    return max(count, count + 1);
}
