//! burn holds work back, on a stream for each thread, and reuses memory as soon as it is free.

use std::thread;

use burn::prelude::*;

use crate::common::*;

#[test]
fn steps_need_no_readback_between_them() {
    let mut model = Two::new(&[1.0; 1000], &[1.0; 1000]);
    let mut optimizer = sgd(&model);
    let mut litter = Vec::new();
    for step in 0..50 {
        // Each gradient depends on the step before.
        let gradients = gradients(&model, (model.a.val().square() + model.b.val()).sum());
        optimizer.step(&mut model, &gradients).unwrap();
        drop(gradients);
        // An upload and a kernel, which may take the memory that has just been freed.
        litter.push(vector(&[step as f32; 1000]) + 1.0);
    }
    assert_eq!(weights(&model), [[1.0; 1000], [-49.0; 1000]].concat());
    for (step, tensor) in litter.into_iter().enumerate() {
        assert!(tensor.into_data().iter::<f32>().all(|value| value == step as f32 + 1.0));
    }
}

#[test]
fn gradients_and_steps_may_come_from_other_threads() {
    let mut model = Two::new(&[1.0; 100], &[1.0; 100]);
    let mut optimizer = sgd(&model);
    for _ in 0..5 {
        let copy = model.clone();
        let backward = move || gradients(&copy, (copy.a.val().square() + copy.b.val()).sum());
        let gradients = thread::spawn(backward).join().unwrap();
        let (optimizer, model) = (&mut optimizer, &mut model);
        thread::scope(|scope| {
            scope.spawn(move || optimizer.step(model, &gradients).unwrap()).join()
        })
        .unwrap();
    }
    assert_eq!(weights(&model.valid()), [[-1.0; 100], [-4.0; 100]].concat());
}
