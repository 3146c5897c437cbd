//! Shuffles that take no memory and depend only on a seed, so that a resumed run draws the same batches.

/// The row at `position` in the endless sequence of passes over `rows` rows.
pub fn row(seed: u64, rows: u64, position: u64) -> u64 {
    let key = mix(mix(seed) ^ (position / rows));
    let half = (rows.ilog2() + 2) / 2;
    let mask = (1 << half) - 1;
    // A Feistel network shuffles a power of four. Walking on until it lands on a row shuffles those.
    let mut at = position % rows;
    loop {
        for round in 0..6 {
            let (left, right) = (at >> half, at & mask);
            at = right << half | (left ^ mix(key ^ (round << 56) ^ right) & mask);
        }
        if at < rows {
            return at;
        }
    }
}

/// Whether a row is in a fixed random sample of at most `most` out of `rows`.
pub fn is_sampled(row: usize, rows: usize, most: usize) -> bool {
    rows <= most || self::row(0, rows as u64, row as u64) < most as u64
}

/// SplitMix64's output function.
pub fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pass_is_another_order_of_all_the_rows() {
        for rows in [1, 2, 3, 16, 17, 1000] {
            let pass =
                |seed, pass| Vec::from_iter((0..rows).map(|i| row(seed, rows, pass * rows + i)));
            let mut orders = [pass(0, 0), pass(0, 1), pass(1, 0)];
            assert!(rows < 16 || (orders[0] != orders[1] && orders[0] != orders[2]));
            orders.iter_mut().for_each(|order| order.sort_unstable());
            assert!(orders.iter().all(|order| order.iter().copied().eq(0..rows)));
        }
    }
}
