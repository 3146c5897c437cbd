// The package in Chromium. Each test's body runs in the page.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";

import { open, serve, WEB } from "./browser.js";
import { everywhere } from "./everywhere.js";
import { networkOnWebGpu } from "./network.js";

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
      // Each tensor or array, which may be awaited, as its numbers with spaces between.
      globalThis.valuesOf = (...all) =>
        Promise.all(all.map(async (each) => (await (each.read?.() ?? each)).join(" ")));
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

/* global f32, messageOf, valuesOf */

describe("on WebGPU", () => {
  const run = inPage({}, { backend: "wgpu" });
  everywhere(run, "wgpu");
  networkOnWebGpu(run);

  test("the shader variants compile", async () => {
    const folder = join(WEB, "../target/shaders");
    const shaders = readdirSync(folder)
      .filter((name) => name.endsWith(".wgsl"))
      .map((name) => [name, readFileSync(join(folder, name), "utf8")]);
    assert.ok(shaders.length > 100);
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

  test("many rows are screened only on a GPU that multiplies bytes", async () => {
    const [apple, nvidia] = await run(async ({ Dictionary, Engine }) => {
      const { prototype } = globalThis.GPUAdapterInfo;
      const real = Object.getOwnPropertyDescriptor(prototype, "vendor");
      const numbers = (length, seed) =>
        Float32Array.from({ length }, () => ((seed = (seed * 48271) % 2147483647) % 19) - 9);
      const results = [];
      for (const vendor of ["apple", "nvidia"]) {
        Object.defineProperty(prototype, "vendor", { get: () => vendor });
        const engine = await Engine.create({ backend: "wgpu" });
        Object.defineProperty(prototype, "vendor", real);
        const dictionary = new Dictionary(engine, numbers(16384 * 256, 1), { width: 256 });
        const found = await dictionary.search(numbers(256 * 256, 2), { top: 3 });
        results.push([engine.counters().dispatches, [...found.atoms, ...found.scores]]);
        engine.dispose();
      }
      return results;
    });
    assert.deepEqual(nvidia[1], apple[1]);
    assert.ok(nvidia[0] > apple[0], "only the screen has further dispatches");
  });

  test("tensors interleaved in the page's buffer", async () => {
    const values = await run(
      async ({ engine, DeviceBuffer, Dictionary, Optimizer, Params, Tensor }) => {
        const buffer = new DeviceBuffer(engine, 4 * 14);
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
        const atoms = new Dictionary(engine, Tensor.fromBuffer([3, 1], at(1)));
        const { scores } = await atoms.search(f32(2), { top: 1, by: "value" });
        return [...(await Tensor.fromBuffer([14], at(0)).read()), ...scores];
      },
    );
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

  test("the page's shader writes a mask and the sources of a rebuild", async () => {
    const got = await run(async ({ engine, DeviceBuffer, Optimizer, Params, Tensor }) => {
      const [{ device }, buffer] = [engine, new DeviceBuffer(engine, 4 * 20)];
      const at = (word) => ({ buffer, offset: 4 * word });
      const params = new Params(engine, {
        own: [3],
        placed: { shape: [3], weights: at(0), gradient: at(3) },
      });
      const sgd = new Optimizer(params, { rule: { name: "sgd", lr: 1, momentum: 0.5 } });
      for (const name of params.names) params.gradient(name).write(f32(1, 2, 3));
      const mask = Tensor.zeros(engine, [3]);
      const sources = Tensor.fromBuffer([4], { buffer: new DeviceBuffer(engine, 16) });
      const code = `
        @group(0) @binding(0) var<storage, read_write> mask: array<u32>;
        @group(0) @binding(1) var<storage, read_write> sources: array<u32>;
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) {
          if i < 3 { mask[i] = u32(i != 1); }
          sources[i] = array(2u, 0x80000002u, 0xffffffffu, 0u)[i];
        }`;
      const pipeline = device.createComputePipeline({
        layout: "auto",
        compute: { module: device.createShaderModule({ code }) },
      });
      const pieces = [...mask.pieces(), ...sources.pieces()];
      const entries = pieces.map((resource, binding) => ({ binding, resource }));
      const encoder = device.createCommandEncoder();
      const pass = encoder.beginComputePass();
      pass.setPipeline(pipeline);
      pass.setBindGroup(
        0,
        device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries }),
      );
      pass.dispatchWorkgroups(1);
      pass.end();
      device.queue.submit([encoder.finish()]);

      const read = () =>
        valuesOf(
          ...params.names.flatMap((name) => [
            params.weights(name),
            sgd.readMoment(name, "momentum_buffer"),
          ]),
        );
      sgd.step({ rows: { own: mask, placed: mask } });
      const stepped = await read();
      device.queue.writeBuffer(buffer.gpuBuffer, 4 * 8, f32(5, 6, 7, 8));
      const placed = { rows: sources, shape: [4], weights: at(8), gradient: at(12) };
      sgd.edit({ rebuild: { own: sources, placed } });
      return [stepped, await read()];
    });
    assert.deepEqual(got, [
      ["-1 0 -3", "1 0 3", "-1 0 -3", "1 0 3"],
      ["-3 -3 0 -1", "3 0 0 1", "5 6 7 8", "3 0 0 1"],
    ]);
  });

  test("bf16 weights take whole words of the page's buffer, also when rebuilt", async () => {
    const got = await run(async ({ engine, DeviceBuffer, Optimizer, Params, Tensor }) => {
      const buffer = new DeviceBuffer(engine, 4 * 8);
      const at = (word) => ({ buffer, offset: 4 * word });
      const form = { shape: [3], weightPrecision: "bf16" };
      const params = new Params(engine, { w: { ...form, weights: at(0), gradient: at(2) } });
      const sgd = new Optimizer(params, { rule: { name: "sgd", lr: 1 } });
      params.weights("w").write(f32(2, 4, 8));
      params.gradient("w").write(f32(1, 2, 4));
      sgd.step();
      const words = new Uint32Array((await Tensor.fromBuffer([2], at(0)).read()).buffer);
      sgd.edit({
        rebuild: { w: { ...form, shape: [2], rows: [2, 0], weights: at(7), gradient: at(5) } },
      });
      return [[...words], params.weights("w").precision, params.weights("w").pieces()[0].size];
    });
    assert.deepEqual(got, [[0x4000_3f80, 0x4080], "bf16", 4]);
  });

  test("a prepared step on compact arrays in the page's buffer equals an optimizer", async () => {
    const got = await run(async ({ engine, DeviceBuffer, Optimizer, Params, Prepared }) => {
      const results = [];
      for (const state of ["bf16", "int8"]) {
        const w = { shape: [4097], weightPrecision: "bf16", gradientPrecision: "f16" };
        const options = { rule: { name: "adam", lr: 0.1 }, state, clipNorm: 1 };
        const prepared = new Prepared(engine, { w }, options);
        const [halves, { bytes }] = [2 * 4098, prepared.momentFormat("w")];
        const buffer = new DeviceBuffer(engine, 2 * halves + 2 * bytes);
        const offsets = [0, halves, 2 * halves, 2 * halves + bytes];
        const [weights, gradient, ...moments] = offsets.map((offset) => ({ buffer, offset }));
        const both = [
          new Params(engine, { w }),
          new Params(engine, { w: { ...w, weights, gradient } }),
        ];
        const adam = new Optimizer(both[0], options);
        for (let count = 0; count < 3; count++) {
          const values = Float32Array.from({ length: 4097 }, (_, i) => Math.sin(i + count));
          for (const params of both) params.gradient("w").write(values);
          adam.step();
          prepared.step({ w: { count, weights, gradient, moments } });
        }
        const [want, got] = await Promise.all(both.map((params) => params.weights("w").read()));
        const late = { buffer, offset: offsets[3] + 4 };
        const refusal = await messageOf(() =>
          prepared.step({ w: { count: 3, weights, gradient, moments: [moments[0], late] } }),
        );
        results.push([
          got.join() === want.join(),
          got[1] < 0,
          /exp_avg_sq.*past the end/.test(refusal),
        ]);
      }
      return results;
    });
    assert.deepEqual(got, Array(2).fill([true, true, true]));
  });

  test("a prepared step advances counts in the page's buffer, unless it is skipped", async () => {
    const got = await run(async ({ engine, DeviceBuffer, Prepared, Tensor }) => {
      const prepared = new Prepared(engine, { b: [1], w: [1] }, { rule: { name: "adam", lr: 1 } });
      const [weights, gradient, m, v, skip] = [0, 1, 2, 3, 4].map(() => Tensor.zeros(engine, [1]));
      const w = { weights, gradient, moments: [m, v] };
      const counts = { buffer: new DeviceBuffer(engine, 24), offset: 8 };
      gradient.write(f32(3));
      for (const flag of [0, 1, 0]) {
        skip.write(f32(flag));
        prepared.step({ w }, { counts, skip });
      }
      const refusals = [
        await messageOf(() => prepared.step({ w: { ...w, count: 2 } }, { counts })),
        await messageOf(() => prepared.step({ w }, { counts: skip })),
        await messageOf(() => prepared.step({ w }, { counts: { ...counts, offset: 16 } })),
      ];
      const words = new Uint32Array((await Tensor.fromBuffer([4], counts).read()).buffer);
      return { weights: [...(await weights.read())], counts: [...words], refusals };
    });
    assert.deepEqual(got.counts, [0, 0, 2, 0]);
    assert.ok(Math.abs(got.weights[0] + 2) < 1e-5, `${got.weights}`);
    assert.match(
      got.refusals.join("\n"),
      /besides the step's counts\n.*buffer, offset.*\n.*past the end/,
    );
  });

  test("a read of a buffer that is gone rejects, and a buffer's place is checked", async () => {
    const messages = await run(async ({ DeviceBuffer, Engine, Tensor }) => {
      const engine = await Engine.create({ backend: "wgpu" });
      const buffer = new DeviceBuffer(engine, 8);
      const tensor = Tensor.fromBuffer([2], { buffer });
      const misnamed = await messageOf(() => Tensor.fromBuffer([1], { buffer, byteOffset: 4 }));
      tensor.write(f32(1, 2));
      buffer.dispose();
      const mapped = await messageOf(() => new DeviceBuffer(engine, 8, GPUBufferUsage.MAP_READ));
      return [misnamed, mapped, await messageOf(() => tensor.read())].join("\n");
    });
    assert.match(messages, /byteOffset.*\nusage must be.*\n.*destroyed/);
  });

  test("working memory that the device refused is not used again", async () => {
    const [refused, best] = await run(async ({ Dictionary, Engine }) => {
      const engine = await Engine.create({ backend: "wgpu" });
      const dictionary = new Dictionary(engine, f32(1, 3, 2), { width: 1 });
      const search = () => dictionary.search(f32(1), { top: 1, by: "value" });
      engine.device.createBuffer = function (descriptor) {
        const usage = descriptor.label.includes("candidates") ? 0 : descriptor.usage;
        return GPUDevice.prototype.createBuffer.call(this, { ...descriptor, usage });
      };
      const refused = await messageOf(search);
      delete engine.device.createBuffer;
      return [refused, [...(await search()).atoms]];
    });
    assert.match(refused, /the device failed/);
    assert.deepEqual(best, [1]);
  });

  test("buffers are destroyed once done with, unless the page may have bound them", async () => {
    const [settled, later, left] = await run(async ({ Dictionary, Engine, Params, Trainer }) => {
      const [engine, live] = [await Engine.create({ backend: "wgpu" }), new Set()];
      engine.device.createBuffer = function (descriptor) {
        const buffer = GPUDevice.prototype.createBuffer.call(this, descriptor);
        buffer.destroy = () => live.delete(buffer) && GPUBuffer.prototype.destroy.call(buffer);
        live.add(buffer);
        return buffer;
      };
      const values = Float32Array.from({ length: 64 }, (_, i) => Math.sin(i));
      const work = async () => {
        const dictionary = new Dictionary(engine, values, { width: 4, cosine: true });
        const trainer = new Trainer(engine, { atoms: 8, width: 4, top: 2 });
        trainer.step(values);
        await Promise.all([dictionary.search(values, { top: 2, by: "value" }), trainer.metrics()]);
        for (const handle of [dictionary, trainer]) handle.dispose();
        return live.size;
      };
      const settled = await work();
      for (let turn = 0; turn < 3; turn++) await work();
      const later = await work();

      const params = new Params(engine, { w: [4] });
      const tensor = params.weights("w");
      const [{ buffer }] = tensor.pieces();
      for (const handle of [tensor, params]) handle.dispose();
      return [settled, later, [live.has(buffer), live.size - later]];
    });
    assert.deepEqual([later, left], [settled, [true, 1]]);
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

test("in Node it runs on the CPU, and says why a module would not load", async () => {
  const { Engine } = await import("../dist/index.js");
  const absent = import.meta.resolve("./absent.wasm");
  await assert.rejects(
    Engine.create({ wasm: absent }),
    /could not be loaded from .*absent.wasm: ENOENT/,
  );
  assert.equal((await Engine.create()).backend, "cpu");
  await assert.rejects(Engine.create({ backend: "wgpu" }), { kind: "unavailable" });
});

describe("the search entry", () => {
  const run = inPage({}, { backend: "cpu" });

  for (const backend of ["cpu", "wgpu"]) {
    test(`gives the main entry's results and files, on ${backend}`, async () => {
      const [main, small, names] = await run(async (whole, backend) => {
        const search = await import("/dist/search.js");
        const atoms = Float32Array.from({ length: 2000 * 16 }, (_, i) =>
          Math.round(9 * Math.sin(i * i)),
        );
        const ids = Array.from({ length: 2000 }, (_, i) => 2 ** 40 + i);
        const use = async ({ Engine, Dictionary, Tensor }) => {
          const engine = await Engine.create({ backend });
          const built = new Dictionary(engine, atoms, { width: 16, metric: "distance", ids });
          await built.remove(ids.slice(0, 1));
          await built.setMetadata({ a: 1 });
          const file = await built.toBytes();
          const [store, rows] = [
            Dictionary.fromBytes(engine, file),
            Tensor.zeros(engine, [20, 16]),
          ];
          rows.write(atoms.subarray(0, 320));
          const found = await Promise.all([
            built.search(rows, { top: 3 }),
            store.search([...atoms.subarray(16, 32)], { top: 3, exclude: [ids[1]] }),
            store.rangeSearch(atoms.subarray(16, 48), { threshold: 400, cap: 1000 }),
          ]);
          return [file.join(), found[0].route.backend, ...found.map((it) => it.atoms.join())];
        };
        return [await use(whole), await use(search), Object.keys(search)];
      }, backend);
      assert.deepEqual([small, small[1]], [main, backend]);
      assert.deepEqual(names, ["DeviceBuffer", "Dictionary", "Engine", "Tensor", "errorKind"]);
    });
  }
});
