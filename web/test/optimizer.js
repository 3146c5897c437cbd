// The optimizer's tests that every back end must pass. Each test's body runs in the page.

/* global f32, messageOf, valuesOf -- package.test.js puts them in the page. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { WEB } from "./browser.js";

function assertClose(got, want) {
  assert.equal(got.length, want.length);
  want.forEach((value, i) => assert.ok(Math.abs(got[i] - value) <= 1e-6, `${got} is not ${want}`));
}

export function optimizerEverywhere(run) {
  test("a moment and a step count that are written are stepped from", async () => {
    const got = await run(async ({ engine, Optimizer, Params }) => {
      const rule = { name: "sgd", lr: 1, momentum: 0.5 };
      const sgd = new Optimizer(new Params(engine, { w: [2] }), { rule });
      sgd.writeMoment("w", "momentum_buffer", Float32Array.of(2, -4));
      sgd.writeStepCount("w", 7);
      sgd.step();
      return [[...(await sgd.readMoment("w", "momentum_buffer"))], await sgd.readStepCount("w")];
    });
    assert.deepEqual(got, [[1, -2], 8]);
  });

  test("Lion and RMSprop take their own settings", async () => {
    const weights = await run(async ({ engine, Params, Optimizer }) => {
      const rules = [
        { name: "lion", lr: 0.25, betas: [0.5, 0.5], weightDecay: 2 },
        { name: "rmsprop", lr: 1, alpha: 0.5, eps: 2, momentum: 0.5, centered: true },
      ];
      const stepped = rules.map(async (rule) => {
        const params = new Params(engine, { w: [1] });
        params.weights("w").write(f32(4));
        params.gradient("w").write(f32(4));
        new Optimizer(params, { rule }).step();
        return (await params.weights("w").read())[0];
      });
      return Promise.all(stepped);
    });
    assert.deepEqual(weights, [1.75, 3]);
  });

  test("Muon steps a matrix beside another rule, and takes its own settings", async () => {
    const weights = await run(async ({ engine, Params, Optimizer }) => {
      const params = new Params(engine, { w: [1, 2, 2], b: [1] });
      const nsCoefficients = [
        [2, 0, 0],
        [0, 1, 0],
      ];
      const rule = { name: "muon", lr: 0.5, nsSteps: 2, nsCoefficients, higherRank: "batch" };
      const groups = { hidden: { tensors: ["w"], rule } };
      params.gradient("w").write(f32(3, 0, 0, -4));
      params.gradient("b").write(f32(2));
      new Optimizer(params, { rule: { name: "sgd", lr: 1 }, groups }).step();
      return [...(await params.weights("w").read()), ...(await params.weights("b").read())];
    });
    assertClose(weights, [-0.5 * 1.2 ** 3, 0, 0, 0.5 * 1.6 ** 3, -2]);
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
        Optimizer.fromCheckpoint(copy, saved).step({ except: ["a"] });
        const old = params.weights("b");
        optimizer.edit({ rebuild: { b: [null, { copy: 0 }, 0] } });
        return {
          weights,
          report,
          resumed: await read(copy),
          edited: [Number(old.isStale), ...(await read(params))],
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

  test("a checkpoint that native wgfuse wrote opens, and a changed one does not", async () => {
    const file = [...readFileSync(join(WEB, "../tests/fixtures/checkpoint-v2.safetensors"))];
    const [applied, refusal] = await run(async ({ engine, Optimizer, Params }, file) => {
      const bytes = new Uint8Array(file);
      const optimizer = Optimizer.fromCheckpoint(Params.forCheckpoint(engine, bytes), bytes);
      bytes[bytes.length - 99] ^= 1;
      return [(await optimizer.report()).applied, await messageOf(() => optimizer.load(bytes))];
    }, file);
    assert.equal(applied, 3);
    assert.match(refusal, /checksum/);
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

  test("only active rows are stepped, by a mask or by indices", async () => {
    const got = await run(async ({ engine, Optimizer, Params, Tensor }) => {
      const params = new Params(engine, { a: [3, 2], b: [3], c: [3, 2], d: [2], e: [1], f: [1] });
      const rule = { name: "sgd", lr: 1, momentum: 0.5 };
      const sgd = new Optimizer(params, { rule, average: 0.5, zeroGradients: true });
      const gradients = { a: [1, 2, 3, 4, 5, 6], b: [1, 2, 3], d: [9, 9], e: [7], f: [8] };
      for (const name in gradients) params.gradient(name).write(f32(...gradients[name]));
      const mask = Tensor.zeros(engine, [3]);
      mask.write(f32(1, -0, 0.5));
      const c = { indices: Uint32Array.of(2, 0, 2), gradient: f32(1, 1, 2, 2, 4, 4) };
      const d = { indices: [1], gradient: f32(3) };
      sgd.step({ except: ["f"], rows: { a: mask, b: mask, c, d } });
      return {
        weights: await valuesOf(...params.names.map((name) => params.weights(name))),
        gradients: await valuesOf(params.gradient("a"), params.gradient("d")),
        state: await valuesOf(sgd.readMoment("b", "momentum_buffer"), sgd.average("b")),
      };
    });
    assert.deepEqual(got, {
      weights: ["-1 -2 0 0 -5 -6", "-1 0 -3", "-2 -2 0 0 -5 -5", "0 -3", "-7", "0"],
      gradients: ["0 0 3 4 0 0", "9 9"],
      state: ["1 0 3", "-0.5 0 -1.5"],
    });
  });

  test("active rows and resets work on compact state and bf16 weights", async () => {
    const got = await run(async ({ engine, Optimizer, Params, Tensor }) => {
      const all = [];
      for (const [state, weightPrecision] of [
        ["int8", "f32"],
        ["int8", "bf16"],
        ["bf16", "bf16"],
      ]) {
        // Rows of 3 share their blocks, and their words.
        const table = { shape: [1500, 3], weightPrecision };
        const params = new Params(engine, { a: table, b: table });
        const rule = { name: "sgd", lr: 1, momentum: 0.5 };
        const sgd = new Optimizer(params, { rule, state, average: 0.5, skipNonFinite: true });
        const mask = Tensor.zeros(engine, [1500]);
        mask.writeRows(1, 3, f32(1, 1));
        params.gradient("a").write(new Float32Array(4500).fill(2));
        const b = { indices: [2, 1], gradient: f32(2, 2, 2, 2, 2, 2) };
        sgd.step({ rows: { a: mask, b } });
        mask.writeRows(2, 3, f32(0));
        sgd.edit({ resetMoments: { a: mask, b: [1] } });
        const nonZero = (values) => [...values].flatMap((x, i) => (x ? `${i}:${x}` : [])).join(" ");
        for (const name of params.names) {
          const moment = await sgd.readMoment(name, "momentum_buffer");
          all.push([
            nonZero(await params.weights(name).read()),
            nonZero(await sgd.readAverage(name)),
            nonZero(moment.map(Math.round)),
          ]);
        }
      }
      return all;
    });
    const each = ["3:-2 4:-2 5:-2 6:-2 7:-2 8:-2", "3:-1 4:-1 5:-1 6:-1 7:-1 8:-1", "6:2 7:2 8:2"];
    assert.deepEqual(got, Array(6).fill(each));
  });

  test("rows are reset in place, and rebuilt from a tensor of sources", async () => {
    const got = await run(async ({ engine, Optimizer, Params, Tensor }) => {
      const params = new Params(engine, { a: [3], b: [3], c: [3], d: [3], e: [3], f: [3] });
      const rule = { name: "sgd", lr: 1, momentum: 0.5 };
      const sgd = new Optimizer(params, { rule, average: 0.5 });
      for (const name of params.names) params.gradient(name).write(f32(2, 4, 6));
      sgd.step();
      const [mask, sources] = [Tensor.zeros(engine, [3]), Tensor.zeros(engine, [4])];
      const [weights, averages] = [params.weights("d"), params.names.map((n) => sgd.average(n))];
      const moments = (...names) => names.map((name) => sgd.readMoment(name, "momentum_buffer"));
      mask.write(f32(0, 1, 0));
      sgd.edit({
        resetRows: { a: [2, 0], b: mask, c: "all" },
        resetMoments: { d: Uint32Array.of(0), e: "all", f: [] },
      });
      const reset = {
        moments: await valuesOf(...moments(...params.names)),
        averages: await valuesOf(...averages),
        kept: [weights.isStale, await sgd.readStepCount("c")],
      };
      sources.write(new Float32Array(Uint32Array.of(2, 0x80000001, 0xffffffff, 1).buffer));
      sgd.edit({ rebuild: { d: sources } });
      const rebuilt = await valuesOf(params.weights("d"), ...moments("d"));
      return { ...reset, rebuilt: [weights.isStale, ...rebuilt] };
    });
    assert.deepEqual(got, {
      moments: ["0 4 0", "2 0 6", "0 0 0", "0 4 6", "0 0 0", "2 4 6"],
      averages: ["-2 -2 -6", "-1 -4 -3", "-2 -4 -6", "-1 -2 -3", "-1 -2 -3", "-1 -2 -3"],
      kept: [false, 1],
      rebuilt: [true, "-6 -4 0 -4", "6 0 0 4"],
    });
  });

  test("bf16 weights are written by rows, add up small updates, and resume", async () => {
    const got = await run(async ({ engine, Optimizer, Params }) => {
      const declared = (...shape) => ({ shape, weightPrecision: "bf16" });
      const params = new Params(engine, { odd: declared(3, 3), w: declared(4096), plain: [1] });
      const sgd = new Optimizer(params, { rule: { name: "sgd", lr: 1 } });
      params.weights("odd").write(new Float32Array(9).fill(1));
      params.weights("odd").writeRows(1, 2, f32(2, 3, 257));
      params.weights("w").write(new Float32Array(4096).fill(256));
      params.gradient("w").write(new Float32Array(4096).fill(-0.5));
      sgd.step();
      const saved = await sgd.checkpoint();
      const copy = Params.forCheckpoint(engine, saved);
      Optimizer.fromCheckpoint(copy, saved);
      const w = await copy.weights("w").read();
      return [
        copy.names.map((name) => `${name} ${copy.weights(name).precision}`).sort(),
        await valuesOf(copy.weights("odd"), [...new Set(w)].sort()),
        Math.round((10 * w.reduce((sum, x) => sum + x)) / 4096) / 10,
      ];
    });
    assert.deepEqual(got, [
      ["odd bf16", "plain f32", "w bf16"],
      ["1 1 1 2 3 256 1 1 1", "256 258"],
      256.5,
    ]);
  });

  test("the loss scale stops at its floor", async () => {
    const scales = await run(async ({ engine, Optimizer, Params }) => {
      const [params, rule] = [new Params(engine, { w: [1] }), { name: "sgd", lr: 1 }];
      const sgd = new Optimizer(params, { rule, lossScale: { initial: 16, floor: 4 } });
      params.gradient("w").write(f32(NaN));
      const backedOff = async () => {
        for (let step = 0; step < 6; step++) sgd.step();
        return (await sgd.report()).lossScale;
      };
      const first = await backedOff();
      sgd.setLossScale({ initial: 4, floor: 0.25 });
      return [first, await backedOff()];
    });
    assert.deepEqual(scales, [4, 0.25]);
  });

  test("an average starts as the weights, and may warm up", async () => {
    const averages = await run(async ({ engine, Optimizer, Params }) => {
      const averages = [];
      for (const [averageWarmUp, later] of [[true], [true, false], [false, true]]) {
        const params = new Params(engine, { w: [1] });
        const rule = { name: "sgd", lr: 1 };
        const sgd = new Optimizer(params, { rule, average: 0.5, averageWarmUp });
        if (later !== undefined) sgd.setAverageWarmUp(later);
        params.weights("w").write(f32(1.375));
        params.gradient("w").write(f32(1.375));
        averages.push(...(await sgd.average("w").read()));
        sgd.step();
        averages.push(...(await sgd.readAverage("w")));
      }
      return averages;
    });
    assertClose(averages, [1.375, 0.25, 1.375, 0.6875, 1.375, 0.25]);
  });

  test("a prepared step works on the memory and the counts that it is given", async () => {
    const got = await run(async ({ engine, Prepared, Tensor }) => {
      const holding = (...values) => {
        const tensor = Tensor.zeros(engine, [values.length]);
        tensor.write(f32(...values));
        return tensor;
      };
      const rule = { name: "sgd", lr: 1, momentum: 0.5 };
      const groups = { plain: { tensors: ["b"], rule: { name: "sgd", lr: 1 } } };
      const prepared = new Prepared(engine, { a: [2], b: { shape: [2, 1] } }, { rule, groups });
      const [weights, moments, gradient] = [holding(0, 0), [holding(8, 8)], holding(2, 4)];
      const [a, b] = [
        { weights, moments },
        { count: 0, weights: holding(0, 0) },
      ];
      const steps = [];
      const step = async (tensors, options) => {
        prepared.step(tensors, options);
        steps.push((await valuesOf(a.weights, a.moments[0], b.weights)).join(", "));
      };
      await step({ b: { ...b, gradient: holding(1, 2) }, a: { ...a, gradient, count: 0 } });
      a.weights = holding(10, 10);
      await step({ a: { ...a, gradient, count: 1 }, b: undefined });
      prepared.setRule({ name: "sgd", lr: 2 }, "plain");
      const rows = { a: holding(0, 1), b: { indices: [0, 0], gradient: f32(1, 2) } };
      await step({ a: { ...a, gradient, count: 2 }, b }, { rows });

      prepared.setClipNorm(100);
      const guarded = [];
      for (const given of [(number) => number, holding]) {
        for (const options of [
          { scale: given(4), skip: given(0) },
          { norm: given(400) },
          { skip: given(1) },
        ]) {
          b.weights.write(f32(0, 0));
          prepared.step({ b: { ...b, gradient: holding(3, 4) } }, options);
          const { gradientNorm, lastSkipped } = await prepared.report();
          guarded.push(...(await b.weights.read()), lastSkipped ? -1 : gradientNorm);
        }
      }
      const format = (state, length) =>
        new Prepared(engine, { w: [length] }, { rule, state }).momentFormat("w");
      return {
        steps,
        guarded,
        formats: [format("bf16", 3), format("int8", 3), format("int8", 4097)],
      };
    });
    assert.deepEqual(got.steps, ["-2 -4, 2 4, -1 -2", "7 4, 3 6, -1 -2", "7 -3, 3 7, -7 -2"]);
    const guarded = [-1.5, -2, 1.25, -1.5, -2, 400, 0, 0, -1];
    assertClose(got.guarded, [...guarded, ...guarded]);
    assert.deepEqual(got.formats, [
      { precision: "bf16", bytes: 8 },
      { precision: "f32", bytes: 12 },
      { precision: "int8", bytes: 129 * 36 },
    ]);
  });

  test("bad rows, resets and prepared steps are refused, and change nothing", async () => {
    const { messages, after } = await run(
      async ({ engine, Optimizer, Params, Prepared, Tensor }) => {
        const [params, rule] = [
          new Params(engine, { w: [2] }),
          { name: "sgd", lr: 1, momentum: 0.5 },
        ];
        const [weights, gradient] = [params.weights("w"), params.gradient("w")];
        const [sgd, prepared] = [
          new Optimizer(params, { rule }),
          new Prepared(engine, { w: [2] }, { rule }),
        ];
        const [mask, long, moment] = [[2], [3], [2]].map((shape) => Tensor.zeros(engine, shape));
        gradient.write(f32(1, 1));
        const rows = (w) => () => sgd.step({ rows: { w } });
        const listed = (indices) => rows({ indices, gradient: f32(1) });
        const w = { count: 0, weights, gradient, moments: [moment] };
        const call = (changes, options) => () =>
          prepared.step({ w: { ...w, ...changes } }, options);
        const calls = [
          ["indices of w must be whole numbers from 0 to 4294967295, not -1", listed([-1])],
          ["not 0.5", listed([0.5])],
          ["not 4294967296", listed([2 ** 32])],
          ["not string", listed(["1"])],
          ["not undefined", listed(new Array(1))],
          ["must be a Uint32Array or an array", listed(Int32Array.of(-1))],
          ["has 2 rows, so no row 2", listed([2])],
          ["their gradient 1 elements", listed([0, 1])],
          ["gradient of w must be a Float32Array", rows({ indices: [0], gradient: [1] })],
          ["unknown field `mask`", rows({ indices: [0], gradient: f32(1), mask })],
          ["must be a Tensor or { indices, gradient }", rows([0])],
          ["its mask has shape [3]", rows(long)],
          ["named twice", () => sgd.step({ except: ["w"], rows: { w: mask } })],
          ['no tensor named "v"', () => sgd.step({ rows: { v: mask } })],
          ["rows must be a plain object", () => sgd.step({ rows: mask.shape })],
          [
            "LAMB",
            () =>
              new Optimizer(params, { rule: { name: "lamb", lr: 1 } }).step({ rows: { w: mask } }),
          ],
          ["not -1", () => sgd.edit({ resetRows: { w: [-1] } })],
          ["no row 2", () => sgd.edit({ resetMoments: { w: [2] } })],
          ['a Tensor or "all"', () => sgd.edit({ resetRows: { w: undefined } })],
          ["changed twice", () => sgd.edit({ resetRows: { w: "all" }, resetMoments: { w: mask } })],
          [
            "a source for each new row",
            () => sgd.edit({ rebuild: { w: Tensor.zeros(engine, [2, 2]) } }),
          ],
          ["so not 1..3", () => weights.writeRows(1, 3, f32(1, 1))],
          ["in rows 0..1, not 2", () => weights.writeRows(0, 1, f32(1, 1))],
          ["`-1`", () => weights.writeRows(-1, 1, f32(1, 1))],
          [
            "weights of f16",
            () => new Params(engine, { w: { shape: [1], weightPrecision: "f16" } }),
          ],
          ["at most the initial", () => sgd.setLossScale({ initial: 2, floor: 4 })],
          ["average", () => sgd.setAverageWarmUp(true)],
          [
            "the caller's to manage",
            () => new Prepared(engine, { w: [1] }, { rule, average: 0.5 }),
          ],
          [
            "unknown field `weights`",
            () => new Prepared(engine, { w: { shape: [2], weights } }, { rule }),
          ],
          ['no tensor named "v"', () => prepared.step({ w, v: w })],
          ['no tensor named "v"', () => prepared.momentFormat("v")],
          ["w must be an object", () => prepared.step({ w: null })],
          ["w has rows, but is not among", () => prepared.step({}, { rows: { w: mask } })],
          ["count must not be", call({ count: undefined })],
          ["count: invalid", call({ count: -1 })],
          ["has 0 moments", call({ moments: undefined })],
          ["gradient of w must be a Tensor", call({ gradient: undefined })],
          ["weights of w must be a Tensor", call({ weights: f32(1, 1) })],
          ["gradient tensor 3", call({ gradient: long })],
          ["overlapping", call({ moments: [weights] })],
          ["unknown field `step`", call({ step: 1 })],
          ["must not have a gradient", call({}, { rows: { w: { indices: [], gradient: f32() } } })],
          ["unknown field `except`", call({}, { except: [] })],
          ["skip must be a number or a Tensor", call({}, { skip: "1" })],
          ["scale must be", call({}, { scale: 0 })],
          ["needs clip_norm", call({}, { norm: 1 })],
        ];
        const messages = [];
        for (const [part, call] of calls) messages.push([part, await messageOf(call)]);
        const after = await valuesOf(weights);
        call()();
        sgd.step();
        return { messages, after: [...after, ...(await valuesOf(weights))] };
      },
    );
    assert.deepEqual(
      messages.filter(([part, message]) => !message.includes(part)),
      [],
    );
    assert.deepEqual(after, ["0 0", "-2 -2"]);
  });

  test("each setter, edit and load takes effect", async () => {
    const { moves, names, zeroed } = await run(async ({ engine, Optimizer, Params }) => {
      const params = new Params(engine, { w: [1], v: [1] });
      const sgd = new Optimizer(params, { rule: { name: "sgd", lr: 1 } });
      const [saved, moves] = [await sgd.checkpoint(), []];
      const move = async (gradient = 4) => {
        params.weights("w").write(f32(0));
        params.gradient("w").write(f32(gradient));
        sgd.step();
        moves.push(0 - Math.round(1e3 * (await params.weights("w").read())[0]) / 1e3);
      };
      for (const change of [
        () => sgd.setLr(2),
        () => sgd.setColumnScales([0.25]),
        () => sgd.setLossScale(2),
        () => sgd.setClipNorm(1),
        () => sgd.setRule({ name: "sgd", lr: 4, momentum: 0.5 }),
        () => sgd.setAverage(0.5),
        () => sgd.edit({ reset: ["w"] }),
        () => sgd.setFrozen(["w"], true),
      ]) {
        change();
        await move();
      }
      sgd.load(saved);
      sgd.setSkipNonFinite(true);
      await move(Infinity);
      sgd.setZeroGradients(true);
      await move();
      const zeroed = [...(await params.gradient("w").read())];
      sgd.edit({ remove: ["v"], add: { default: { u: new Uint32Array([2]) } } });
      return { moves, names: params.names, zeroed };
    });
    assert.deepEqual(moves, [8, 2, 1, 0.5, 1, 1.5, 1, 0, 0, 4]);
    assert.deepEqual([names, zeroed], [["w", "u"], [0]]);
  });
}
