// The package's tests that every back end must pass. Each test's body runs in the page.

/* global f32, messageOf -- package.test.js puts them in the page. */

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { WEB } from "./browser.js";
import { dictionaryEverywhere } from "./dictionary.js";
import { networkEverywhere } from "./network.js";
import { optimizerEverywhere } from "./optimizer.js";

/** What must hold on WebGPU and on the fallback alike. */
export function everywhere(run, backend) {
  test("the built-in checks pass", async () => {
    const { ran, results } = await run(async ({ engine }) => ({
      results: await Array.fromAsync(engine.check()),
      ran: [engine.backend, engine.counters().dispatches > 0],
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

  test("kernels are timed between the start and the stop", async () => {
    const [timed, after] = await run(async ({ engine, Optimizer, Params }) => {
      const sgd = new Optimizer(new Params(engine, { w: [1e6] }), { rule: { name: "sgd", lr: 1 } });
      engine.startTiming();
      for (let step = 0; step < 3; step++) sgd.step();
      const timed = await engine.stopTiming();
      sgd.step();
      return [timed, await engine.stopTiming()];
    });
    const step = timed.find(({ name }) => name === (backend === "wgpu" ? "update" : "step"));
    assert.deepEqual([step.calls, step.ms > 0, after], [3, true, []]);
  });

  test("rows in a tensor are searched and read where they lie", async () => {
    const got = await run(async ({ engine, Dictionary, Tensor }) => {
      const rows = Tensor.zeros(engine, [3, 2]);
      rows.write(Float32Array.of(0, 1, 2, 0, 1, 3));
      const dictionary = new Dictionary(engine, Float32Array.of(1, 0, 0, 1), { width: 2 });
      const { atoms, route } = await dictionary.search(rows, { top: 1, by: "value" });
      return [route.backend, [...atoms], [...(await rows.readRows(1, 2))]];
    });
    assert.deepEqual(got, [backend, [1, 0, 1], [2, 0]]);
  });

  test("the scorer's edge cases", async () => {
    const found = await run(async ({ engine, Dictionary }) => {
      const search = async (atoms, rows, top, { width = 1, ...options } = {}) => {
        const dictionary = new Dictionary(engine, Float32Array.from(atoms), { width, ...options });
        const best = await dictionary.search(Float32Array.from(rows), { top, by: "magnitude" });
        if (best.route.backend !== engine.backend) throw new Error(best.route.reason);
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

  dictionaryEverywhere(run, backend);
  optimizerEverywhere(run);
  networkEverywhere(run);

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
      const model = Autoencoder.fromFiles(engine, (await trainer.autoencoder()).toFiles());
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

  test("a sample starts the trainer, and SAELens's models give its codes", async () => {
    const cases = join(WEB, "../tests/cases/models");
    const read = (name) => [...readFileSync(join(cases, name))];
    const recorded = readFileSync(join(cases, "recorded.safetensors"));
    const start = 8 + recorded.readUInt32LE(0);
    const tensor = (name) => {
      const [from, to] = JSON.parse(recorded.subarray(8, start))[name].data_offsets;
      return [
        ...new Float32Array(Uint8Array.from(recorded.subarray(start + from, start + to)).buffer),
      ];
    };
    const given = [
      read("jumprelu/cfg.json"),
      read("jumprelu/sae_weights.safetensors"),
      tensor("rows"),
    ];
    const got = await run(async ({ engine, Trainer, Autoencoder }, [config, weights, rows]) => {
      const files = {
        "cfg.json": Uint8Array.from(config),
        "sae_weights.safetensors": Uint8Array.from(weights),
      };
      const model = Autoencoder.fromFiles(engine, Autoencoder.fromFiles(engine, files).toFiles());
      const trainer = new Trainer(engine, {
        atoms: 4,
        width: 2,
        top: 1,
        sample: f32(1, 5, 2, 7, 90, 6),
      });
      return {
        decoded: [...(await model.reconstruct(Float32Array.from(rows)))],
        thresholds: model.weights().thresholds.length,
        centre: [...(await trainer.weights("b_dec").read())],
      };
    }, given);
    const want = tensor("jumprelu/decoded");
    assert.ok(want.every((x, at) => Math.abs(x - got.decoded[at]) < 1e-4));
    assert.deepEqual([got.thresholds, got.centre], [45, [2, 6]]);
  });

  test("queries may be plain arrays", async () => {
    const [found, refused] = await run(async ({ engine, Dictionary }) => {
      const dictionary = new Dictionary(engine, f32(1, 0, 0, 1), { width: 2 });
      const best = async (rows) => (await dictionary.search(rows, { top: 1 })).atoms.join();
      const bad = [[1, "2"], [[1, 2], [3]], [[1, 2], 3], new Array(2), "12"];
      return [
        await Promise.all([[1, 2], [1, 2, 4, 3], [[1, 2], f32(4, 3)], []].map(best)),
        await Promise.all(bad.map((rows) => messageOf(() => best(rows)))),
      ];
    });
    assert.deepEqual(found, ["1", "1,0", "1,0", ""]);
    assert.match(refused.join(), /only numbers.*width is 2.*all arrays.*only numbers.*or an array/);
  });

  test("BatchTopK trains, and models are scored", async () => {
    const folder = join(WEB, "../tests/cases/transcoders/gemma_scope_2/transcoder/layer_0_affine");
    const params = [...readFileSync(join(folder, "params.safetensors"))];
    const got = await run(async ({ engine, Trainer, Autoencoder, Guard }, params) => {
      const batch = Float32Array.from({ length: 64 * 5 }, (_, i) => Math.sin(i * i));
      const optimizer = { rule: { name: "adam", lr: 0.03 } };
      const trainer = new Trainer(engine, {
        atoms: 24,
        width: 5,
        top: 2,
        architecture: "batchtopk",
        optimizer,
      });
      for (let step = 0; step < 12; step++) trainer.step(batch);
      const model = Autoencoder.fromFiles(engine, (await trainer.autoencoder()).toFiles("saelens"));
      const transcoder = Autoencoder.fromFiles(engine, {
        "params.safetensors": Uint8Array.from(params),
      });
      const [output, guard] = [await transcoder.reconstruct(batch), new Guard(engine, 10)];
      return {
        trained: await model.evaluate(batch),
        last: (await trainer.metrics()).fvu,
        fvus: [
          (await transcoder.evaluate(batch)).fvu,
          (await transcoder.evaluate(batch, output)).fvu,
        ],
        skip: transcoder.weights().skipWeights.length,
        refused: await messageOf(() => model.evaluate(f32(1, 2, NaN, 4, 5))),
        verdicts: [0.5, 0.9, undefined].map((fvu) => guard.judge(1, fvu)),
      };
    }, params);
    assert.ok(got.trained.fvu < got.last && Math.abs(got.trained.meanActive - 2) < 0.05);
    assert.deepEqual(
      [got.fvus, got.skip, got.verdicts],
      [[undefined, 0], 25, ["good", "worse", "diverged"]],
    );
    assert.match(got.refused, /row 0 of the data is not finite/);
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

  test("searches of a tensor see it as it was at the call, in every batch", async () => {
    const scores = await run(async ({ engine, Dictionary, Params }) => {
      const w = new Params(engine, { w: [2, 1] }).weights("w");
      const [dictionary, rows] = [new Dictionary(engine, w), new Float32Array(3500).fill(1)];
      w.write(f32(1, 2));
      const searches = [0, 1].map(() => dictionary.search(rows, { top: 1, by: "value" }));
      w.write(f32(50, 2));
      return (await Promise.all(searches)).map(({ scores }) => [...new Set(scores)]);
    });
    assert.deepEqual(scores, [[2], [2]]);
  });

  test("a bias, a mask and cosine each change the best atom", async () => {
    const best = await run(async ({ engine, Dictionary }) => {
      const [atoms, options] = [f32(1, 0, 5, 5, 0, 1), { top: 1, by: "value" }];
      const best = async (dictionary) => (await dictionary.search(f32(1, 0), options)).atoms[0];
      const plain = new Dictionary(engine, atoms, { width: 2 });
      const calls = [best(new Dictionary(engine, atoms, { width: 2, cosine: true })), best(plain)];
      plain.setBias(f32(0, 0, 9));
      calls.push(best(plain));
      plain.setMask(new Uint8Array([0, 7, 1]));
      return Promise.all([...calls, best(plain)]);
    });
    assert.deepEqual(best, [0, 1, 2, 0]);
  });

  test("bad input is an Error that names its cause", async () => {
    const messages = await run(
      async ({ engine, Engine, Dictionary, Optimizer, Params, Trainer, lrFactor }) => {
        const [params, rule] = [new Params(engine, { w: [2] }), { name: "adam", lr: 0.1 }];
        const dictionary = new Dictionary(engine, f32(1, 2), { width: 2 });
        const sgd = new Optimizer(params, { rule: { name: "sgd", lr: 1 } });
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
          "mask must be a Uint8Array": () => dictionary.setMask([0]),
          "groups must be a plain object": () => new Optimizer(params, { rule, groups: new Map() }),
          "tensors must be a plain object": () => new Params(engine, new Map()),
          "w must not be or hold undefined": () => sgd.edit({ rebuild: { w: [0, undefined] } }),
          "lr must be finite": () => sgd.setLr(NaN),
          "clipNorm must not be": () => sgd.setClipNorm(undefined),
          "lr: invalid type": () => new Optimizer(params, { rule: { ...rule, lr: "1" } }),
          "width cannot be": () => new Dictionary(engine, params.weights("w"), { width: 1 }),
          "floor must be": () => lrFactor({ decay: "linear", steps: 2, floor: 5 }, 0),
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
