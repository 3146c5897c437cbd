use wgfuse::{
    Edit, Engine, Matmul, MatmulBuilder, Optimizer, Params, Precision, ProductKernel, Result, Sgd,
    Tensor, check::Random,
};

use crate::{
    gpu,
    rig::{Rig, TIGHT, assert_same_bits, with_threads},
};

suite! {
    Any: [
        whole_numbers_are_exact_in_every_shape,
        operands_may_be_larger_than_a_binding,
        a_long_sum_is_within_the_bound_and_repeats,
        c_is_not_read_if_beta_is_0,
        a_nan_reaches_only_its_own_row,
        tensors_of_one_model_multiply,
        bad_operands_are_refused,
    ],
    Cpu: [threads_change_no_bit,],
    Gpu: [ranges_of_one_buffer_multiply_at_any_offset,],
    Wgpu: [a_recorded_product_takes_its_turn_and_binds_once,],
    RoomyWgpu: [every_variant_multiplies,],
}

const TRANSPOSES: [[bool; 2]; 4] = [[false, false], [false, true], [true, false], [true, true]];

fn filled(engine: &Engine, shape: &[usize], values: &[f32]) -> Result<Tensor> {
    let tensor = Tensor::zeros(engine, "operand", shape)?;
    tensor.write(values).map(|()| tensor)
}

/// A product of so many matrices, rows, columns and terms.
struct Case {
    lens: [usize; 4],
    transposes: [bool; 2],
    values: [Vec<f32>; 3],
}

impl Case {
    fn new(lens @ [batch, m, n, k]: [usize; 4], transposes: [bool; 2]) -> Self {
        let mut random = Random::new(7);
        Self {
            lens,
            transposes,
            values: [m * k, k * n, m * n].map(|len| random.integers(batch * len, 5)),
        }
    }

    fn shapes(&self) -> [Vec<usize>; 3] {
        let ([batch, m, n, k], [a, b]) = (self.lens, self.transposes);
        let pairs = [if a { [k, m] } else { [m, k] }, if b { [n, k] } else { [k, n] }, [m, n]];
        pairs.map(|pair| if batch == 1 { pair.into() } else { [&[batch][..], &pair].concat() })
    }

    fn on(&self, engine: &Engine) -> Result<(MatmulBuilder, Tensor)> {
        let [a, b, c] = [0, 1, 2].map(|at| filled(engine, &self.shapes()[at], &self.values[at]));
        let c = c?;
        Ok((self.builder([&a?, &b?, &c]), c))
    }

    fn builder(&self, [a, b, c]: [&Tensor; 3]) -> MatmulBuilder {
        let [transposes_a, transposes_b] = self.transposes;
        Matmul::builder(a, b, c).transpose_a(transposes_a).transpose_b(transposes_b)
    }

    /// Each number's sum of `term(a·b)`.
    fn sums(&self, term: fn(f64) -> f64) -> Vec<f64> {
        let ([batch, m, n, k], [a, b, _]) = (self.lens, &self.values);
        let sum = |at: usize| {
            let (matrix, i, j) = (at / (m * n), at / n % m, at % n);
            let a = |t| a[matrix * m * k + if self.transposes[0] { t * m + i } else { i * k + t }];
            let b = |t| b[matrix * k * n + if self.transposes[1] { j * k + t } else { t * n + j }];
            (0..k).map(|t| term(f64::from(a(t)) * f64::from(b(t)))).sum::<f64>()
        };
        (0..batch * m * n).map(sum).collect()
    }

    /// With α = 2 and β = −3.
    fn wanted(&self) -> Vec<f32> {
        let pairs = self.sums(|term| term).into_iter().zip(&self.values[2]);
        pairs.map(|(sum, c)| 2.0 * sum as f32 - 3.0 * c).collect()
    }

    fn assert_exact(&self, engine: &Engine) -> Result<()> {
        let (builder, c) = self.on(engine)?;
        builder.alpha(2.0).beta(-3.0).build()?.run()?;
        assert!(c.read().wait()? == self.wanted(), "{:?} {:?}", self.lens, self.transposes);
        Ok(())
    }
}

fn assert_all_exact(engine: &Engine, all: &[[usize; 4]]) -> Result<()> {
    let mut cases = all.iter().flat_map(|&lens| TRANSPOSES.map(|it| Case::new(lens, it)));
    cases.try_for_each(|case| case.assert_exact(engine))
}

fn whole_numbers_are_exact_in_every_shape(rig: &Rig) -> Result<()> {
    let empty = [[0, 2, 2, 2], [1, 0, 3, 2], [1, 3, 0, 2], [2, 3, 5, 0]];
    let narrow = [[1, 1, 1, 1], [1, 1, 300, 5], [1, 300, 3, 16], [1, 7, 9, 1], [70, 2, 3, 4]];
    let others = [
        [1, 68, 260, 36],
        [3, 65, 129, 7],
        [1, 420, 40, 130],
        [1, 20, 420, 260],
        [3, 40, 40, 500],
        [1, 40, 36, 1500],
        [2, 12, 36, 1100],
        [1, 5, 3, 2049],
    ];
    assert_all_exact(rig.engine(), &[&empty[..], &narrow, &others].concat())
}

fn operands_may_be_larger_than_a_binding(rig: &Rig) -> Result<()> {
    // Cut between rows, between matrices, within a matrix, and within a row.
    let cut = [
        [1, 300, 260, 3],
        [1, 5, 6, 15_001],
        [9, 4, 90, 91],
        [2, 3, 270, 259],
        [1, 2, 3, TIGHT + 9],
    ];
    assert_all_exact(rig.engine(), &cut)
}

fn a_long_sum_is_within_the_bound_and_repeats(rig: &Rig) -> Result<()> {
    // Longer than lavapipe 22.3 lets one invocation loop, in a batch that needs no split to fill it.
    Case::new([9, 1, 1, 300_000], [false, true]).assert_exact(rig.engine())?;

    let (mut case, terms) = (Case::new([1, 4, 4, 300_000], [true, false]), 300_000.0);
    case.values =
        case.values.map(|values| Random::new(values[0].to_bits().into()).normal(values.len()));
    let (builder, c) = case.on(rig.engine())?;
    let mut matmul = builder.build()?;
    let [first, second] = [(); 2].map(|()| matmul.run().and_then(|()| c.read().wait()));
    let first = first?;
    assert_same_bits(&first, &second?);
    for ((got, want), size) in first.into_iter().zip(case.sums(|it| it)).zip(case.sums(f64::abs)) {
        // Roundings of either sign grow with the root of their number, well within the stated bound.
        let bound = f64::sqrt(terms) * f64::from(f32::EPSILON) * size;
        assert!((f64::from(got) - want).abs() <= bound, "{got} is not {want}");
    }
    Ok(())
}

fn c_is_not_read_if_beta_is_0(rig: &Rig) -> Result<()> {
    for lens in [[1, 9, 40, 3], [1, 3, 3, 2000], [1, 2, 2, 0]] {
        let mut case = Case::new(lens, [false, true]);
        case.values[2].fill(f32::NAN);
        let (builder, c) = case.on(rig.engine())?;
        builder.clone().build()?.run()?;
        builder.beta(1.0).build()?.run()?;
        assert_eq!(
            c.read().wait()?,
            Vec::from_iter(case.sums(|it| 2.0 * it).into_iter().map(|it| it as f32))
        );
    }
    Ok(())
}

fn a_nan_reaches_only_its_own_row(rig: &Rig) -> Result<()> {
    let engine = rig.engine();
    let a = filled(engine, &[3, 3], &[1.0, 1.0, 1.0, 1.0, 1.0, f32::INFINITY, 1.0, 1.0, f32::NAN])?;
    let (b, c) = (filled(engine, &[3, 1], &[1.0; 3])?, filled(engine, &[3, 1], &[0.0; 3])?);
    Matmul::builder(&a, &b, &c).build()?.run()?;
    assert!(matches!(c.read().wait()?[..], [3.0, f32::INFINITY, last] if last.is_nan()));
    Ok(())
}

/// They share a buffer.
fn tensors_of_one_model_multiply(rig: &Rig) -> Result<()> {
    let case = Case::new([1, 20, 40, 12], [false, false]);
    let [a, b, c] = case.shapes();
    let mut params = Params::builder().add("a", a).add("c", c).add("b", b).build(rig.engine())?;
    let [a, b, c] = ["a", "b", "c"].map(|name| params.weights(name).unwrap());
    [&a, &b, &c].into_iter().zip(&case.values).try_for_each(|(it, values)| it.write(values))?;
    let mut matmul = case.builder([&a, &b, &c]).alpha(2.0).beta(-3.0).build()?;
    matmul.run()?;
    assert_eq!(c.read().wait()?, case.wanted());

    Optimizer::builder(Sgd::new(1.0)).build(&params)?.edit(&mut params, Edit::new().remove("a"))?;
    assert_fails!(matmul.run(), Stale, "has moved");
    Ok(())
}

fn bad_operands_are_refused(rig: &Rig) -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(rig.engine(), "x", shape).unwrap();
    let (square, out) = (zeros(&[2, 2]), zeros(&[2, 2]));
    for shape in [&[2, 3][..], &[4], &[], &[1, 2, 2]] {
        assert_fails!(
            Matmul::builder(&zeros(shape), &square, &out).build(),
            Shape,
            "does not make"
        );
        assert_fails!(Matmul::builder(&square, &square, &zeros(shape)).build(), Shape, "\"x\"");
    }
    let fine = Matmul::builder(&square, &square, &out);
    assert_fails!(fine.clone().alpha(f32::NAN).build(), Setting, "alpha");
    assert_fails!(fine.clone().beta(f32::INFINITY).build(), Setting, "beta");
    fine.build()?.run()?;
    assert_fails!(Matmul::builder(&square, &out, &out).build(), Tensor, "overlaps");
    let foreign = Tensor::zeros(&Engine::reference(), "foreign", [2, 2])?;
    assert_fails!(Matmul::builder(&foreign, &square, &out).build(), Tensor, "another engine");
    let fixed = Params::builder()
        .gradient_precision(Precision::I32)
        .add("w", [2, 2])
        .build(rig.engine())?;
    assert_fails!(
        Matmul::builder(&square, &square, &fixed.gradient("w")?).build(),
        Tensor,
        "is i32"
    );
    Ok(())
}

fn threads_change_no_bit(rig: &Rig) -> Result<()> {
    for lens in [[1, 900, 70, 90], [1, 70, 900, 90], [1, 30, 30, 5000], [40, 9, 9, 600]] {
        let mut case = Case::new(lens, [true, true]);
        case.values = case.values.map(|values| Random::new(3).normal(values.len()));
        let [one, five] = [1, 5].map(|threads| {
            let (builder, c) = case.on(rig.engine())?;
            with_threads(threads, || builder.beta(0.3).build()?.run())
                .and_then(|()| c.read().wait())
        });
        assert_same_bits(&one?, &five?);
    }
    Ok(())
}

fn ranges_of_one_buffer_multiply_at_any_offset(rig: &Rig) -> Result<()> {
    for (lead, transposes) in [1, 4, 2, 8].into_iter().zip(TRANSPOSES) {
        let (case, engine) = (Case::new([2, 12, 36, 8], transposes), rig.engine());
        let [a, b, c] = &case.values;
        let around = |c: &[f32]| [&vec![9.0; lead][..], a, c, b, &[9.0]].concat();
        let (range, shapes) = (gpu::ranges(engine, &around(c)), case.shapes());
        let starts = [lead, lead + a.len() + c.len(), lead + a.len()];
        let [a, b, out] = [0, 1, 2].map(|at| {
            Tensor::from_buffer(engine, "x", &*shapes[at], range(starts[at], case.values[at].len()))
                .unwrap()
        });
        case.builder([&a, &b, &out]).alpha(2.0).beta(-3.0).build()?.run()?;
        let wanted = around(&case.wanted());
        let all = Tensor::from_buffer(engine, "all", [wanted.len()], range(0, wanted.len()))?;
        assert_eq!(all.read().wait()?, wanted);
    }
    Ok(())
}

fn a_recorded_product_takes_its_turn_and_binds_once(rig: &Rig) -> Result<()> {
    let (engine, case) = (&rig.fresh(), Case::new([1, 8, 8, 4096], [true, false]));
    let (builder, c) = case.on(engine)?;
    let (mut matmul, mut encoder) = (builder.beta(1.0).build()?, gpu::encoder(engine));
    matmul.record(&mut encoder)?;
    c.record_clear(&mut encoder)?;
    let before = engine.counters();
    (0..3).try_for_each(|_| matmul.record(&mut encoder))?;
    let after = engine.counters();
    assert_eq!(after.dispatches - before.dispatches, 6, "the sum is split");
    assert_eq!(
        (after.bind_groups, after.buffer_bytes, after.submits),
        (before.bind_groups, before.buffer_bytes, before.submits)
    );
    assert_eq!(c.read().wait()?, case.values[2]);
    gpu::submit(engine, encoder);
    assert!(c.read().wait()?.into_iter().map(f64::from).eq(case.sums(|it| 3.0 * it)));
    Ok(())
}

fn every_variant_multiplies(rig: &Rig) -> Result<()> {
    let tiles = ProductKernel::ALL.iter().filter(|&&kernel| kernel != ProductKernel::Registers);
    for &kernel in tiles {
        let engine = rig.builder.clone().product_kernel(kernel).build()?;
        Case::new([1, 130, 140, 44], [false, true]).assert_exact(&engine)?;
        Case::new([1, 30, 140, 44], [true, false]).assert_exact(&engine)?;
    }
    Ok(())
}
