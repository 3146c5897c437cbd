// A dictionary that changes, is filtered and is saved. Each test's body runs in the page.

/* global f32, messageOf -- package.test.js puts them in the page. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { WEB } from "./browser.js";

export function dictionaryEverywhere(run, backend) {
  test("atoms come and go in the order of the calls, and survive a file", async () => {
    const got = await run(async ({ engine, Dictionary }) => {
      // These are the bits of 1 and 2 in f16.
      const options = { width: 1, metric: "distance", precision: "f16" };
      const dictionary = new Dictionary(engine, Uint16Array.of(0x3c00, 0x4000), options);
      const nearest = async (of) => {
        const { atoms, scores, counts, route } = await of.search(f32(5), { top: 3 });
        return [route.backend, [...atoms.subarray(0, counts[0])], scores[0]];
      };
      const more = f32(4.0001, 9);
      const calls = [nearest(dictionary), dictionary.append(more), dictionary.remove([1])];
      more.fill(0);
      const [file, later] = [dictionary.toBytes(), nearest(dictionary)];
      const kept = [...(await dictionary.compact())];
      const opened = Dictionary.fromBytes(engine, await file);
      return {
        calls: (await Promise.all(calls)).slice(0, 2),
        later: [await later, await nearest(opened), await nearest(dictionary)],
        opened: [opened.atoms, opened.metric, opened.precision, [...(await opened.removed())]],
        compacted: [dictionary.atoms, kept],
      };
    });
    assert.deepEqual(got, {
      calls: [[backend, [1, 0], 9], 2],
      later: [
        [backend, [2, 0, 3], 1],
        [backend, [2, 0, 3], 1],
        [backend, [1, 0, 2], 1],
      ],
      opened: [4, "distance", "f16", [1]],
      compacted: [3, [0, 2, 3]],
    });
  });

  test("every call takes and returns ids of the caller's own", async () => {
    const got = await run(async ({ engine, Dictionary, errorKind }) => {
      const big = 2 ** 53 - 1;
      const ids = BigInt64Array.of(70n, BigInt(big), 2n ** 32n - 1n, 0n);
      const store = new Dictionary(engine, f32(1, 2, 3, 4), { width: 1, ids, screen: false });
      const best = async (of, filter) => {
        const { atoms, route } = await of.search(f32(1, -1), { top: 2, ...filter });
        return [route.backend, ...atoms];
      };
      await Promise.all([store.remove([70, 8]), store.append(f32(9), [70])]);
      await Promise.all([store.update([0], f32(-5)), store.setMetadata({ name: "é" })]);
      const opened = Dictionary.fromBytes(engine, await store.toBytes());
      await opened.setBias(f32(100, 0, 0, 0));
      const calls = [
        store.append(f32(1), [big]),
        store.append(f32(1), [big + 1]),
        store.append(f32(1), [0.5]),
        store.append(f32(1)),
        store.get([8]),
        store.removed(),
        store.setMetadata(NaN),
      ];
      return {
        kinds: await Promise.all(calls.map((call) => call.catch(errorKind))),
        state: [store.atoms, await opened.metadata(), [...(await opened.get([0, 70]))]],
        ids: [[...(await opened.ids())], [...(await store.compact())]],
        found: await Promise.all([
          best(opened),
          best(store, { allow: [[0, big, 8], []] }),
          best(store, { exclude: [Uint32Array.of(70, 2 ** 32 - 1), [-1]] }),
          best(store, { exclude: [70, -1], allowBits: Uint8Array.of(0b1100) }),
        ]),
        matches: [...(await store.rangeSearch(f32(1), { threshold: 2, cap: 9 })).atoms],
      };
    });
    const [big, word] = [2 ** 53 - 1, 2 ** 32 - 1];
    const ids = [big, word, 0, 70];
    assert.deepEqual(got, {
      kinds: ["setting", "setting", "setting", "setting", "unknownId", "unsupported", "setting"],
      state: [4, { name: "é" }, [-5, 9]],
      ids: [ids, ids],
      found: [
        [backend, big, 70, big, 0],
        [backend, big, 0, -1, -1],
        [backend, big, 0, 0, big],
        [backend, 0, -1, 0, 70],
      ],
      matches: [70, word],
    });
  });

  test("the metric gives the order, and an error has a kind", async () => {
    const got = await run(async ({ engine, Dictionary, errorKind }) => {
      const dictionary = new Dictionary(engine, f32(2, -9, 5), { width: 1 });
      const calls = [
        dictionary.rangeSearch(f32(1), { threshold: 0, cap: 1 }),
        dictionary.search(f32(1), { top: 0 }),
        dictionary.search(f32(1), { top: 1, allow: [-1] }),
        dictionary.search(f32(1), { top: 1, allow: [3] }),
        dictionary.search(f32(1), { top: 1, memoryBudget: 1 }),
        (async () => Dictionary.fromBytes(engine, new Uint8Array(9)))(),
      ];
      const kinds = await Promise.all(calls.map((call) => call.catch(errorKind)));
      return [[...(await dictionary.search(f32(1), { top: 2 })).atoms], kinds];
    });
    assert.deepEqual(got, [
      [2, 0],
      ["cap", "setting", "setting", "shape", "budget", "format"],
    ]);
  });

  test("searches that overlap each keep their own filter", async () => {
    const got = await run(async ({ engine, Dictionary }) => {
      const dictionary = new Dictionary(engine, f32(4, 3, 2, 1), { width: 1 });
      const best = async (filter) => {
        const found = await dictionary.search(f32(1, 2), { top: 1, by: "value", ...filter });
        return Array.from(found.counts, (count, row) => (count ? found.atoms[row] : null));
      };
      const all = await dictionary.rangeSearch(f32(1, 0, 2), { by: "value", threshold: 3, cap: 4 });
      return [
        ...(await Promise.all([
          best({ allow: [3, 2] }),
          best({ allowBits: Uint8Array.of(0b1010) }),
          best({ exclude: [0, -1] }),
          best({ allow: [] }),
          best({ threshold: 4 }),
          best({ threshold: f32(9, 3, 0, 0) }),
        ])),
        [all.route.backend, [...all.offsets], [...all.atoms], [...all.scores]],
      ];
    });
    assert.deepEqual(got, [
      [2, 2],
      [1, 1],
      [1, 0],
      [null, null],
      [null, 0],
      [2, 1],
      [backend, [0, 1, 1, 4], [0, 0, 1, 2], [4, 8, 6, 4]],
    ]);
  });

  test("an unused slot names no atom", async () => {
    const atoms = await run(async ({ engine, Dictionary }) => {
      const dictionary = new Dictionary(engine, new Float32Array(10).fill(1), { width: 1 });
      return [...(await dictionary.search(f32(1), { top: 4, by: "value", allow: [7, 9] })).atoms];
    });
    assert.deepEqual(atoms, [7, 9, 2 ** 32 - 1, 2 ** 32 - 1]);
  });

  test("a file from Rust opens, and is saved again with only its removed atoms cleared", async () => {
    const file = readFileSync(join(WEB, "../tests/fixtures/dictionary-v1-cosine.safetensors"));
    const again = await run(async ({ engine, Dictionary }, file) => {
      const bytes = Uint8Array.from(file, (character) => character.charCodeAt(0));
      const again = await Dictionary.fromBytes(engine, bytes.buffer).toBytes();
      return [...(await Dictionary.fromBytes(engine, again).toBytes())];
    }, file.toString("latin1"));
    // It has two removed atoms, each with 108 bytes of values, codes and bias. The checksums are last.
    const [before, after] = [file, Buffer.from(again)].map((it) =>
      it.subarray(8 + it.readUInt32LE(), -8),
    );
    const changed = after.filter((byte, at) => byte !== before[at]);
    assert.equal(after.length, before.length);
    assert.ok(changed.length > 100 && changed.length <= 216 && changed.every((byte) => byte === 0));
  });

  test("a bad filter, change or file is an Error that names its cause", async () => {
    const messages = await run(async ({ engine, Dictionary }) => {
      const dictionary = new Dictionary(engine, f32(1, 2), { width: 1 });
      const search = (filter) => dictionary.search(f32(1), { top: 1, by: "value", ...filter });
      const range = (options) => dictionary.rangeSearch(f32(1), { by: "value", ...options });
      const damaged = await dictionary.toBytes();
      damaged[damaged.length - 10] ^= 1;
      const calls = {
        "no atom 2": () => search({ allow: [2] }),
        "allow must be whole numbers": () => search({ allow: [0.5] }),
        "not a flag for each": () =>
          new Dictionary(engine, f32(1, 2, 3), { width: 1 }).search(f32(1), {
            top: 1,
            by: "value",
            allow: [0, 1, 1],
          }),
        "allowBits must be": () => search({ allowBits: [1] }),
        "for 1 rows": () => search({ exclude: [0, 1] }),
        "must not be NaN": () => search({ threshold: NaN }),
        "threshold must be a Float32Array": () => search({ threshold: "1" }),
        "unknown field `allowed`": () => search({ allowed: [1] }),
        "metric is dot": () => search({ by: "distance" }),
        "more than 1 matches": () => range({ threshold: 0, cap: 1 }),
        "cap must not be": () => range({ threshold: 0 }),
        "needs a threshold": () => range({ cap: 9 }),
        "no atom 7": () => dictionary.remove([7]),
        "precision of f16 or bf16": () => dictionary.append(Uint16Array.of(1)),
        "not both": () => new Dictionary(engine, f32(1), { width: 1, cosine: true, metric: "dot" }),
        checksum: () => Dictionary.fromBytes(engine, damaged),
      };
      return Promise.all(
        Object.entries(calls).map(async ([part, call]) => [part, await messageOf(call)]),
      );
    });
    assert.deepEqual(
      messages.filter(([part, message]) => !message.includes(part)),
      [],
    );
  });
}
