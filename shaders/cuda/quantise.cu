// Makes the copies that the screens read.
#include "bounds.cuh"
#include "records.cuh"

// Each form rounds four scaled elements of a vector, stores their codes, and gives their values.
struct AsBytes {
    Cell* record;

    __device__ AsBytes(const CodesArgs& args, u64 vector)
        : record(args.to + vector * bytes_cells(args.width)) {}

    __device__ static u32 padded(u32 width) { return (bytes_cells(width) - 1) * CELL_BYTES; }
    __device__ static float scale(u32 largest) { return __uint_as_float(largest) / 127; }
    __device__ Bounds& bounds() const { return *reinterpret_cast<Bounds*>(record); }

    __device__ Quad store(u32 column, Quad quad) const {
        u32 word = 0;
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            quad.x[k] = rintf(quad.x[k]);
            word |= (u32(int(quad.x[k])) & 255) << 8 * k;
        }
        record[1 + column / CELL_BYTES].words[column / 4 % 4] = word;
        return quad;
    }
};

// Lane 4g + t of an operand holds four columns of vectors g and g + 8. The tensor cores take those
// for columns 2t, 2t + 1, 2t + 8 and 2t + 9; a dot product does not mind, since both sides agree.
template <Form FORM>
struct AsHalves {
    Cell* record;
    u32 place;

    __device__ AsHalves(const CodesArgs& args, u64 vector)
        : record(args.to + vector / GROUP * halves_cells(args.width)), place(vector % GROUP) {}

    __device__ static u32 padded(u32 width) { return (width + SLICE - 1) / SLICE * SLICE; }
    // A power of two that brings the largest element into f16's last binade but one.
    __device__ static float scale(u32 largest) {
        return __uint_as_float(largest & INFINITE) * 0x1p-14f;
    }
    __device__ Bounds& bounds() const { return reinterpret_cast<Bounds*>(record)[place]; }

    __device__ Quad store(u32 column, Quad quad) const {
        u32 pairs[2] = {};
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            const u16 half = to_f16(quad.x[k]);
            pairs[k / 2] |= u32(half) << k % 2 * 16, quad.x[k] = from_f16(half);
        }
        u32* words = record[GROUP + column / STEP * WARP + place % 8 * 4 + column / 4 % 4].words;
        // The rows' cell is one operand, and the atoms' is two that lie side by side.
        if (FORM == ROW_HALVES) {
            words[place / 8] = pairs[0], words[place / 8 + 2] = pairs[1];
        } else {
            reinterpret_cast<uint2*>(words)[place / 8] = make_uint2(pairs[0], pairs[1]);
        }
        return quad;
    }
};

template <typename As>
__device__ inline void quantise_as(const CodesArgs& args, u64 vector) {
    const As copy(args, vector);
    const float* values = args.from + vector * args.record_words;
    const Records records = Records::of(args);
    const auto load = [&](u32 column, u32 len) {
        return records.widen(records.load(values, column, len));
    };
    const u32 width = args.width, first = 4 * (threadIdx.x % WARP);

    u32 largest = 0;
#pragma unroll 4
    for (u32 column = first; column < width; column += 4 * WARP) {
        const Quad quad = load(column, quad_len(column, width));
#pragma unroll
        for (float x : quad.x) largest = most(largest, __float_as_uint(x) & MAGNITUDE);
    }
    largest = warp_max<WARP>(largest);
    // Any other vector gets the codes of a zero vector.
    const bool has_codes = is_in_range(largest);
    const float scale = has_codes ? As::scale(largest) : 0, inverse = has_codes ? 1 / scale : 0;

    float squares = 0, residuals = 0;
#pragma unroll 4
    for (u32 column = first; column < As::padded(width); column += 4 * WARP) {
        Quad quad = load(column, has_codes ? quad_len(column, width) : 0);
#pragma unroll
        for (float& x : quad.x) x *= inverse;
        const Quad codes = copy.store(column, quad);
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            const float residual = quad.x[k] - codes.x[k];
            squares += quad.x[k] * quad.x[k], residuals += residual * residual;
        }
    }
    const float lost = PADDING * scale * sqrtf(warp_sum(residuals));
    const float norm = PADDING * scale * sqrtf(warp_sum(squares)) + lost;
    const float error = lost + args.rounding * norm;
    if (first == 0)
        copy.bounds() = {scale, norm, lost,
                         has_codes || !largest ? error : __uint_as_float(INFINITE)};
}

// One warp for each vector.
KERNEL(quantise, CodesArgs, THREADS) {
    const u64 vector = thread_index() / WARP;
    if (vector >= args.count) return;
    if (args.form == BYTES) quantise_as<AsBytes>(args, vector);
    if (args.form == ROW_HALVES) quantise_as<AsHalves<ROW_HALVES>>(args, vector);
    if (args.form == ATOM_HALVES) quantise_as<AsHalves<ATOM_HALVES>>(args, vector);
}
