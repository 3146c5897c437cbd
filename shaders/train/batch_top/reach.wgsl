// Reading a row's list. Each shader declares `pool` and `lists`.

fn list_of(row: u32) -> Listing {
    if args.is_first_round != 0 {
        return Listing(row * args.stride, args.stride, 0, 0);
    }
    return lists[row];
}

// How many of its scores are above 0, with bits that are at least these.
fn reach(list: Listing, bits: u32) -> u32 {
    var low = 0u;
    var high = list.len;
    while low < high {
        let middle = (low + high) / 2;
        let score = pool[list.first + middle];
        if is_positive(score) && bitcast<u32>(score) >= bits {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}
