// Headless Chromium, and servers on localhost for it to visit.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";
import { createServer, preview } from "vite";

export const WEB = fileURLToPath(new URL("..", import.meta.url));

function executable() {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const paths = (process.env.PATH ?? "")
    .split(delimiter)
    .flatMap((folder) => names.map((name) => join(folder, name)));
  const found = process.env.CHROMIUM ?? paths.find(existsSync);
  if (!found) throw new Error("there is no chromium on PATH, and CHROMIUM is not set");
  return found;
}

/**
 * Visits a page. `noise` collects its errors, its warnings, and its requests to anywhere else.
 * @param {string} url
 */
export async function open(
  url,
  { webgpu = true, viewport = { width: 1200, height: 900 }, hasTouch = false } = {},
) {
  const args = webgpu
    ? ["--enable-unsafe-webgpu"]
    : ["--disable-features=WebGPUService", "--disable-gpu"];
  const browser = await chromium.launch({ executablePath: executable(), args });
  const page = await browser.newPage({ viewport, hasTouch });
  page.setDefaultTimeout(300_000);
  /** @type {string[]} */
  const noise = [];
  page.on("pageerror", (error) => noise.push(error.message));
  page.on(
    "console",
    (line) => ["error", "warning"].includes(line.type()) && noise.push(line.text()),
  );
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) noise.push(request.url());
  });
  await page.goto(url);
  return { page, noise, close: () => browser.close() };
}

/** Serves a folder's sources or, if `built`, its `dist`. */
export async function serve(root = WEB, built = false) {
  const server = built
    ? await preview({ root, logLevel: "warn" })
    : await (await createServer({ root, logLevel: "warn", server: { hmr: false } })).listen();
  return { url: server.resolvedUrls?.local[0] ?? "", close: () => server.close() };
}
