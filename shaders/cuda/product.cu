// Scores a tile, and offers the scores to their rows' lists.
#include "tile.cuh"

// Two threads bring each line's columns, so the block brings this many lines at once.
constexpr u32 FETCHED = THREADS / 2;

// Columns of LINES rows or atoms, of which each thread takes OWN. The padding puts the two quads of
// a line that a warp writes in different banks.
template <u32 LINES, u32 OWN>
struct alignas(16) Slab {
    float columns[DEPTH][LINES + 4];

    __device__ void put(u32 line, Quad quad) {
#pragma unroll
        for (u32 k = 0; k < 4; k++) columns[threadIdx.x % 2 * 4 + k][line] = quad.x[k];
    }

    // A thread's lines are runs of four, half the slab apart, so that a warp reads whole rows of
    // banks.
    __device__ static u32 line(u32 own, u32 i) { return 4 * own + i % 4 + i / 4 * (LINES / 2); }

    __device__ void get(u32 column, u32 own, float (&values)[OWN]) const {
#pragma unroll
        for (u32 i = 0; i < OWN; i += 4) {
            const float4 four = *reinterpret_cast<const float4*>(&columns[column][line(own, i)]);
            values[i] = four.x, values[i + 1] = four.y;
            values[i + 2] = four.z, values[i + 3] = four.w;
        }
    }
};

// Each kernel is compiled for dot products with atoms in f32, and again for any format.
template <bool ANY>
__device__ inline Records records_of(const TileArgs& args) {
    return ANY ? Records::of(args) : Records{F32, false, 0};
}

// Distances are negated, so that more is always better.
__device__ inline float add_term(float sum, float x, float d, bool is_distance) {
    return is_distance ? fmaf(x - d, -(x - d), sum) : fmaf(x, d, sum);
}

// A block takes ROWS by ATOMS, and each of its threads OWN_ROWS by OWN_ATOMS.
template <bool ANY, u32 ROWS, u32 ATOMS, u32 OWN_ROWS, u32 OWN_ATOMS>
__device__ inline void product(const TileArgs& args) {
    static_assert(ROWS / OWN_ROWS * (ATOMS / OWN_ATOMS) == THREADS, "a thread for each part");
    using RowSlab = Slab<ROWS, OWN_ROWS>;
    using AtomSlab = Slab<ATOMS, OWN_ATOMS>;
    constexpr u32 FETCHES = ATOMS / FETCHED;
    // One pair is read while the next is fetched and written.
    __shared__ RowSlab row_slabs[2];
    __shared__ AtomSlab atom_slabs[2];

    const Scored scored = Scored::of(args);
    const Rows rows = Rows::of(args.uncertified, args.rows);
    const u32 width = args.width, row_blocks = (args.rows + ROWS - 1) / ROWS;
    const u32 first_row = blockIdx.x % row_blocks * ROWS;
    const u32 first_atom = blockIdx.x / row_blocks * ATOMS;
    if (first_atom >= scored.count || first_row >= rows.count) return;

    // Past the tile's edge these repeat its last row or atom, whose scores are then ignored.
    const u32 line = threadIdx.x / 2;
    const bool brings_a_row = ROWS == FETCHED || line < ROWS;
    const float* row = args.row_values + u64(rows[least(first_row + line, rows.count - 1)]) * width;
    const float* atoms[FETCHES];
#pragma unroll
    for (u32 f = 0; f < FETCHES; f++) atoms[f] = scored.values(first_atom + line + f * FETCHED);

    const Records records = records_of<ANY>(args);
    Quad next_row = {}, next_atoms[FETCHES];
    const auto fetch = [&](u32 first_column) {
        const u32 column = first_column + threadIdx.x % 2 * 4;
        const u32 len = column < width ? least(width - column, 4u) : 0;
        if (brings_a_row) next_row = load_quad(row + column, len);
#pragma unroll
        for (u32 f = 0; f < FETCHES; f++) next_atoms[f] = records.load(atoms[f], column, len);
    };
    const auto stage = [&](u32 turn) {
        if (brings_a_row) row_slabs[turn].put(line, next_row);
#pragma unroll
        for (u32 f = 0; f < FETCHES; f++)
            atom_slabs[turn].put(line + f * FETCHED, records.widen(next_atoms[f]));
        __syncthreads();
    };
    fetch(0);
    stage(0);

    const u32 own_rows = threadIdx.x / (ATOMS / OWN_ATOMS);
    const u32 own_atoms = threadIdx.x % (ATOMS / OWN_ATOMS);
    float sums[OWN_ROWS][OWN_ATOMS] = {};
    const auto add_slab = [&](u32 turn, bool is_distance) {
#pragma unroll
        for (u32 depth = 0; depth < DEPTH; depth++) {
            float x[OWN_ROWS], d[OWN_ATOMS];
            row_slabs[turn].get(depth, own_rows, x);
            atom_slabs[turn].get(depth, own_atoms, d);
#pragma unroll
            for (u32 i = 0; i < OWN_ROWS; i++) {
#pragma unroll
                for (u32 j = 0; j < OWN_ATOMS; j++)
                    sums[i][j] = add_term(sums[i][j], x[i], d[j], is_distance);
            }
        }
    };
    for (u32 column = 0, turn = 0; column < width; column += DEPTH, turn ^= 1) {
        fetch(column + DEPTH);
        ANY&& args.metric == DISTANCE ? add_slab(turn, true) : add_slab(turn, false);
        stage(turn ^ 1);
    }

    const auto index_of = [&](u32 j) { return first_atom + AtomSlab::line(own_atoms, j); };
#pragma unroll
    for (u32 j = 0; j < OWN_ATOMS; j++)
        scored.finish<OWN_ROWS>(index_of(j), [&](u32 i) -> float& { return sums[i][j]; });
#pragma unroll
    for (u32 i = 0; i < OWN_ROWS; i++) {
        const u32 index = first_row + RowSlab::line(own_rows, i);
        if (index < rows.count) scored.offer(rows[index], sums[i], index_of);
    }
}

KERNEL(product_16, TileArgs, THREADS, 3) { product<false, 16, 256, 4, 4>(args); }
KERNEL(product_32, TileArgs, THREADS, 2) { product<false, 32, 256, 4, 8>(args); }
KERNEL(product_64, TileArgs, THREADS, 2) { product<false, 64, 128, 4, 8>(args); }
KERNEL(product_128, TileArgs, THREADS, 2) { product<false, 128, 128, 8, 8>(args); }
KERNEL(product_16_any, TileArgs, THREADS, 3) { product<true, 16, 256, 4, 4>(args); }
KERNEL(product_64_any, TileArgs, THREADS, 2) { product<true, 64, 128, 4, 8>(args); }

constexpr u32 FEW_ROWS = 8;

template <bool ANY>
__device__ inline void score_as_a_team(const TileArgs& args, const Scored& scored, u32 index) {
    const u32 rows = args.rows, width = args.width, member = threadIdx.x % TEAM;
    const float* atom = scored.values(index);
    const Records records = records_of<ANY>(args);
    const bool is_distance = ANY && args.metric == DISTANCE;

    float sums[FEW_ROWS] = {};
    for (u32 first = 4 * member; first < width; first += 4 * 4 * TEAM) {
        // Four loads are in flight before any is needed.
        Quad d[4];
#pragma unroll
        for (u32 q = 0; q < 4; q++) {
            const u32 column = first + q * 4 * TEAM;
            d[q] = records.load(atom, column, quad_len(column, width));
        }
#pragma unroll
        for (Quad& quad : d) quad = records.widen(quad);
#pragma unroll
        for (u32 row = 0; row < FEW_ROWS; row++) {
            if (row >= rows) break;
#pragma unroll
            for (u32 q = 0; q < 4; q++) {
                const u32 column = first + q * 4 * TEAM;
                const Quad x =
                    load_quad(args.row_values + row * width + column, quad_len(column, width));
#pragma unroll
                for (u32 k = 0; k < 4; k++)
                    sums[row] = add_term(sums[row], x.x[k], d[q].x[k], is_distance);
            }
        }
    }

    float score[1] = {};
#pragma unroll
    for (u32 row = 0; row < FEW_ROWS; row++) {
        if (row >= rows) break;
        const float sum = warp_sum<TEAM>(sums[row]);
        score[0] = member == row ? sum : score[0];
    }
    scored.finish<1>(index, [&](u32 i) -> float& { return score[i]; });
    if (member < rows) scored.offer<1>(member, score, [&](u32) { return index; });
}

// For a few rows, where reading the atoms is all that matters. A team takes an atom at a time, so
// that a subset, which is mostly short, needs few blocks.
template <bool ANY>
__device__ inline void few_rows(const TileArgs& args) {
    constexpr u32 TEAMS = THREADS / TEAM;
    const Scored scored = Scored::of(args);
    for (u32 first = blockIdx.x * TEAMS; first < scored.count; first += gridDim.x * TEAMS)
        score_as_a_team<ANY>(args, scored, first + threadIdx.x / TEAM);
}

KERNEL(product_few, TileArgs, THREADS) { few_rows<false>(args); }
KERNEL(product_few_any, TileArgs, THREADS) { few_rows<true>(args); }
