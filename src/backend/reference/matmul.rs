use crate::{
    Result,
    backend::{Multiply, host},
};

pub(super) fn multiply(op: &Multiply) -> Result<()> {
    let &Multiply { lens: [matrices, rows, columns, terms], alpha, beta, .. } = op;
    let [a, b, c] = op.arrays.each_ref().map(host::read_floats);
    let (a, b, mut c) = (a?, b?, c?);
    for matrix in 0..matrices {
        for row in 0..rows {
            for column in 0..columns {
                let at = |operand: usize, term: usize| {
                    let steps = op.steps[operand];
                    matrix * steps[0] + row * steps[1] + column * steps[2] + term * steps[3]
                };
                let sum = (0..terms).fold(0.0, |sum, term| sum + a[at(0, term)] * b[at(1, term)]);
                let number = &mut c[at(2, 0)];
                *number = if beta == 0.0 { alpha * sum } else { alpha * sum + beta * *number };
            }
        }
    }
    host::write_array(&op.arrays[2], &c)
}
