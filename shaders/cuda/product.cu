// Scores a tile, and offers the scores to their rows' lists.
#include "product.cuh"
#include "tile.cuh"

// Each kernel is compiled for dot products with atoms in f32, and again for any format.
template <bool ANY>
__device__ inline Records records_of(const TileArgs& args) {
    return ANY ? Records::of(args) : Records{F32, false, 0};
}

template <bool ANY, u32 ROWS, u32 ATOMS, u32 OWN_ROWS, u32 OWN_ATOMS>
__device__ inline void product(const TileArgs& args) {
    using Block = Product<ROWS, ATOMS, OWN_ROWS, OWN_ATOMS>;
    const Scored scored = Scored::of(args);
    const Rows rows = Rows::of(args.uncertified, args.rows);
    const u32 width = args.width, row_blocks = (args.rows + ROWS - 1) / ROWS;
    const u32 first_row = blockIdx.x % row_blocks * ROWS;
    const u32 first_atom = blockIdx.x / row_blocks * ATOMS;
    if (first_atom >= scored.count || first_row >= rows.count) return;

    // Past the tile's edge these repeat its last row or atom, whose scores are then ignored.
    const u32 line = Block::brought();
    const float* row = args.row_values + u64(rows[least(first_row + line, rows.count - 1)]) * width;
    const float* atoms[Block::FETCHES];
#pragma unroll
    for (u32 f = 0; f < Block::FETCHES; f++)
        atoms[f] = scored.values(first_atom + line + f * FETCHED);

    const Records records = records_of<ANY>(args);
    Block block;
    block.add(
        width, ANY && args.metric == DISTANCE,
        [&](u32 column, u32 len) { return load_quad(row + column, len); },
        [&](u32 f, u32 column, u32 len) { return records.load(atoms[f], column, len); },
        [&](Quad quad) { return records.widen(quad); });

    const auto index_of = [&](u32 j) { return first_atom + Block::atom(j); };
#pragma unroll
    for (u32 j = 0; j < OWN_ATOMS; j++)
        scored.finish<OWN_ROWS>(index_of(j), [&](u32 i) -> float& { return block.sums[i][j]; });
#pragma unroll
    for (u32 i = 0; i < OWN_ROWS; i++) {
        const u32 index = first_row + Block::row(i);
        if (index < rows.count) scored.offer(rows[index], block.sums[i], index_of);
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
