// Just enough of CUDA C++ to compile the kernels for the host. Blocks run one at a time, and their
// threads take turns between barriers and shuffles.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>

struct Index {
    unsigned x;
};
extern Index threadIdx, blockIdx, gridDim;

struct Kernel {
    void (*run)(const void* args);
    unsigned most_threads;
    size_t args_bytes;
    // The shared memory that a launch may ask for.
    unsigned most_shared = 48 << 10;
};
std::map<std::string, Kernel>& kernels();

// Runs a grid, and gives the number of barriers that its blocks passed. It aborts if threads wait
// for one another in a way that a card would not allow.
uint64_t launch(const Kernel& kernel, const void* args, unsigned blocks, unsigned threads,
                unsigned shared_bytes);

void __syncthreads();
// Waits for the whole warp, and returns what `lane` offered.
uint64_t exchange(uint64_t own, unsigned lane);

// Whether EMULATED_CUDA asks for this kind of machine.
bool plays(const char* part);

// What `tensor_cores.cuh` has on a card. Copies land only when they are waited for.
void multiply(float (&sums)[4], const unsigned* rows, const unsigned* atoms);
void start_copy(void* to, const void* from);
void commit_copies();
void await_copies(unsigned left);
template <unsigned LEFT>
void await_copies() {
    await_copies(LEFT);
}
void* launch_memory();

#define __device__
#define __shared__ static
#define FIRST(first, ...) first
#define KERNEL(name, Args, ...)                                                                   \
    static void name(const Args args);                                                            \
    static void run_##name(const void* args) {                                                    \
        Args copy;                                                                                \
        std::memcpy(&copy, args, sizeof copy);                                                    \
        name(copy);                                                                               \
    }                                                                                             \
    static const bool has_##name =                                                                \
        kernels().emplace(#name, Kernel{run_##name, FIRST(__VA_ARGS__, 0), sizeof(Args)}).second; \
    static void name(const Args args)

using std::isfinite;

// As strictly aligned as on a card, which the alignment sanitiser then enforces.
struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(8) uint2 {
    unsigned x, y;
};
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }

template <typename To, typename From>
To bits_as(From from) {
    To to{};
    std::memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}
inline unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
inline float __uint_as_float(unsigned bits) { return bits_as<float>(bits); }
inline float from_f16(unsigned short half) { return bits_as<_Float16>(half); }
inline unsigned short to_f16(float x) { return bits_as<unsigned short>(_Float16(x)); }
inline unsigned __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline unsigned __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
    const uint64_t bytes = uint64_t(high) << 32 | low;
    unsigned word = 0;
    for (unsigned k = 0; k < 4; k++) word |= (bytes >> (choice >> 4 * k & 7) * 8 & 255) << 8 * k;
    return word;
}

template <typename T>
T __shfl_sync(unsigned, T own, unsigned lane) {
    return bits_as<T>(exchange(bits_as<uint64_t>(own), lane));
}

template <typename T>
T __shfl_xor_sync(unsigned, T own, unsigned gap) {
    return bits_as<T>(exchange(bits_as<uint64_t>(own), threadIdx.x % 32 ^ gap));
}

template <typename T>
T __shfl_up_sync(unsigned, T own, unsigned gap) {
    const unsigned lane = threadIdx.x % 32;
    return bits_as<T>(exchange(bits_as<uint64_t>(own), lane >= gap ? lane - gap : lane));
}

template <typename T>
T replace(T* at, T next) {
    const T before = *at;
    *at = next;
    return before;
}
inline unsigned atomicAdd(unsigned* at, unsigned x) { return replace(at, *at + x); }
inline unsigned atomicOr(unsigned* at, unsigned x) { return replace(at, *at | x); }
template <typename T>
T atomicMin(T* at, T x) {
    return replace(at, *at < x ? *at : x);
}
