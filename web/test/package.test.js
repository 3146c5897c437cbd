// The package in Chromium. Each test's body runs in the page.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";

import { open, serve, WEB } from "./browser.js";

let server;
before(async () => (server = await serve()));
after(() => server.close());

/** Opens a page for a suite. The result runs a function there, on the package and an engine. */
function inPage(options, engineOptions) {
  let visit;
  before(async () => {
    visit = await open(`${server.url}test/blank.html`, options);
    await visit.page.evaluate(async (options) => {
      globalThis.wgfuse = await import("/dist/index.js");
      globalThis.engine = await globalThis.wgfuse.Engine.create(options);
      globalThis.f32 = (...values) => new Float32Array(values);
      globalThis.messageOf = async (call) => {
        try {
          await call();
        } catch (error) {
          return error instanceof Error ? error.message : "not an Error";
        }
        return "no error";
      };
    }, engineOptions);
  });
  after(() => visit.close());
  return async (body, argument) => {
    const result = await visit.page.evaluate(
      `(${body})({ ...wgfuse, engine }, ${JSON.stringify(argument)})`,
    );
    assert.deepEqual(
      visit.noise.splice(0).filter((line) => !options.allowed?.test(line)),
      [],
    );
    return result;
  };
}

/* global f32, messageOf */

function assertClose(got, want) {
  assert.equal(got.length, want.length);
  want.forEach((value, i) => assert.ok(Math.abs(got[i] - value) <= 1e-6, `${got} is not ${want}`));
}

/** What must hold on WebGPU and on the fallback alike. */
function everywhere(run, backend) {
  test("the built-in checks pass", async () => {
    const { ran, results } = await run(async ({ engine }) => ({
      results: await Array.fromAsync(engine.check()),
      ran: [engine.backend, engine.dispatches > 0],
    }));
    assert.deepEqual(ran, [backend, backend === "wgpu"]);
    assert.ok(results.length > 15);
    assert.deepEqual(
      results.filter(({ passed }) => !passed),
      [],
    );
  });

  test("the recorded cases pass, and a wrong one fails", async () => {
    const folder = join(WEB, "../tests/cases");
    const names = readdirSync(folder).filter((name) => name.endsWith(".safetensors"));
    const files = names.map((name) => [name, readFileSync(join(folder, name)).toString("latin1")]);
    files.push(["wrong", files[0][1].replace('maximize\\": false', 'maximize\\": true ')]);
    const results = await run(async ({ engine }, files) => {
      const bytes = (text) => Uint8Array.from(text, (character) => character.charCodeAt(0));
      return Promise.all(files.map(([name, text]) => engine.checkCase(name, bytes(text))));
    }, files);
    assert.ok(names.length >= 25);
    assert.deepEqual(
      results.filter(({ passed }) => !passed).map(({ name }) => name),
      ["wrong"],
    );
  });

  test("the scorer's edge cases", async () => {
    const found = await run(async ({ engine, Dictionary }) => {
      const search = async (atoms, rows, top, { width = 1, ...options } = {}) => {
        const dictionary = new Dictionary(engine, Float32Array.from(atoms), { width, ...options });
        const best = await dictionary.search(Float32Array.from(rows), { top, by: "magnitude" });
        if (best.backend !== engine.backend) throw new Error(best.route);
        return Array.from(best.counts, (count, row) => [
          ...best.atoms.subarray(row * best.stride, row * best.stride + count),
        ]);
      };
      const range = (length, value) => Array.from({ length }, (_, i) => value(i));
      const lastWins = (count, width) =>
        search(
          range(count * width, (i) => (i === count * width - 1 ? 2 : 1)),
          range(width, () => 1),
          1,
          { width },
        );
      const many = await search(
        [1, 0, 0, 1],
        range(2 * 65537, (i) => (i === 2 * 65537 - 1 ? 2 : 1)),
        1,
        { width: 2 },
      );
      return {
        ties: await search([3, 2, -3, 2], [1], 3),
        nan: await search([NaN, 1, 9], [1, NaN], 2),
        padding: [
          await search([1, 2, 3], [1], 6),
          await search([], [1], 2),
          await search([1], [], 2),
        ],
        bucket: await search(
          range(20000, (j) => 1 + j * 2 ** -23),
          [1],
          2048,
        ),
        equal: await search(
          range(9000, () => 1),
          [1],
          257,
        ),
        edges: [await lastWins(257, 769), await lastWins(1025, 3), await lastWins(8193, 1)],
        many: [many.length, many.findIndex(([atom]) => atom === 1)],
        bias: await search([0.5, 0.9], [1], 1, { bias: f32(2 ** 24, 2 ** 24) }),
        mask: await search([1, 2, 3], [1], 3, { mask: Uint8Array.of(0, 0, 1) }),
      };
    });
    assert.deepEqual(found, {
      ties: [[0, 2, 1]],
      nan: [[2, 1], []],
      padding: [[[2, 1, 0]], [[]], []],
      bucket: [Array.from({ length: 2048 }, (_, i) => 19999 - i)],
      equal: [Array.from({ length: 257 }, (_, i) => i)],
      edges: [[[256]], [[1024]], [[8192]]],
      many: [65537, 65536],
      bias: [[0]],
      mask: [[1, 0]],
    });
  });

  test("the guard, a schedule, an edit and a checkpoint", async () => {
    const { weights, report, resumed, edited } = await run(
      async ({ engine, Params, Optimizer, lrFactor }) => {
        const params = new Params(engine, { a: [1], b: [2, 1] });
        const groups = { slow: { tensors: ["b"], rule: { name: "sgd", lr: 1, momentum: 0.5 } } };
        const options = {
          rule: { name: "sgd", lr: 2 },
          groups,
          clipNorm: 1,
          lossScale: { initial: 4 },
        };
        const optimizer = new Optimizer(params, options);
        optimizer.setLrFactor(lrFactor({ warmUp: 2 }, 0));
        params.gradient("b").write(f32(8, 0));
        for (const gradient of [Infinity, 6]) {
          params.gradient("a").write(f32(gradient));
          optimizer.step();
        }
        const read = async (params) => [
          ...(await params.weights("a").read()),
          ...(await params.weights("b").read()),
        ];
        const [weights, report, saved] = [
          await read(params),
          await optimizer.report(),
          await optimizer.checkpoint(),
        ];

        const copy = Params.forCheckpoint(engine, saved);
        Optimizer.fromCheckpoint(copy, saved).step(["a"]);
        const old = params.weights("b");
        optimizer.edit({ rebuild: { b: [null, { copy: 0 }, 0] } });
        return {
          weights,
          report,
          resumed: await read(copy),
          edited: [Number(old.stale), ...(await read(params))],
        };
      },
    );
    assertClose(weights, [-0.6, -0.4, 0]);
    assertClose(resumed, [-0.6, -0.6, 0]);
    assertClose(edited, [1, -0.6, 0, -0.4, -0.4]);
    assertClose(
      [report.gradientNorm, report.lossScale, report.applied, report.skipped],
      [5, 2, 1, 1],
    );
  });

  test("compact state, half gradients and a half copy", async () => {
    const { copy, precisions, bytes } = await run(async ({ engine, Params, Optimizer }) => {
      const params = new Params(engine, { w: { shape: [4096], gradientPrecision: "bf16" } });
      const optimizer = new Optimizer(params, {
        rule: { name: "adam", lr: 0.1 },
        state: "int8",
        halfCopy: "f16",
      });
      const [gradient, copy] = [params.gradient("w"), optimizer.halfCopy("w")];
      gradient.write(new Float32Array(4096).fill(3));
      optimizer.step();
      return {
        copy: [...new Set(await copy.read())],
        precisions: [gradient.precision, copy.precision],
        bytes: (await optimizer.checkpoint()).length,
      };
    });
    assert.deepEqual([copy, precisions], [[-1638 / 2 ** 14], ["bf16", "f16"]]);
    assert.ok(bytes < 6.6 * 4096);
  });

  test("the trainer learns, resumes bit for bit, and hands over its model", async () => {
    const { first, last, same, counts } = await run(async ({ engine, Trainer, Autoencoder }) => {
      const batch = Float32Array.from({ length: 64 * 6 }, (_, i) => Math.sin(i * i));
      const optimizer = { rule: { name: "adam", lr: 0.03 } };
      const trainer = new Trainer(engine, { atoms: 24, width: 6, top: 2, optimizer });
      trainer.step(batch);
      const [first, saved] = await Promise.all([trainer.metrics(), trainer.checkpoint()]);
      const both = [trainer, Trainer.fromCheckpoint(engine, saved)];
      for (let step = 0; step < 30; step++) both.forEach((each) => each.step(batch));
      const [a, b] = await Promise.all(both.map((each) => each.checkpoint()));
      const model = Autoencoder.fromFiles(engine, (await trainer.autoencoder()).files());
      const { counts } = await model.encode(batch);
      return {
        first,
        last: await trainer.metrics(),
        same: a.join() === b.join(),
        counts: [...counts],
      };
    });
    assert.ok(last.fvu < 0.5 * first.fvu && same, `${first.fvu} fell to ${last.fvu}`);
    assert.ok(counts.length === 64 && counts.every((count) => count === 1 || count === 2));
  });

  test("calls may overlap, and outlive their handle", async () => {
    const result = await run(async ({ engine, Dictionary, Params }) => {
      const [dictionary, row] = [new Dictionary(engine, f32(1, 2), { width: 1 }), f32(1)];
      const best = () =>
        dictionary.search(row, { top: 1, by: "value" }).then(({ scores }) => scores[0]);
      const calls = [
        best(),
        dictionary.update(0, f32(5)),
        best(),
        messageOf(() => dictionary.update(2, row)),
        best(),
      ];
      row[0] = 100;
      dictionary.dispose();
      const tensor = new Params(engine, { w: [1] }).weights("w");
      tensor.write(f32(7));
      calls.push(
        tensor.read().then(([value]) => value),
        messageOf(best),
      );
      tensor.write(f32(8));
      tensor.dispose();
      tensor.dispose();
      return Promise.all([...calls, messageOf(() => tensor.read())]);
    });
    assert.deepEqual(result, [
      2,
      undefined,
      5,
      "1 atoms from 2 on do not fit among 2",
      5,
      7,
      "the dictionary has been disposed of",
      "the tensor has been disposed of",
    ]);
  });

  test("bad input is an Error that names its cause", async () => {
    const messages = await run(
      async ({ engine, Engine, Dictionary, Optimizer, Params, Trainer }) => {
        const [params, rule] = [new Params(engine, { w: [2] }), { name: "adam", lr: 0.1 }];
        const dictionary = new Dictionary(engine, f32(1, 2), { width: 2 });
        const calls = {
          "betas must be": () => new Optimizer(params, { rule: { ...rule, betas: [1, 0.5] } }),
          'no setting "momentum"': () =>
            new Optimizer(params, { rule: { ...rule, momentum: 0.9 } }),
          "clipNorm must be finite": () => new Optimizer(params, { rule, clipNorm: NaN }),
          "unknown field `clip`": () => new Optimizer(params, { rule, clip: 1 }),
          'no tensor named "v"': () => params.weights("v"),
          "has 2 elements, not 1": () => params.weights("w").write(f32(1)),
          "must be a Float32Array": () => params.weights("w").write([1, 2]),
          "`-1`": () => new Params(engine, { w: [-1] }),
          "too large": () => new Params(engine, { w: [2 ** 31, 2 ** 31] }),
          "rows of width 2": () => dictionary.search(f32(1), { top: 1, by: "value" }),
          "top must be": () => dictionary.search(f32(1, 1), { top: 0, by: "value" }),
          "the checkpoint:": () => Trainer.fromCheckpoint(engine, new Uint8Array(9)),
          "backend must be": () => Engine.create({ backend: "metal" }),
        };
        return Promise.all(
          Object.entries(calls).map(async ([part, call]) => [part, await messageOf(call)]),
        );
      },
    );
    assert.deepEqual(
      messages.filter(([part, message]) => !message.includes(part)),
      [],
    );
  });
}

describe("on WebGPU", () => {
  const run = inPage({}, { backend: "wgpu" });
  everywhere(run, "wgpu");

  test("every shader variant compiles", async () => {
    const folder = join(WEB, "../target/shaders");
    const shaders = readdirSync(folder).map((name) => [
      name,
      readFileSync(join(folder, name), "utf8"),
    ]);
    assert.ok(shaders.length > 1000);
    const complaints = await run(async ({ engine: { device } }, shaders) => {
      const each = shaders.map(async ([name, code]) => {
        const module = device.createShaderModule({ code });
        if (name.startsWith("common"))
          await device.createComputePipelineAsync({ layout: "auto", compute: { module } });
        return (await module.getCompilationInfo()).messages.map(
          ({ message }) => `${name}: ${message}`,
        );
      });
      return (await Promise.all(each)).flat();
    }, shaders);
    assert.deepEqual(complaints, []);
  });

  test("tensors interleaved in the page's buffer", async () => {
    const values = await run(async ({ engine, Buffer, Dictionary, Optimizer, Params, Tensor }) => {
      const buffer = new Buffer(engine, 4 * 14);
      engine.device.queue.writeBuffer(
        buffer.gpuBuffer,
        0,
        f32(9, 1, 2, 3, 1, 1, 1, 9, 4, 5, 2, 2, 9, 9),
      );
      const at = (element) => ({ buffer, offset: 4 * element });
      const params = new Params(engine, {
        a: { shape: [3], weights: at(1), gradient: at(4) },
        b: { shape: [2], weights: at(8), gradient: at(10) },
      });
      new Optimizer(params, { rule: { name: "sgd", lr: 0.5 }, zeroGradients: true }).step();
      const atoms = new Dictionary(engine, Tensor.inBuffer([3, 1], at(1)));
      const { scores } = await atoms.search(f32(2), { top: 1, by: "value" });
      return [...(await Tensor.inBuffer([14], at(0)).read()), ...scores];
    });
    assert.deepEqual(values, [9, 0.5, 1.5, 2.5, 0, 0, 0, 9, 3, 4, 0, 0, 9, 9, 5]);
  });

  test("the page's own gradient shader, with a feature and a limit of its choice", async () => {
    const { weights, granted, refusal } = await run(async ({ Engine, Optimizer, Params }) => {
      const requiredLimits = { maxStorageBuffersPerShaderStage: 10 };
      const engine = await Engine.create({ requiredFeatures: ["timestamp-query"], requiredLimits });
      const [{ device }, params] = [engine, new Params(engine, { other: [5], w: [3] })];
      const optimizer = new Optimizer(params, { rule: { name: "sgd", lr: 0.5 }, lossScale: 64 });
      const code = `
        @group(0) @binding(0) var<storage, read> weights: array<f32>;
        @group(0) @binding(1) var<storage, read_write> gradient: array<f32>;
        @group(0) @binding(2) var<storage, read> scale: f32;
        @compute @workgroup_size(3) fn main(@builtin(local_invocation_index) i: u32) {
          gradient[i] = scale * (weights[i] - f32(i));
        }`;
      const pipeline = device.createComputePipeline({
        layout: "auto",
        compute: { module: device.createShaderModule({ code }) },
      });
      const pieces = [
        ...params.weights("w").pieces(),
        ...params.gradient("w").pieces(),
        ...optimizer.lossScale().pieces(),
      ];
      const entries = pieces.map((resource, binding) => ({ binding, resource }));
      const bindGroup = device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
      for (let step = 0; step < 3; step++) {
        const encoder = device.createCommandEncoder();
        const pass = encoder.beginComputePass();
        pass.setPipeline(pipeline);
        pass.setBindGroup(0, bindGroup);
        pass.dispatchWorkgroups(1);
        pass.end();
        device.queue.submit([encoder.finish()]);
        optimizer.step();
      }
      const weights = [...(await params.weights("w").read())];
      engine.dispose();
      const refusal = await messageOf(() =>
        Engine.create({ requiredLimits: { maxBindGroups: 999 } }),
      );
      return { weights, granted: device.features.has("timestamp-query"), refusal };
    });
    assert.deepEqual([weights, granted], [[0, 0.875, 1.75], true]);
    assert.match(refusal, /maxBindGroups/);
  });

  test("a lost device is an error, and a disposed engine ends its handles", async () => {
    const [lost, ended] = await run(async ({ Engine, Params }) => {
      const engine = await Engine.create({ backend: "wgpu" });
      const tensor = new Params(engine, { w: [1] }).weights("w");
      engine.device.destroy();
      const lost = await messageOf(() => tensor.read());
      engine.dispose();
      return [lost, await messageOf(() => tensor.write(f32(1)))];
    });
    assert.match(lost, /the device failed/);
    assert.equal(ended, "the engine has been disposed of");
  });
});

describe("without WebGPU", () => {
  const run = inPage({ webgpu: false, allowed: /WebGPU|adapter/ }, {});
  everywhere(run, "cpu");

  test("it says why, and WebGPU by name is an error", async () => {
    const [description, reason, refusal] = await run(async ({ engine, Engine }) => [
      engine.description,
      engine.fallbackReason,
      await messageOf(() => Engine.create({ backend: "wgpu" })),
    ]);
    assert.equal(description, "cpu (wasm SIMD)");
    assert.match(reason, /WebGPU/);
    assert.match(refusal, /no adapter/);
  });
});
