// The tensor cores, and the copies that feed them.
//
// EMULATED_CUDA=scrambled gives them the wrong layout, and sloppy has them sum in f16. With
// drifting they are scrambled only after the engine's known-answer test.

#include <deque>
#include <vector>

#include "device.hpp"

namespace {

constexpr unsigned WARP = 32, THREADS = 256;

struct Operands {
    float rows[16][16], atoms[8][16];
};
// Two for each warp, since a lane may offer again before its neighbours have read.
Operands operands[THREADS / WARP][2];
uint64_t multiplications[THREADS];

struct Copy {
    void* to;
    const void* from;
};
// Each thread's batches, and then the one that it is still adding to.
std::deque<std::vector<Copy>> batches[THREADS];

bool is_scrambled() {
    static const bool always = plays("scrambled"), later = plays("drifting");
    // Eight steps of each kernel.
    constexpr uint64_t IN_THE_TEST = 8 * (8 + 32);
    return always || (later && multiplications[threadIdx.x] > IN_THE_TEST);
}

// As a card does, it drops the bits that do not fit, where f32 arithmetic would round.
float chopped(double sum) {
    static const bool is_sloppy = plays("sloppy");
    const unsigned dropped = is_sloppy ? 52 - 10 : 52 - 23;
    return float(bits_as<double>(bits_as<uint64_t>(sum) >> dropped << dropped));
}

}  // namespace

// The fragments of mma.m16n8k16, as NVIDIA's PTX manual lays them out.
void multiply(float (&sums)[4], const unsigned* rows, const unsigned* atoms) {
    const unsigned g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    Operands& all = operands[threadIdx.x / WARP][multiplications[threadIdx.x]++ % 2];
    for (unsigned v = 0; v < 2; v++) {
        for (unsigned r = 0; r < 4; r++)
            all.rows[g + 8 * (r % 2)][2 * t + v + 8 * (r / 2)] = from_f16(rows[r] >> 16 * v);
        for (unsigned r = 0; r < 2; r++)
            all.atoms[g][2 * t + v + 8 * (r ^ is_scrambled())] = from_f16(atoms[r] >> 16 * v);
    }
    exchange(0, 0);
    for (unsigned v = 0; v < 4; v++) {
        double sum = sums[v];
        for (unsigned k = 0; k < 16; k++)
            sum += all.rows[g + 8 * (v / 2)][k] * all.atoms[2 * t + v % 2][k];
        sums[v] = chopped(sum);
    }
}

// The place is spoilt at once, since a card may write it at any time.
void start_copy(void* to, const void* from) {
    auto& own = batches[threadIdx.x];
    if (own.empty()) own.emplace_back();
    own.back().push_back({std::memset(to, 0xff, sizeof(float4)), from});
}

void commit_copies() {
    auto& own = batches[threadIdx.x];
    own.resize(std::max<size_t>(own.size(), 1) + 1);
}

void await_copies(unsigned left) {
    for (auto& own = batches[threadIdx.x]; own.size() > left + 1; own.pop_front()) {
        for (const auto [to, from] : own.front())
            *static_cast<float4*>(to) = *static_cast<const float4*>(from);
    }
}
