// Adds a quad's terms to the scores of four rows against four atoms.
fn add_block(sums: Block, four: Quads, columns: Quads) -> Block {
    return Block(
        add_row(sums[0], four[0], columns), add_row(sums[1], four[1], columns),
        add_row(sums[2], four[2], columns), add_row(sums[3], four[3], columns),
    );
}
