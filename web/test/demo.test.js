// The built demo, used as a visitor would use it.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";

import { unzipSync } from "fflate";

import { open, serve, WEB } from "./browser.js";

let server;
before(async () => (server = await serve(join(WEB, "demo"), true)));
after(() => server.close());

async function visit(context, query, options) {
  const { page, noise, close } = await open(server.url + query, options);
  context.after(close);
  const number = async (id) => parseFloat((await page.textContent(id)).replace(",", ""));
  const reach = (step) =>
    page.waitForFunction(
      (step) => +document.querySelector("#step").textContent.replace(",", "") >= step,
      step,
    );
  return { page, noise, number, reach };
}

test("on WebGPU the loss falls, and the report passes", async (context) => {
  const { page, noise, number, reach } = await visit(context, "?backend=wgpu");
  await reach(1);
  const first = await number("#fvu");
  await reach(40);
  assert.ok((await number("#fvu")) < 0.6 * first);
  assert.equal(await page.textContent("#engine"), "Running on WebGPU");

  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.click("#run");
  await page.click("#copy");
  const report = await page.evaluate(() => navigator.clipboard.readText());
  assert.match(report, /^wgfuse on wgpu[^]+ok +trainer[^]+GFLOP\/s[^]+All checks passed/);
  assert.deepEqual(noise, []);
});

test("a lost device is explained, and the run can start again", async (context) => {
  const { page, reach } = await visit(context, "?backend=wgpu");
  await reach(1);
  await page.workers()[0].evaluate(() => {
    const { createBuffer } = GPUDevice.prototype;
    GPUDevice.prototype.createBuffer = function (descriptor) {
      this.destroy();
      return createBuffer.call(this, descriptor);
    };
  });
  await page
    .getByRole("alert")
    .getByText(/Training stopped: the (browser took|device failed)/)
    .waitFor();
  await page.click("#recover");
  await page.getByText("Running on WebGPU").waitFor();
});

test("without WebGPU it says so, fits a phone, and works by keyboard", async (context) => {
  const viewport = { width: 360, height: 740 };
  const { page, noise, number, reach } = await visit(context, "", { webgpu: false, viewport });
  await reach(100);
  assert.match(await page.textContent("#engine"), /wasm SIMD: .*WebGPU/);
  assert.ok((await number("#fvu")) < 40);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);

  await page.press("#pause", "Enter");
  await page.waitForFunction(() => document.querySelector("#rate").textContent === "0.0");
  const [step, code] = [await number("#step"), await page.textContent("#patch")];
  await page.press("#original", "ArrowRight");
  assert.notEqual(await page.textContent("#patch"), code);
  await page.press("#top", "Home");
  await page.waitForFunction(() => document.querySelector("#patch").children.length <= 2);
  assert.equal(await number("#step"), step);

  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.press("#download", "Enter"),
  ]);
  const files = unzipSync(readFileSync(await download.path()));
  assert.deepEqual(Object.keys(files), ["cfg.json", "sae.safetensors"]);
  assert.equal(JSON.parse(Buffer.from(files["cfg.json"])).k, 1);

  const name = "<img src=x onerror=alert(1)>.png";
  await page.setInputFiles("#file", { name, mimeType: "image/png", buffer: Buffer.from("words") });
  await page.getByText(`“${name}” is not a picture`).waitFor();
  const buffer = readFileSync(join(WEB, "../docs/splats.png"));
  await page.setInputFiles("#file", { name, mimeType: "image/png", buffer });
  await page.getByText(name, { exact: true }).waitFor();
  assert.deepEqual([await page.locator("img").count(), await page.isHidden("#problem")], [0, true]);

  await page.selectOption("#backend", "wgpu");
  await page.getByText("Training stopped: wgpu found no adapter").waitFor();
  await page.setInputFiles("#file", { name, mimeType: "image/png", buffer: Buffer.from("words") });
  await page.getByText(`“${name}” is not a picture`).waitFor();
  assert.deepEqual(
    [await page.isVisible("#recover"), await page.isDisabled("#pause")],
    [true, true],
  );
  assert.deepEqual(
    noise.filter((line) => !/WebGPU|adapter/.test(line)),
    [],
  );
});

test("a run that diverges says so", async (context) => {
  const { page, reach } = await visit(context, "?backend=cpu");
  await reach(1);
  await page.selectOption("#rule", "sgd");
  await page.press("#lr", "End");
  await page.getByText("Training stopped: it diverged").waitFor();
});
