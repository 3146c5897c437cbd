// What a page needs to train a network of its own. Each test's body runs in the page.

/* global f32, messageOf, valuesOf -- package.test.js puts them in the page. */

import assert from "node:assert/strict";
import { test } from "node:test";

export function networkEverywhere(run) {
  test("a linear layer's products pass the gradient check, and a wrong one fails", async () => {
    const [right, wrong, thrown, weights] = await run(async (wgfuse) => {
      const { engine, checkGradients, Matmul, Params, Tensor } = wgfuse;
      const params = new Params(engine, { w: [2, 3] });
      const [w, x, y] = [params.weights("w"), ...[3, 2].map((n) => Tensor.zeros(engine, [2, n]))];
      w.write(f32(1, -2, 0.5, 3, 0, 1));
      x.write(f32(1, 2, 3, -1, 0, 2));
      const forward = new Matmul(x, w, y, { transposeB: true });
      const check = (alpha) => {
        const options = { transposeA: true, alpha, beta: 1 };
        const backward = new Matmul(y, x, params.gradient("w"), options);
        return checkGradients(params, async () => {
          forward.run();
          backward.run();
          return (await y.read()).reduce((sum, each) => sum + each * each, 0);
        });
      };
      const results = [await check(2), await check(1)];
      const throwing = () => checkGradients(params, () => Promise.reject(new Error("its own")));
      return [...results, await messageOf(throwing), await valuesOf(w)];
    });
    assert.equal(right.passed, true, right.detail);
    assert.match(wrong.detail, /the gradient of "w"\[\d\] is/);
    assert.deepEqual([wrong.passed, thrown, weights], [false, "its own", ["1 -2 0.5 3 0 1"]]);
  });

  test("rows with a gradient in fixed point are stepped, and columns are edited", async () => {
    const got = await run(async ({ engine, Optimizer, Params }) => {
      const params = new Params(engine, { w: { shape: [2, 2], gradientPrecision: "i32" } });
      const rule = { name: "sgd", lr: 1, weightDecay: 0.5 };
      const sgd = new Optimizer(params, { rule, lossScale: 4 });
      await sgd.warmUp();
      params.weights("w").write(f32(2, 4, 6, 8));
      params.gradient("w").write(f32(0, 0, 0, 8));
      sgd.step({ rows: { w: "withGradient" } });
      params.gradient("w").clear();
      sgd.edit({ rebuildColumns: { w: [1, null, { copy: 0 }] } });
      return valuesOf(params.weights("w"), params.gradient("w"));
    });
    assert.deepEqual(got, ["4 0 2 2 0 3", "0 0 0 0 0 0"]);
  });

  test("a bad product or check is refused", async () => {
    const messages = await run(({ engine, checkGradients, Matmul, Params, Tensor }) => {
      const [a, c] = [2, 3].map((n) => Tensor.zeros(engine, [n, n]));
      const params = new Params(engine, { w: [1] });
      const calls = [
        () => new Matmul(a, a, c),
        () => new Matmul(a, a, f32(1)),
        () => new Matmul(a, a, c, { transposeA: 1 }),
        () => new Matmul(a, a, c, { transpose: true }),
        () => checkGradients(params, () => "1"),
      ];
      return Promise.all(calls.map(messageOf));
    });
    const wanted = [/does not make/, /Tensors/, /transposeA/, /unknown field/, /as a number/];
    wanted.forEach((pattern, index) => assert.match(messages[index], pattern));
  });
}

export function networkOnWebGpu(run) {
  test("the page's shader scatters into a model that is bound whole", async () => {
    const got = await run(async ({ engine, Params, scatterWgsl }) => {
      const { device } = engine;
      const params = new Params(engine, { a: [3], b: { shape: [2], gradientPrecision: "i32" } });
      params.weights("b").write(f32(3, 1e8));
      const { weights, gradients, offsets } = params.whole();
      const code = `${scatterWgsl("sums")}
        @group(0) @binding(0) var<storage, read> weights: array<f32>;
        @group(0) @binding(1) var<storage, read_write> sums: array<atomic<i32>>;
        @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) i: u32) {
          scatter_sums(${offsets.b.gradient} + i % 2, weights[${offsets.b.weights} + i % 2]);
        }`;
      const compute = { module: device.createShaderModule({ code }) };
      const pipeline = device.createComputePipeline({ layout: "auto", compute });
      const entries = [weights, gradients].map((resource, binding) => ({ binding, resource }));
      const layout = pipeline.getBindGroupLayout(0);
      const encoder = device.createCommandEncoder();
      const pass = encoder.beginComputePass();
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, device.createBindGroup({ layout, entries }));
      pass.dispatchWorkgroups(1);
      pass.end();
      device.queue.submit([encoder.finish()]);
      return valuesOf(params.gradient("a"), params.gradient("b"));
    });
    assert.deepEqual(got, ["0 0 0", "96 Infinity"]);
  });
}
