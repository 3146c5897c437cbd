// The sum of a number from each earlier thread of the workgroup, in log₂ THREADS steps.
// All must call it, with a barrier between two calls.

// Two halves take turns, so that each step needs only one barrier.
var<workgroup> running_sums: array<u32, 2 * THREADS>;

fn prefix_sum(thread: u32, own: u32) -> u32 {
    var sum = own;
    var at = thread;
    for (var gap = 1u; gap < THREADS; gap *= 2) {
        running_sums[at] = sum;
        workgroupBarrier();
        if thread >= gap {
            sum += running_sums[at - gap];
        }
        at ^= THREADS;
    }
    return sum - own;
}
