// Keeps a dictionary of all a picture's patches, and answers one query at a time.

import { Dictionary, Engine } from "wgfuse";

import { describe, type FromSearcher, type Query, type ToSearcher } from "./messages.js";
import { type Corner, cut, PATCH, PLACES, WIDTH } from "./patches.js";

const TOP = 20;

/** Whether a query may find the patch at this corner. */
const FILTERS: Record<Query["among"], (patch: Corner, query: Corner) => boolean> = {
  apart: ([x, y], [left, top]) => Math.abs(x - left) >= PATCH || Math.abs(y - top) >= PATCH,
  all: () => true,
  tiles: ([x, y]) => x % PATCH === 0 && y % PATCH === 0,
};

/** In the order of the dictionary's atoms. */
const corners = Array.from({ length: PLACES ** 2 }, (_, atom): Corner => [
  atom % PLACES,
  Math.floor(atom / PLACES),
]);

let ready: Promise<{ picture: ImageData; patches: Dictionary }> | undefined;

async function index(engine: Engine, picture: ImageData) {
  const patches = new Dictionary(engine, new Float32Array(), {
    width: WIDTH,
    metric: "distance",
    precision: "f16",
  });
  // Adding them a band at a time keeps only a few in f32.
  for (let first = 0; first < corners.length; first += 32 * PLACES) {
    await patches.append(cut(picture, corners.slice(first, first + 32 * PLACES)).rows);
  }
  // The first searches compile kernels and make the screen, which would mislead if they were timed.
  const [first, searches] = [cut(picture, corners.slice(0, 1)).rows, engine.device ? 1 : 12];
  for (let done = 0; done < searches; done++) await patches.search(first, { top: TOP });
  return { picture, patches };
}

async function answer(query: Query): Promise<FromSearcher> {
  if (!ready) throw new Error("there is no picture");
  const { picture, patches } = await ready;
  const [itself, allowBits] = [
    query.corner[1] * PLACES + query.corner[0],
    new Uint8Array(Math.ceil(corners.length / 8)),
  ];
  let scanned = 0;
  corners.forEach((corner, atom) => {
    if (!FILTERS[query.among](corner, query.corner)) return;
    allowBits[atom >> 3] = (allowBits[atom >> 3] ?? 0) | (1 << (atom % 8));
    scanned += Number(atom !== itself);
  });

  const [patch, started] = [cut(picture, [query.corner]).rows, performance.now()];
  const found = await patches.search(patch, {
    top: TOP,
    allowBits,
    exclude: [itself],
  });
  const ms = performance.now() - started;
  const nearest = Array.from(found.atoms.subarray(0, found.counts[0]), (atom, rank) => ({
    corner: corners[atom] ?? query.corner,
    distance: found.scores[rank] ?? NaN,
  }));
  return { kind: "found", query, nearest, scanned, ms, backend: found.route.backend };
}

addEventListener("message", ({ data }: MessageEvent<ToSearcher>) => {
  if (data.kind === "start") {
    ready = Engine.create({ backend: data.backend }).then((engine) => index(engine, data.picture));
    return;
  }
  void answer(data)
    .catch((error: unknown): FromSearcher => ({ kind: "failed", message: describe(error) }))
    .then((message) => postMessage(message));
});
