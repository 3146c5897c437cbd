// The search panel: pointing at a patch, and the worker that finds its nearest.

import type { Backend } from "wgfuse";

import { element, onArrows, onClick, setText } from "./dom.js";
import { type Found, type FromSearcher, place, type Query, type ToSearcher } from "./messages.js";
import { clearNotice, showNotice } from "./notices.js";
import { type Corner, PATCH, PLACES, SIDE } from "./patches.js";
import { drawNearest } from "./views.js";

const [canvas, among] = [element("haystack", HTMLElement), element("among", HTMLSelectElement)];

let job: { picture: ImageData; backend: Backend | "auto" } | undefined;
let worker: Worker | undefined;
let corner: Corner = [104, 112];
/** Whether the visitor has chosen the patch, so that it no longer follows the pointer. */
let isPinned = false;
/** A query is out; and the pointer has moved since, so another is due when that comes back. */
let [isBusy, isStale] = [false, false];

export function searchIn(picture: ImageData, backend: Backend | "auto"): void {
  const fail = (message: string) => {
    stop("Not running. Click the picture to try again.");
    drawNearest(picture, undefined);
    const apply = () => searchIn(picture, backend);
    showNotice("search", `The search stopped: ${message}.`, {
      id: "search-again",
      label: "Try again",
      apply,
    });
  };
  job = { picture, backend };
  stop("Cutting the picture into patches…");
  clearNotice("search");
  drawNearest(picture, undefined);
  worker = new Worker(new URL("search.worker.ts", import.meta.url), { type: "module" });
  worker.onerror = () => fail("its worker could not start");
  worker.onmessage = ({ data }: MessageEvent<FromSearcher>) => {
    if (data.kind === "failed") fail(data.message);
    else show(picture, data);
  };
  send({ kind: "start", backend, picture });
  ask();
}

function stop(state: string): void {
  if (worker) worker.onmessage = worker.onerror = null;
  worker?.terminate();
  [worker, isBusy] = [undefined, false];
  setText("found", state);
}

function send(message: ToSearcher): void {
  worker?.postMessage(message);
}

function ask(): void {
  isStale = isBusy;
  if (isBusy) return;
  isBusy = true;
  send({ kind: "query", corner, among: among.value as Query["among"] });
}

function show(picture: ImageData, found: Found): void {
  const { scanned, ms, backend, nearest, query } = found;
  // Some browsers round their clock to a millisecond.
  const time = ms < 1 ? "under 1" : ms.toFixed(ms < 10 ? 1 : 0);
  setText(
    "found",
    `Scanned ${scanned.toLocaleString("en")} vectors in ${time} ms, on ${place(backend)}. ` +
      `These are the ${nearest.length} nearest to the ${isPinned ? "pinned " : ""}patch at ` +
      `${query.corner.join(", ")}, with their distances.`,
  );
  drawNearest(picture, found);
  isBusy = false;
  if (isStale) ask();
}

function moveTo(x: number, y: number): void {
  const within = (at: number) => Math.min(Math.max(Math.round(at), 0), PLACES - 1);
  corner = [within(x), within(y)];
}

function point({ offsetX, offsetY }: MouseEvent): void {
  const scale = SIDE / canvas.clientWidth;
  moveTo(offsetX * scale - PATCH / 2, offsetY * scale - PATCH / 2);
}

/** Asks on the visitor's behalf, which also starts a search that has stopped. */
function insist(): void {
  if (worker) ask();
  else if (job) searchIn(job.picture, job.backend);
}

canvas.onpointermove = (event) => {
  // A finger that moves is scrolling.
  if (isPinned || !worker || event.pointerType !== "mouse") return;
  point(event);
  ask();
};
onClick("haystack", (event) => {
  isPinned = true;
  point(event);
  insist();
});
onArrows("haystack", (right, down) => {
  isPinned = true;
  moveTo(corner[0] + (right * PATCH) / 2, corner[1] + (down * PATCH) / 2);
  insist();
});
among.onchange = insist;
