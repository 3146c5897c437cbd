// What a first visit to the demo runs into: wrecked models, failures, other pages and other senses.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { runnerImport } from "vite";

import { WEB } from "./browser.js";
import { overflowing, visitor } from "./visitor.js";

const visit = visitor();
const PHONE = { viewport: { width: 360, height: 640 }, hasTouch: true };

/** Detail at every scale, as a photo has. */
function detail(canvas) {
  let state = 1;
  const next = () => (state = (state * 48271) % 2147483647) / 2147483647;
  for (let spot = 0; spot < 9000; spot++) {
    const size = 300 / Math.sqrt(spot + 1);
    canvas.fillStyle = `hsl(${90 * next()} 40% ${100 * next()}%)`;
    canvas.fillRect(300 * next() - 40, 300 * next() - 40, size * next(), size * next());
  }
}

const places = (page) =>
  page.$$eval("button:not(.notice *), select, input[type=range]", (all) =>
    all.map((each) => {
      const { x, y, width } = each.getBoundingClientRect();
      return [each.id, x, y + scrollY, width].join();
    }),
  );
const focused = (page) => page.evaluate(() => document.activeElement.id);

test("the site offers the source, and asks for reports only if it has a repository", async (context) => {
  const { page } = await visit(context, "?backend=cpu");
  const source = await page.getByRole("link", { name: "the source" }).evaluate((link) => link.href);
  const input = await (await page.request.get(source)).body();
  assert.match(
    `${execFileSync("tar", ["-t", ...(input[0] === 0x1f ? ["-z"] : [])], { input })}`,
    /^wgfuse\/python\/pyproject.toml$/m,
  );
  assert.ok((await page.textContent("#install")).includes(source.split("/").at(-1)));
  assert.doesNotMatch(await page.content(), /repository|most wanted|any GPU/i);

  const { module } = await runnerImport(join(WEB, "demo/downloads.ts"));
  const { handler } = module.downloads("https://example.org/wgfuse").transformIndexHtml;
  const filled = handler(readFileSync(join(WEB, "demo/index.html"), "utf8"));
  assert.match(filled, /href="https:\/\/example.org\/wgfuse">share the report[^]+most\s+wanted/);
});

test("every optimizer's usual rate trains a detailed picture", async (context) => {
  const { page, number, reach, choose, png } = await visit(context, "?backend=cpu");
  await choose("detail.png", await png(256, 256, detail));
  await page.getByText("detail.png").waitFor();
  for (const rule of await page.$$eval("#rule option", (all) => all.map((each) => each.value))) {
    await page.selectOption("#rule", rule);
    await page.click("#restart");
    await reach(120);
    assert.ok((await number("#fvu")) < 80 && (await page.isHidden("#problem")), rule);
  }
});

test("a wreck is noticed, no control moves, and Recover says what it did", async (context) => {
  const viewport = { width: 1280, height: 900 };
  const { page, number, until, reach, pause } = await visit(context, "?backend=cpu", { viewport });
  const notice = page.getByRole("alert").getByText("wrecked the model");
  await reach(150);
  const before = await places(page);
  for (const [rule, rate] of [
    ["adam", "-0.4"],
    ["lion", "-0.4"],
    ["sgd", "1"],
  ]) {
    await page.selectOption("#rule", rule);
    const usual = Number(await page.inputValue("#lr"));
    await reach((await number("#step")) + 60);
    await page.locator("#undo[aria-disabled=true]").waitFor();
    assert.ok(await notice.isHidden(), rule);
    await page.fill("#lr", rate);
    await notice.waitFor();
    // This must neither end the notice, nor make the wreck the last good state.
    await page.press("#top", "Home");
    await reach((await number("#step")) + 60);
    assert.deepEqual([await places(page), await overflowing(page)], [before, []]);

    await page.press("#recover", "Enter");
    await page
      .getByText(/Went back to step [\d,]+, with .*, 6 atoms per patch and a lower/)
      .waitFor();
    await reach(0);
    assert.ok((await number("#step")) > 100 && (await number("#fvu")) < 40, rule);
    assert.ok(Number(await page.inputValue("#lr")) < usual && (await notice.isHidden()), rule);
    assert.deepEqual([await page.inputValue("#top"), await focused(page)], ["6", "pause"]);
  }

  await page.selectOption("#rule", "adam");
  await page.fill("#lr", "1");
  await page.click("#restart");
  await notice.waitFor();
  await page.getByRole("button", { name: "Dismiss" }).click();
  await pause();
  assert.deepEqual([await page.isHidden("#problem"), await places(page)], [true, before]);
  await page.click("#undo");
  await page.click("#pause");
  await until("#fvu", 0, 40);
});

test("a wreck keeps its notice until it is mended, and can go back even then", async (context) => {
  const { page, number, until, reach } = await visit(context, "?backend=cpu");
  const notice = page.getByRole("alert").getByText("wrecked the model");
  await reach(150);
  // What becomes of a wreck is chance, so from here the worker is told what to report.
  const trainer = page.workers().findLast((worker) => worker.url().includes("trainer"));
  const isShownAfter = async (verdict, percent) => {
    await trainer.evaluate(
      (told) => {
        const post = (globalThis.realPost ??= postMessage);
        globalThis.postMessage = ({ kind, frame }) => post({ kind, frame: { ...frame, ...told } });
      },
      { verdict, fvu: percent / 100 },
    );
    await until("#fvu", percent, percent + 0.01);
    await reach((await number("#step")) + 350);
    return notice.isVisible();
  };
  assert.ok(await isShownAfter("diverged", 200));
  assert.ok(await isShownAfter("worse", 98));
  await page.getByRole("button", { name: "Dismiss" }).click();
  assert.ok(!(await isShownAfter("worse", 90)));
  assert.ok(await isShownAfter("diverged", 200));
  assert.ok(!(await isShownAfter("worse", 40)));
  await page.click("#undo");
  await until("#fvu", 0, 25);
});

test("more atoms per patch do not make a worse model the good one", async (context) => {
  const { page, number, reach, pause } = await visit(context, "?backend=cpu");
  await page.fill("#top", "1");
  await page.click("#restart");
  await reach(300);
  await pause();
  const good = await number("#fvu");
  // Atoms that were trained to act alone overshoot together.
  for (let top = 2; (await number("#fvu")) < 1.2 * good; top++) {
    const before = await page.textContent("#announcer");
    await page.fill("#top", `${top}`);
    await page.locator("#announcer", { hasNotText: before }).waitFor();
  }
  assert.equal(await page.getAttribute("#undo", "aria-disabled"), "false");
});

test("a jump in the atoms per patch ends well, or is noticed", async (context) => {
  const { page, number, reach } = await visit(context, "?backend=cpu");
  await page.selectOption("#rule", "sgd");
  await page.fill("#lr", "0");
  await page.fill("#top", "1");
  await reach(0);
  await reach((await number("#step")) + 300);
  await page.fill("#top", "12");
  await reach((await number("#step")) + 200);
  assert.ok((await number("#fvu")) < 60 || (await page.isVisible("#recover")));
});

test("the model, the picture and the report are there after the manual", async (context) => {
  const { page, noise, number, reach, pause, download, choose, png } = await visit(
    context,
    "?backend=cpu",
  );
  await choose("detail.png", await png(256, 256, detail));
  await page.getByText("detail.png").waitFor();
  await page.selectOption("#rule", "lion");
  await reach(20);
  await pause();
  await page.click("#run");
  await page.locator("#report", { hasText: "ok " }).waitFor();
  await page.click("#stop");
  const state = async () => [
    await number("#step"),
    await number("#fvu"),
    ...Object.values(await download()).map((file) => hash("sha256", file)),
    ...(await Promise.all(["#rule", "#lr", "#backend"].map((id) => page.inputValue(id)))),
    ...(await page.locator("#name, #report, #report-state").allTextContents()),
  ];
  const before = await state();
  await page.getByRole("link", { name: "Read the manual" }).click();
  await page.getByRole("link", { name: "Demo", exact: true }).click();
  await reach(0);
  assert.deepEqual([await state(), noise], [before, []]);
});

test("a module that hangs or fails can be stopped, is named, and is tried again", async (context) => {
  const { page, number, reach } = await visit(context, "?backend=cpu");
  const [modules, state] = ["**/*.wasm", page.locator("#report-state")];
  await reach(1);
  await page.getByText(/^Scanned/).waitFor();
  await page.context().route(modules, () => {});
  await page.click("#run");
  await page.getByText("Training waits").waitFor();
  await page.click("#stop");
  assert.match(await state.textContent(), /still loading/);
  await reach((await number("#step")) + 50);

  await page.context().route(modules, (route) => route.fulfill({ status: 404 }));
  await page.click("#run");
  await state.getByText(/module could not be loaded.*404/).waitFor();
  assert.doesNotMatch(await page.textContent("#report"), /no GPU/i);

  await page.selectOption("#backend", "auto");
  await page.locator(".notice.search").getByRole("button", { name: "Dismiss" }).press("Enter");
  assert.equal(await focused(page), "haystack");
  await page.context().unrouteAll({ behavior: "ignoreErrors" });
  await page.click("#haystack");
  await page.getByText(/^Scanned/).waitFor();
});

test("a click pins a patch, and all is named and announced", async (context) => {
  const { page, reach, pause } = await visit(context, "?backend=cpu");
  const found = page.getByRole("status").getByText(/^Scanned/);
  await reach(1);
  await pause();
  await page
    .getByRole("status")
    .getByText(/Paused at step \d+, with .*% unexplained/)
    .waitFor();
  for (const name of ["Learning rate", "Atoms per patch"]) {
    assert.equal(await page.getByRole("slider", { name, exact: true }).count(), 1);
  }

  await page.click("#haystack", { position: { x: 1, y: 1 } });
  await found.filter({ hasText: "pinned patch at 0, 0," }).waitFor();
  await page.hover("#haystack", { position: { x: 300, y: 40 } });
  await page.selectOption("#among", "tiles");
  await found.filter({ hasText: "Scanned 1,023" }).waitFor();
  assert.match(await found.textContent(), /patch at 0, 0,/);
});

test("on a phone, scrolling chooses no patch, a tap does, and the report's units show", async (context) => {
  const { page, reach, pause } = await visit(context, "?backend=cpu", { ...PHONE, webgpu: false });
  await reach(1);
  await pause();
  await page.getByText(/patch at 104, 112,/).waitFor();
  await page.locator("#haystack").scrollIntoViewIfNeeded();
  const { x, y, width } = await page.locator("#haystack").boundingBox();
  const screen = await page.context().newCDPSession(page);
  for (const [type, up] of [
    ["touchStart", 0],
    ["touchMove", 20],
    ["touchMove", 60],
    // Lifting the finger would fling the page, and the tap below might only stop that.
    ["touchCancel"],
  ]) {
    const touchPoints = up === undefined ? [] : [{ x: x + 30, y: y + width / 2 - up }];
    await screen.send("Input.dispatchTouchEvent", { type, touchPoints });
  }
  await page.selectOption("#among", "all");
  await page.getByText(/Scanned 62,000/).waitFor();
  assert.match(await page.textContent("#found"), /the patch at 104, 112,/);
  await page.tap("#haystack", { position: { x: 1, y: 1 } });
  await page.getByText(/pinned patch at 0, 0,/).waitFor();

  await page.click("#run");
  await page.locator("#report", { hasText: "GB/s" }).waitFor();
  assert.ok(await page.$eval("#report", (report) => report.scrollWidth <= report.clientWidth));
});
