// A matrix product, as `src/backend/device/matmul.rs` plans it.
#include "product.cuh"

// The first `len` of four terms, and zeros.
__device__ inline Quad load_terms(const float* line, u32 step, u32 first, u32 len) {
    if (step == 1) return load_quad(line + first, len);
    Quad quad;
#pragma unroll
    for (u32 k = 0; k < 4; k++) quad.x[k] = k < len ? line[(first + k) * step] : 0.0f;
    return quad;
}

__device__ inline void put(const FactorArgs& args, u32 matrix, u32 row, u32 atom, float sum) {
    float& number = args.c[matrix * args.c_matrix + row * args.c_row + atom * args.c_atom];
    number = args.beta == 0 ? args.alpha * sum : args.alpha * sum + args.beta * number;
}

template <u32 ROWS, u32 ATOMS, u32 OWN_ROWS, u32 OWN_ATOMS>
__device__ inline void multiply(const FactorArgs& args) {
    using Block = Product<ROWS, ATOMS, OWN_ROWS, OWN_ATOMS>;
    const u32 row_blocks = (args.rows + ROWS - 1) / ROWS;
    const u32 blocks = row_blocks * ((args.atoms + ATOMS - 1) / ATOMS), share = blockIdx.x / blocks;
    const u32 first_row = blockIdx.x % row_blocks * ROWS;
    const u32 first_atom = blockIdx.x % blocks / row_blocks * ATOMS;
    const u32 matrix = share / args.shares, first = share % args.shares * args.share_terms;

    // Past the edge these repeat the last row or atom, whose sums are then ignored.
    const float* row = args.a + matrix * args.a_matrix + first * args.a_term +
                       least(first_row + Block::brought(), args.rows - 1) * args.a_row;
    const float* atoms[Block::FETCHES];
#pragma unroll
    for (u32 f = 0; f < Block::FETCHES; f++)
        atoms[f] = args.b + matrix * args.b_matrix + first * args.b_term +
                   least(first_atom + Block::brought() + f * FETCHED, args.atoms - 1) * args.b_atom;

    Block block;
    block.add(
        least(args.share_terms, args.terms - first), false,
        [&](u32 term, u32 len) { return load_terms(row, args.a_term, term, len); },
        [&](u32 f, u32 term, u32 len) { return load_terms(atoms[f], args.b_term, term, len); },
        [](Quad quad) { return quad; });

#pragma unroll
    for (u32 i = 0; i < OWN_ROWS; i++) {
#pragma unroll
        for (u32 j = 0; j < OWN_ATOMS; j++) {
            const u32 row = first_row + Block::row(i), atom = first_atom + Block::atom(j);
            if (row < args.rows && atom < args.atoms) put(args, share, row, atom, block.sums[i][j]);
        }
    }
}

KERNEL(matmul_16, FactorArgs, THREADS, 3) { multiply<16, 256, 4, 4>(args); }
KERNEL(matmul_64, FactorArgs, THREADS, 2) { multiply<64, 128, 4, 8>(args); }
KERNEL(matmul_128, FactorArgs, THREADS, 2) { multiply<128, 128, 8, 8>(args); }

// Adds up the shares of the sums, which are in `a`, in order. One thread for each number of C.
KERNEL(add_shares, FactorArgs, THREADS) {
    const u32 numbers = args.rows * args.atoms, index = thread_index();
    const u32 matrix = index / numbers, place = index % numbers;
    if (matrix >= args.matrices) return;
    float sum = 0;
    for (u32 share = 0; share < args.shares; share++)
        sum += args.a[(matrix * args.shares + share) * numbers + place];
    put(args, matrix, place / args.atoms, place % args.atoms, sum);
}
