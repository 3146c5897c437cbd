// For the stages that serve one family of rules. The header names its struct `Coefficients`.

fn coefficients_of(group: u32) -> Coefficients {
    return load_coefficients(group_start(group) + COEFFICIENTS_AT);
}
