// BatchTopK's cut is the least score that is kept, or 0 if too few are above 0. Its bits are found a
// digit at a time, from counts of the scores that reach each value of that digit. Each shader
// declares `count_at`.

struct Cut {
    bits: u32,
    // The scores that are above it, once all its digits are known.
    above: u32,
}

fn with_digit(bits: u32, digit: u32, value: u32) -> u32 {
    return bits | (value << (32 / CUT_DIGITS * (CUT_DIGITS - 1 - digit)));
}

fn cut_to(digits: u32) -> Cut {
    var cut = Cut();
    for (var digit = 0u; digit < digits; digit++) {
        var value = 0u;
        for (; value + 1 < DIGIT_VALUES; value++) {
            let count = count_at(digit * DIGIT_VALUES + value + 1);
            if count < args.ragged {
                cut.above = count;
                break;
            }
        }
        cut.bits = with_digit(cut.bits, digit, value);
    }
    return cut;
}
