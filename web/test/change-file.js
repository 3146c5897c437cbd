// Changes a saved dictionary in a page, for python/tests/with_a_page.py.

import { readFileSync, writeFileSync } from "node:fs";

import { open, serve } from "./browser.js";

const [path, server] = [process.argv[2], await serve()];
const { page, close } = await open(`${server.url}test/blank.html`);
try {
  await page.evaluate(`import("/dist/index.js").then((it) => void (globalThis.wgfuse = it))`);
  const changed = await page.evaluate(
    async (file) => {
      const { Dictionary, Engine } = globalThis.wgfuse;
      const engine = await Engine.create({ backend: "wgpu" });
      const store = Dictionary.fromBytes(engine, Uint8Array.from(file));
      const [ids, { writers }] = [await store.ids(), await store.metadata()];
      const last = await store.get(ids.slice(-1));
      await store.remove([ids[0]]);
      await store.update(
        ids.slice(-1),
        last.map((value) => -value),
      );
      await store.append(last, [0]);
      await store.setMetadata({ writers: [...writers, `a page on ${engine.backend}`] });
      return [...(await store.toBytes())];
    },
    [...readFileSync(path)],
  );
  writeFileSync(path, Uint8Array.from(changed));
} finally {
  await close();
  await server.close();
}
