// The instructions of sm_80 that the screen for many rows needs. The host's tests define them for
// themselves.
#pragma once
#include "common.cuh"

#ifdef __CUDACC__
// Adds the product of 16 rows and 8 atoms, over 16 columns of f16. The whole warp must call it.
// Lane 4g + t has the sums of row g with atoms 2t and 2t + 1, and then those of row g + 8.
__device__ inline void multiply(float (&sums)[4], const u32* rows, const u32* atoms) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(atoms[0]), "r"(atoms[1]));
}

// Starts to copy 16 bytes to shared memory, past the registers.
__device__ inline void start_copy(void* to, const void* from) {
    const u32 address = __cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
}

// Makes a batch of the copies that this thread has started since the last batch.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's batches but the latest LEFT.
template <u32 LEFT>
__device__ inline void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
}

// The shared memory that the launch asked for, which may be more than a kernel can declare.
__device__ inline void* launch_memory() {
    extern __shared__ uint4 memory[];
    return memory;
}
#endif
