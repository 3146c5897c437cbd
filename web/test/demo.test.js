// The built demo, used as a visitor would use it.

import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { WEB } from "./browser.js";
import { overflowing, visitor } from "./visitor.js";

const visit = visitor();
const { version } = JSON.parse(readFileSync(join(WEB, "package.json")));
const PHONE = { width: 360, height: 640 };

test("the top says what wgfuse is, its snippet runs, and its manual has no dead link", async (context) => {
  const { page, noise } = await visit(context, "?backend=cpu");
  assert.match(await page.textContent("header"), /two\s+kernels[^]+step[^]+search[^]+cargo add/);
  const api = await import("../dist/index.js");
  const snippet = (await page.textContent("#snippet")).replace(
    /import (.*) from .*/,
    "const $1 = api;",
  );
  const run = new (async () => {}).constructor("api", `${snippet}; return [params, best];`);
  const [params, best] = await run(api);
  assert.deepEqual(
    [...best.atoms, ...(await params.weights("w").read()).map(Math.sign)],
    [1, -1, 1],
  );

  await page.getByRole("link", { name: "Read the manual" }).click();
  await page.getByRole("link", { name: "Glossary" }).click();
  await page.getByRole("heading", { name: "Glossary" }).waitFor();
  assert.deepEqual(noise, []);

  const site = join(WEB, "demo/dist");
  const pages = readdirSync(site, { recursive: true }).filter((name) => name.endsWith(".html"));
  const dead = pages.flatMap((name) => {
    const links = readFileSync(join(site, name), "utf8").matchAll(
      /(?:href|src)="(?!data:|https:)([^"]*)"/g,
    );
    const isDead = (link) => {
      const [path, id] = link.split("#");
      const file = join(site, path ? join(dirname(name), path) : name);
      return !existsSync(file) || (id && !readFileSync(file, "utf8").includes(`id="${id}"`));
    };
    return [...links].filter(([, link]) => isDead(link)).map(([, link]) => `${name}: ${link}`);
  });
  assert.deepEqual([pages.length > 20, dead], [true, []]);
});

for (const backend of ["cpu", "wgpu"]) {
  test(`pointing at a patch finds its copies, on ${backend}`, async (context) => {
    const { page, noise, reach, pause, choose, png } = await visit(context, `?backend=${backend}`);
    // Noise, in which the patch at (40, 48) appears once more, off the grid of tiles.
    const paint = (canvas) => {
      const pixels = new ImageData(256, 256);
      // It is always the same, or another neighbour's outline might cross the copy's.
      let state = 1;
      const next = () => (state = (state * 48271) % 2147483647) % 256;
      pixels.data.forEach((_, at) => (pixels.data[at] = at % 4 === 3 ? 255 : next()));
      canvas.putImageData(pixels, 0, 0);
      canvas.putImageData(canvas.getImageData(40, 48, 8, 8), 201, 150);
    };
    await choose("noise.png", await png(256, 256, paint));
    await page.getByText("noise.png").waitFor();
    await reach(0);
    await pause();
    const { width } = await page.locator("#haystack").boundingBox();
    await page.hover("#haystack", { position: { x: (44 * width) / 256, y: (52 * width) / 256 } });
    await page.locator("#nearest div", { hasText: /^0\.00$/ }).waitFor();

    const where = backend === "cpu" ? "the CPU" : "WebGPU";
    for (const [among, scanned, copies] of [
      ["all", "62,000", 1],
      ["tiles", "1,023", 0],
      ["apart", "61,776", 1],
    ]) {
      await page.selectOption("#among", among);
      await page
        .getByText(new RegExp(`Scanned ${scanned} vectors in .*\\d ms, on ${where}`))
        .waitFor();
      const distances = (await page.locator("#nearest div").allTextContents()).slice(1).map(Number);
      assert.deepEqual(
        distances.toSorted((a, b) => a - b),
        distances,
      );
      assert.deepEqual(
        [distances.length, distances.filter((each) => each === 0).length],
        [20, copies],
      );
    }
    const outline = await page.$eval("#haystack", (canvas) => [
      ...canvas.getContext("2d").getImageData(3 * 200.5, 3 * 154, 1, 1).data,
    ]);
    assert.deepEqual(outline, [255, 225, 77, 255]);
    await page.press("#haystack", "ArrowRight");
    await page.locator("#nearest div", { hasText: /^0\.00$/ }).waitFor({ state: "detached" });
    assert.deepEqual(noise, []);
  });
}

test("on WebGPU the loss falls, and the report passes", async (context) => {
  const { page, noise, number, reach } = await visit(context, "?backend=wgpu");
  await reach(0);
  const first = await number("#fvu");
  await reach(40);
  assert.ok((await number("#fvu")) < 0.6 * first);
  assert.equal(await page.textContent("#engine"), "Running on WebGPU");

  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.click("#run");
  await page.locator("#copy[aria-disabled=false]").click();
  await page.locator("#report-state", { hasText: "Copied" }).waitFor();
  const report = await page.evaluate(() => navigator.clipboard.readText());
  assert.ok(report.startsWith(`wgfuse ${version} on wgpu`), report);
  assert.match(
    report,
    /ok +trainer[^]+GFLOP\/s[^]+All checks passed, on a software adapter: no GPU/,
  );
  assert.deepEqual(noise, []);
});

test("the model outlives a change of back end, and a lost device", async (context) => {
  const { page, number, until, reach, pause, download } = await visit(context, "?backend=cpu");
  await reach(60);
  await pause();
  const [step, fvu, model] = [await number("#step"), await number("#fvu"), await download()];
  const figures = await page.$eval("#backend", (choice) => {
    choice.value = "wgpu";
    choice.dispatchEvent(new Event("change"));
    return [...document.querySelectorAll(".figures dd")].map((each) => each.textContent);
  });
  assert.deepEqual(figures, ["–", "–", "–", "–"]);
  await until("#fvu", fvu - 0.11, fvu + 0.11);
  assert.deepEqual(
    [await page.textContent("#engine"), await number("#step")],
    ["Running on WebGPU", step],
  );
  assert.deepEqual(await download(), model);

  const trainer = page.workers().findLast((worker) => worker.url().includes("trainer"));
  await trainer.evaluate(() => {
    const { createBuffer } = GPUDevice.prototype;
    GPUDevice.prototype.createBuffer = function (descriptor) {
      this.destroy();
      return createBuffer.call(this, descriptor);
    };
  });
  await page.click("#pause");
  await page
    .getByRole("alert")
    .getByText(/Training stopped: the (browser took|device failed)/)
    .waitFor();
  assert.deepEqual(await download(), model);
  await page.click("#recover");
  await reach(0);
  assert.ok((await number("#step")) >= step && (await page.isHidden("#problem")));
});

test("without WebGPU the choice is off, and the report says that no GPU was checked", async (context) => {
  const { page, noise, reach } = await visit(context, "?backend=wgpu", { webgpu: false });
  await reach(1);
  assert.match(await page.textContent("#engine"), /wasm SIMD: .*WebGPU/);
  assert.ok(await page.$eval("option[value=wgpu]", (option) => option.disabled));
  await page.getByText("WebGPU cannot be chosen: this browser offers no adapter").waitFor();
  await page.click("#run");
  await page.locator("#report-state", { hasText: "No GPU was checked. The CPU passed" }).waitFor();
  assert.doesNotMatch(await page.textContent("#report"), /All checks passed/);
  assert.deepEqual(
    noise.filter((line) => !/WebGPU|adapter/.test(line)),
    [],
  );
});

test("a paused run follows the controls, by keyboard too, and downloads what is on show", async (context) => {
  const { page, number, until, reach, pause, download } = await visit(context, "?backend=cpu");
  await reach(100);
  await pause();
  const [step, fvu, code] = [
    await number("#step"),
    await number("#fvu"),
    await page.textContent("#patch"),
  ];
  await page.press("#original", "ArrowRight");
  assert.notEqual(await page.textContent("#patch"), code);
  await page.press("#top", "Home");
  await until("#fvu", 1.3 * fvu);
  assert.ok((await page.locator("#patch div").count()) <= 2);
  assert.deepEqual(
    [fvu < 40, await number("#step"), await page.isHidden("#problem")],
    [true, step, true],
  );
  const trained = await download(() => page.press("#download", "Enter"));
  assert.deepEqual(Object.keys(trained), ["cfg.json", "sae.safetensors"]);
  assert.equal(JSON.parse(Buffer.from(trained["cfg.json"])).k, 1);

  // Paused before its worker has started, it stays at its first frame.
  const ids = ["restart", "download", "pause"];
  const fresh = await download(() =>
    page.evaluate((ids) => ids.forEach((id) => document.getElementById(id).click()), ids),
  );
  assert.notDeepEqual(fresh, trained);
  assert.deepEqual(await download(), fresh);
});

test("a picture that cannot be learnt leaves the run alone, and another is cropped", async (context) => {
  const { page, noise, number, until, reach, pause, choose, png } = await visit(
    context,
    "?backend=cpu",
  );
  await reach(20);
  await pause();
  const [step, name] = [await number("#step"), "<img src=x onerror=alert(1)>.png"];
  const flat = (canvas) => ((canvas.fillStyle = "#c30"), canvas.fillRect(0, 0, 300, 300));
  for (const [contents, message] of [
    ["words", "is not a picture"],
    [await png(300, 300, flat), "is too flat or transparent to"],
    [await png(1, 1, flat), "is 1×1"],
    [await png(900, 300, flat), "is too flat or transparent in its middle"],
    [await png(300, 300), "is too flat or transparent to"],
  ]) {
    await choose(name, contents);
    await page.getByRole("alert").getByText(`“${name}” ${message}`).waitFor();
    assert.equal(await number("#step"), step);
  }
  await page.getByRole("button", { name: "Dismiss" }).click();
  assert.ok(await page.isHidden("#problem"));

  await choose(name, "words");
  await page.getByRole("alert").waitFor();
  await choose(name, readFileSync(join(WEB, "../docs/splats.png")));
  await page.getByText(/is \d+×\d+, so it is cropped/).waitFor();
  assert.deepEqual(
    [
      await page.textContent("#name"),
      await page.locator("img").count(),
      await page.isHidden("#problem"),
    ],
    [name, 0, true],
  );

  const drawing = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9"><circle cx="4" cy="4" r="3"/></svg>`;
  await choose("disc.svg", drawing, "image/svg+xml");
  await page.getByText("disc.svg").waitFor();
  await until("#fvu", 0, 40);
  assert.deepEqual(
    [await page.textContent("#crop"), await page.isHidden("#problem"), noise],
    ["", true, []],
  );
});

test("on a phone the results stay in view, and nothing is cut off", async (context) => {
  const { page, reach, choose } = await visit(context, "?backend=cpu", { viewport: PHONE });
  await choose(`${"long".repeat(60)}.png`, readFileSync(join(WEB, "../docs/splats.png")));
  await page.getByText("cropped").waitFor();
  await reach(20);
  const isOnShow = (id) =>
    page.$eval(id, (each) => {
      const { left, right, top, bottom } = each.getBoundingClientRect();
      const at = (y) => document.elementFromPoint((left + right) / 2, y);
      return at(top + 1) === each && at(bottom - 1) === each;
    });
  for (const [width, height] of [
    [360, 640],
    [740, 360],
    [480, 320],
    [760, 510],
    [700, 720],
  ]) {
    await page.setViewportSize({ width, height });
    for (const id of ["#backend", "#rule", "#lr", "#top", "#pause", "#download"]) {
      // Beside the results a control can be at the top, and under them at the bottom.
      await page.$eval(id, (each) => {
        const { top, bottom } = each.getBoundingClientRect();
        scrollBy(0, innerWidth > innerHeight ? top - 30 : bottom - innerHeight + 10);
      });
      const shown = await Promise.all([id, "#rebuilt", "#fvu"].map(isOnShow));
      assert.deepEqual(shown, [true, true, true], `${id} at ${width}×${height}`);
    }
  }

  await page.fill("#top", "12");
  await page.selectOption("#rule", "sgd");
  await page.fill("#lr", "1");
  await page.getByText(">999%").waitFor();
  for (const width of [320, 500, 770, 1200]) {
    await page.setViewportSize({ width, height: 700 });
    assert.deepEqual(await overflowing(page), [], `at ${width}`);
  }
});
