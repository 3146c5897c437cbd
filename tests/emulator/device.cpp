// The threads of a block, as coroutines on stacks of their own.

// glibc's checked longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE
#include "device.hpp"

#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

Index threadIdx, blockIdx, gridDim;

bool plays(const char* part) {
    const char* mode = std::getenv("EMULATED_CUDA");
    return mode && std::string(mode) == part;
}

std::map<std::string, Kernel>& kernels() {
    static std::map<std::string, Kernel> all;
    return all;
}

namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 256, STACK = 64 << 10;

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Thread {
    jmp_buf place;
    State state;
    // Two, since a lane may offer again before its neighbours have read.
    uint64_t offered[2];
    unsigned shuffles;
};

Thread threads[MOST_THREADS];
jmp_buf scheduler;
const Kernel* running;
const void* arguments;
std::vector<float4> memory;

__attribute__((noinline)) void pause(State state) {
    Thread& thread = threads[threadIdx.x];
    thread.state = state;
    if (!_setjmp(thread.place)) _longjmp(scheduler, 1);
}

__attribute__((noinline)) void resume(unsigned index) {
    threadIdx.x = index;
    if (!_setjmp(scheduler)) _longjmp(threads[index].place, 1);
}

void serve() {
    for (;;) {
        pause(DONE);
        running->run(arguments);
    }
}

// Contexts make a system call at each switch, so they only start the threads.
__attribute__((noinline)) void start(unsigned index) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {std::malloc(STACK), 0, STACK};
    makecontext(&context, serve, 0);
    threadIdx.x = index;
    if (!_setjmp(scheduler)) setcontext(&context);
}

[[noreturn]] void refuse(const char* problem) {
    std::fprintf(stderr, "emulated CUDA: in block %u, %s\n", blockIdx.x, problem);
    std::abort();
}

// Runs a warp as far as a barrier or its end, and says which. No other warp moves meanwhile, so a
// missing barrier shows.
State run_warp(unsigned first, bool backwards) {
    for (;;) {
        unsigned counts[4] = {};
        for (unsigned i = 0; i < WARP; i++) {
            const unsigned index = first + (backwards ? WARP - 1 - i : i);
            if (threads[index].state != DONE) resume(index);
            counts[threads[index].state]++;
        }
        if (counts[AT_SHUFFLE] == WARP) continue;
        if (counts[AT_SHUFFLE] > 0) refuse("only part of a warp reached a shuffle");
        if (counts[AT_BARRIER] % WARP != 0) refuse("only part of a warp reached a barrier");
        return counts[DONE] > 0 ? DONE : AT_BARRIER;
    }
}

}  // namespace

void __syncthreads() { pause(AT_BARRIER); }

uint64_t exchange(uint64_t own, unsigned lane) {
    const unsigned index = threadIdx.x, turn = threads[index].shuffles++ % 2;
    threads[index].offered[turn] = own;
    pause(AT_SHUFFLE);
    return threads[index / WARP * WARP + lane].offered[turn];
}

void* launch_memory() { return memory.data(); }

uint64_t launch(const Kernel& kernel, const void* args, unsigned blocks, unsigned count,
                unsigned shared_bytes) {
    static unsigned started = 0, launches = 0;
    while (started < MOST_THREADS) start(started++);
    running = &kernel, arguments = args, gridDim.x = blocks;

    // A card promises no order, so every other launch runs backwards.
    const bool backwards = ++launches % 2;
    const unsigned warps = count / WARP;
    uint64_t barriers = 0;
    for (unsigned block = 0; block < blocks; block++) {
        blockIdx.x = backwards ? blocks - 1 - block : block;
        memory.assign(shared_bytes / sizeof(float4), {NAN, NAN, NAN, NAN});
        for (unsigned i = 0; i < count; i++) threads[i].state = READY, threads[i].shuffles = 0;
        for (unsigned done = 0; done < warps;) {
            done = 0;
            for (unsigned i = 0; i < warps; i++) {
                done += run_warp(WARP * (backwards ? warps - 1 - i : i), backwards) == DONE;
            }
            if (done % warps != 0) refuse("only part of the block reached a barrier");
            barriers += done == 0;
        }
    }
    return barriers;
}
