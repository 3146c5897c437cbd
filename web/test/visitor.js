// Visiting the built demo, and the pictures that a visitor might bring.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before } from "node:test";

import { unzipSync } from "fflate";

import { open, serve, WEB } from "./browser.js";

/** Serves the demo for a file's tests, and gives what opens it for one. */
export function visitor() {
  let server;
  before(async () => (server = await serve(join(WEB, "demo"), true)));
  after(() => server.close());

  return async (context, query, options) => {
    const { page, noise, close } = await open(server.url + query, options);
    context.after(close);
    const number = async (id) => parseFloat((await page.textContent(id)).replace(",", ""));
    /** Waits until the figure with this id is at least `least`, and below `most`. */
    const until = (id, least, most = 1e300) =>
      page.waitForFunction(
        ([id, least, most]) => {
          const value = parseFloat(document.querySelector(id).textContent.replace(",", ""));
          return value >= least && value < most;
        },
        [id, least, most],
      );
    /** Waits for the last frame. A rate of 0 would not show it: that may be left from before. */
    const pause = async () => {
      await page.click("#pause");
      await page.locator("#announcer", { hasText: "Paused at step" }).waitFor();
    };
    /** The files of the model that `action` downloads. */
    const download = async (action = () => page.click("#download")) => {
      const [saved] = await Promise.all([page.waitForEvent("download"), action()]);
      return unzipSync(readFileSync(await saved.path()));
    };
    const choose = (name, contents, mimeType = "image/png") =>
      page.setInputFiles("#file", { name, mimeType, buffer: Buffer.from(contents) });
    /** A PNG, which `paint` draws on a transparent canvas. */
    const png = async (width, height, paint = () => {}) => {
      const url = await page.evaluate(`{
        const canvas = Object.assign(document.createElement("canvas"), { width: ${width}, height: ${height} });
        (${paint})(canvas.getContext("2d"));
        canvas.toDataURL();
      }`);
      return Buffer.from(url.split(",")[1], "base64");
    };
    const reach = (step) => until("#step", step);
    return { page, noise, number, until, reach, pause, download, choose, png };
  };
}

/** The elements whose contents do not fit them, or that stick out of the window. */
export function overflowing(page) {
  return page.evaluate(() => {
    const all = document.querySelectorAll("html, body :not(pre, pre *, option)");
    const spills = (each) => each.clientWidth > 0 && each.scrollWidth > each.clientWidth + 1;
    const sticksOut = (each) => each.getBoundingClientRect().right > innerWidth + 0.5;
    return [...all]
      .filter((each) => (spills(each) && each.className !== "frame") || sticksOut(each))
      .map(
        (each) => each.id || each.className || `${each.tagName} ${each.textContent.slice(0, 30)}`,
      );
  });
}
