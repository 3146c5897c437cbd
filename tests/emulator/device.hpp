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
extern Index threadIdx, blockIdx;

struct Kernel {
    void (*run)(const void* args);
    unsigned most_threads;
    size_t args_bytes;
};
std::map<std::string, Kernel>& kernels();

// Runs a grid, and gives the number of barriers that its blocks passed. It aborts if threads wait
// for one another in a way that a card would not allow.
uint64_t launch(const Kernel& kernel, const void* args, unsigned blocks, unsigned threads);

void __syncthreads();
// Waits for the whole warp, and returns what `lane` offered.
uint64_t exchange(uint64_t own, unsigned lane);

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
