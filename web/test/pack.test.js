// The tarball, in a project of its own.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { gzipSync } from "node:zlib";

import * as vite8 from "vite";
import * as vite6 from "vite6";

import { open, WEB } from "./browser.js";

const root = mkdtempSync(join(tmpdir(), "wgfuse-"));
const run = (command, ...words) => execFileSync(command, words, { cwd: root, encoding: "utf8" });
const installed = (name) => readFileSync(join(root, "node_modules/wgfuse", name));
const block = (text, language) => new RegExp(`\`\`\`${language}\n([^]+?)\`\`\``).exec(text)[1];
const ICON = `<link rel="icon" href="data:,">`;

before(() => {
  const { version } = JSON.parse(readFileSync(join(WEB, "package.json")));
  writeFileSync(join(root, "package.json"), `{ "type": "module" }`);
  // It is the one that the site offers.
  run("npm", "install", "--offline", "--no-audit", join(WEB, `demo/dist/wgfuse-${version}.tgz`));

  const examples = {
    main: block(readFileSync(join(WEB, "../docs/browser.md")), "ts"),
    search: block(installed("README.md"), "js"),
  };
  for (const [name, example] of Object.entries(examples)) {
    writeFileSync(join(root, `${name}.js`), example);
    writeFileSync(join(root, `${name}-typed.ts`), example);
  }
  const script = `<script type="module">import("./main.js").then(() => import("./search.js")).then(() => (document.title = "ran"))</script>`;
  writeFileSync(join(root, "index.html"), ICON + script);
  writeFileSync(join(root, "plain.html"), ICON + block(installed("README.md"), "html") + script);
});
after(() => rmSync(root, { recursive: true }));

/** Visits a page of a server, on which both examples must run. */
async function assertRuns(server, path = "") {
  const { page, noise, close } = await open("about:blank");
  try {
    const printed = [];
    page.on("console", (line) => printed.push(line.text()));
    await page.goto(server.resolvedUrls.local[0] + path);
    await Promise.race([
      page.waitForFunction(() => document.title),
      page.waitForEvent("pageerror").then((error) => Promise.reject(error)),
    ]);
    assert.deepEqual(
      [printed.at(-1), noise.filter((line) => !line.startsWith("http://localhost"))],
      ["0,1,2", []],
    );
  } finally {
    await Promise.all([close(), server.close()]);
  }
}

test("it is small and typed, and has its licences", () => {
  const gzipped = (name) => gzipSync(installed(name)).length;
  const [whole, search] = ["dist/wgfuse/wgfuse.wasm", "dist/wgfuse/search.wasm"].map(gzipped);
  assert.ok(
    whole < 800_000 && search < 300_000,
    `the gzipped modules have ${whole} and ${search} bytes`,
  );
  run(
    join(WEB, "node_modules/.bin/tsc"),
    "--noEmit",
    "--strict",
    "main-typed.ts",
    "search-typed.ts",
  );
  assert.match(
    `${installed("dist/LICENSE-MIT")}${installed("dist/LICENSE-APACHE")}`,
    /MIT[^]+Apache/,
  );
});

test("the examples run in Node", () => {
  assert.match(run("node", "main.js"), /\[ 0, 1, 2 \]/);
  assert.equal(run("node", "search.js"), "0,1,2\n");
});

test("the examples run in a page with no bundler", async () => {
  // This serves the folder's files as they are.
  await assertRuns(
    await vite8.preview({ root, logLevel: "error", build: { outDir: "." } }),
    "plain.html",
  );
});

for (const vite of [vite6, vite8]) {
  test(`the examples run under Vite ${vite.version}, served and built`, async () => {
    rmSync(join(root, "node_modules/.vite"), { recursive: true, force: true });
    await assertRuns(await (await vite.createServer({ root, logLevel: "warn" })).listen());
    // Vite 6's default targets have no top-level await, which the examples use.
    await vite.build({ root, logLevel: "warn", build: { target: "es2022" } });
    await assertRuns(await vite.preview({ root, logLevel: "warn" }));
  });
}
