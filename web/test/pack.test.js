// The tarball, in a project of its own.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import { build } from "vite";

import { open, serve, WEB } from "./browser.js";

test("the tarball is small, typed, and runs the manual's example under Vite", async (context) => {
  const root = mkdtempSync(join(tmpdir(), "wgfuse-"));
  context.after(() => rmSync(root, { recursive: true }));
  const run = (cwd, command, ...words) => execFileSync(command, words, { cwd, encoding: "utf8" });
  const [{ filename, size }] = JSON.parse(
    run(WEB, "npm", "pack", "--json", "--ignore-scripts", `--pack-destination=${root}`),
  );
  const { length } = gzipSync(readFileSync(join(WEB, "wasm/wgfuse_bg.wasm")));
  assert.ok(length < 800_000, `the gzipped module has ${length} bytes`);
  assert.ok(size < 850_000, `the tarball has ${size} bytes`);

  const [, example] = /```ts\n([^]+?)```/.exec(
    readFileSync(join(WEB, "../docs/browser.md"), "utf8"),
  );
  writeFileSync(join(root, "main.ts"), `${example}\ndocument.title = best.atoms.join();`);
  writeFileSync(
    join(root, "index.html"),
    `<link rel="icon" href="data:,"><script type="module" src="main.ts"></script>`,
  );
  writeFileSync(join(root, "package.json"), `{ "type": "module" }`);
  run(root, "npm", "install", "--offline", "--no-audit", `./${filename}`);
  run(root, join(WEB, "node_modules/.bin/tsc"), "--noEmit", "--strict", "main.ts");

  await build({ root, logLevel: "warn" });
  for (const built of [false, true]) {
    const server = await serve(root, built);
    const { page, noise, close } = await open(server.url);
    try {
      await page.waitForFunction(() => document.title);
      assert.deepEqual([await page.title(), noise], ["0,1,2", []]);
    } finally {
      await Promise.all([close(), server.close()]);
    }
  }
});
