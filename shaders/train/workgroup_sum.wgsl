// Adds up a number from each thread, in a fixed order. All must call it, and only once.

var<workgroup> shares: array<f32, THREADS>;

fn workgroup_sum(thread: u32, own: f32) -> f32 {
    shares[thread] = own;
    workgroupBarrier();
    var sum = 0.0;
    for (var i = 0u; i < THREADS; i++) {
        sum += shares[i];
    }
    return sum;
}
