// The screen for a few rows. It reads a tile's atoms as bytes, and lists those that may beat a
// row's floor, as a subset for the product to score.
#include "bounds.cuh"
#include "tile.cuh"

// Puts a signed byte under the exponent of 2²³, which is several times as fast as a conversion.
__device__ inline float code_at(u32 word, u32 k) {
    return __uint_as_float(__byte_perm(word ^ 0x80808080, 0x4b000000, 0x7440 + k)) - 8388736.0f;
}

// A team takes several atoms, so that each load of a row serves them all.
template <u32 ROWS>
__device__ inline void sift(const ScreenArgs& args) {
    if (thread_index() == 0) args.screening[args.before_at] = 0;
    const Scored all = {args, args.first_atom, args.atoms};
    const u32 width = args.width, cells = bytes_cells(width), member = threadIdx.x % TEAM;
    const u32 first = u32(thread_index() / TEAM) * SIFTED_ATOMS;
    const auto record = [&](u32 i) { return args.atom_codes + u64(all.atom(first + i)) * cells; };
    // The last row stands in for any that are missing.
    const auto row_at = [&](u32 i) { return least(i, args.rows - 1); };

    // Each of the first members will judge one atom.
    const u32 own = member % SIFTED_ATOMS;
    const Bounds bounds = *reinterpret_cast<const Bounds*>(record(own));
    const float bias = all.bias(first + own);
    const u32 bar = all.bar(first + own);

    float dots[ROWS][SIFTED_ATOMS] = {}, squares[ROWS] = {};
    for (u32 cell = 1 + member; cell < cells; cell += TEAM) {
        Cell codes[SIFTED_ATOMS];
#pragma unroll
        for (u32 j = 0; j < SIFTED_ATOMS; j++) codes[j] = record(j)[cell];
#pragma unroll
        for (u32 word = 0; word < 4; word++) {
            const u32 column = (cell - 1) * CELL_BYTES + 4 * word;
#pragma unroll
            for (u32 i = 0; i < ROWS; i++) {
                const float* row = args.row_values + row_at(i) * width;
                const Quad x = load_quad(row + column, quad_len(column, width));
#pragma unroll
                for (u32 k = 0; k < 4; k++) {
                    squares[i] += x.x[k] * x.x[k];
#pragma unroll
                    for (u32 j = 0; j < SIFTED_ATOMS; j++)
                        dots[i][j] += x.x[k] * code_at(codes[j].words[word], k);
                }
            }
        }
    }

    const Judge judge = Judge::of(bounds, bias);
    bool survives = false;
#pragma unroll
    for (u32 i = 0; i < ROWS; i++) {
        float dot = 0;
#pragma unroll
        for (u32 j = 0; j < SIFTED_ATOMS; j++) {
            const float sum = warp_sum<TEAM>(dots[i][j]);
            dot = j == own ? sum : dot;
        }
        const Bounds row = {1, PADDING * sqrtf(warp_sum<TEAM>(squares[i])), 0, 0};
        const float upper = judge.upper(row, dot, args.by_magnitude);
        survives |= !is_in_range(__float_as_uint(row.norm)) ||
                    key_of(upper, false) > most(bar, args.states[row_at(i)].floor);
    }
    if (!survives || member >= SIFTED_ATOMS || key_of(bias, false) == 0) return;
    atomicAdd(&args.screening[RESCORED], 1u);
    const u32 place = atomicAdd(&args.screening[args.after_at], 1u);
    args.screening[LIST + place] = args.first_atom + first + own;
}

KERNEL(sift_one, ScreenArgs, THREADS, 4) { sift<1>(args); }
KERNEL(sift, ScreenArgs, THREADS, 2) { sift<SIFTED_ROWS>(args); }
