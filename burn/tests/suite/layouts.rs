//! Tensors whose elements do not simply fill their memory in order.

use burn::{module::Param, optim::GradientsParams, prelude::*};

use crate::common::*;

/// Steps `weights` by `gradient`, and expects the difference of their values.
#[track_caller]
fn check<const D: usize>(start: Tensor<D>, gradient: Tensor<D>) {
    let mut model = Param::from_tensor(start.clone().detach());
    let mut gradients = GradientsParams::new();
    gradients.register(model.id, gradient.clone().inner());
    sgd(&model).step(&mut model, &gradients).unwrap();

    let [start, gradient] = [start, gradient].map(Tensor::into_data);
    let expected: Vec<_> =
        start.iter::<f32>().zip(gradient.iter::<f32>()).map(|(w, g)| w - g).collect();
    assert_close(&weights(&model), &expected, 0.0);
}

#[test]
fn transposed() {
    check(noise([3, 5], 0).transpose(), noise([5, 3], 1));
    check(noise([5, 3], 0), noise([3, 5], 1).transpose());
    check(noise([2, 3, 4], 0).permute([2, 0, 1]), noise([3, 4, 2], 1).permute([1, 2, 0]));
}

#[test]
fn broadcast() {
    check(noise([1, 5], 0).expand([3, 5]), noise([3, 1], 1).expand([3, 5]));
}

#[test]
fn sliced() {
    // burn makes a view only where the offset is aligned, so try both kinds.
    for start in [1, 64] {
        check(noise([200], 0).narrow(0, start, 64), noise([200], 1).narrow(0, start, 64));
        check(noise([3, 128], 0).narrow(1, start, 64), noise([3, 128], 1).narrow(1, start, 64));
    }
}

#[test]
fn an_empty_tensor_stops_no_other() {
    let mut model = Two::new(&[], &[5.0]);
    let mut gradients = GradientsParams::new();
    gradients.register(model.a.id, vector(&[]).inner());
    gradients.register(model.b.id, vector(&[1.0]).inner());
    sgd(&model).step(&mut model, &gradients).unwrap();
    assert_eq!((model.a.dims(), weights(&model.b)), ([0], vec![4.0]));
}
