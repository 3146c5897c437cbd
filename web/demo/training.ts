// The training panel: its buttons, and the worker that trains.

import { zipSync } from "fflate";
import type { Backend } from "wgfuse";

import { inWords, isRash, onSettings, safer, setSettings, settings } from "./controls.js";
import { announce, element, onArrows, onClick, setEnabled, setText } from "./dom.js";
import { count, NONE, percent } from "./figures.js";
import { remember } from "./memory.js";
import {
  type Controls,
  type Frame,
  type FromTrainer,
  place,
  type Snapshot,
  type ToTrainer,
} from "./messages.js";
import { clearNotice, hasNotice, showNotice } from "./notices.js";
import { TILES } from "./patches.js";
import { drawAtoms, drawCode, drawCurve, drawPicture } from "./views.js";

/** What outlives any worker. */
interface Run {
  latest?: Snapshot;
  /** The last that the guard found good. */
  good?: Snapshot;
  /** From when the guard says that it has diverged, until it is mended. */
  isWrecked: boolean;
  curve: [step: number, fvu: number][];
}

let job: { picture: ImageData; backend: Backend | "auto" } | undefined;
let worker: Worker | undefined;
/** What is on show, and where it is made. */
let [frame, where]: [Frame | undefined, string] = [undefined, ""];
let run: Run = { isWrecked: false, curve: [] };
let [paused, held, wantsDownload] = [false, false, false];
let tile = 0;

const kept = remember("training", () => ({ run, paused, settings: settings() }));

/** Starts a new model. */
export function trainOn(picture: ImageData, backend: Backend | "auto"): void {
  [run, paused, frame] = [{ isWrecked: false, curve: [] }, false, undefined];
  resumeOn(picture, backend);
}

/** Goes on with the model that there is, which may be the one that the page was left with. */
export function resumeOn(picture: ImageData, backend: Backend | "auto"): void {
  job = { picture, backend };
  drawPicture("original", picture);
  start();
}

/** Stops training while something else needs the GPU, or lets it go on. */
export function holdTraining(isHeld: boolean): void {
  held = isHeld;
  sendControls();
}

function start(): void {
  if (!job) return;
  stop("Starting…");
  draw();
  setEnabled("undo", run.isWrecked);
  showHealth();
  worker = new Worker(new URL("trainer.worker.ts", import.meta.url), { type: "module" });
  worker.onmessage = receive;
  worker.onerror = () => fail("its worker could not start");
  const [checkpoint, goodFvu] = [run.latest?.checkpoint, run.good?.fvu];
  send({ kind: "start", ...job, checkpoint, goodFvu, controls: showControls() });
}

/** The figures are a worker's own, so they go with it. */
function stop(state: string): void {
  if (worker) worker.onmessage = worker.onerror = null;
  worker?.terminate();
  [worker, where] = [undefined, state];
  for (const id of ["fvu", "step", "rate", "dead"]) setText(id, NONE);
}

function fail(message: string): void {
  stop("Not running");
  wantsDownload = false;
  showControls();
  showNotice("training", `Training stopped: ${message}.`, {
    id: "recover",
    label: "Go on",
    apply: goOn,
  });
}

/** Shows or takes away the notice. The Recover button needs none: it serves whenever the run is worse than it was. */
function showHealth(): void {
  clearNotice("recovered");
  if (!run.isWrecked || !run.latest) return clearNotice("training");
  const cause = isRash(run.latest.controls) ? "Too high a learning rate" : "Training";
  const text = `${cause} has wrecked the model. Go back to its last good state, at a lower rate?`;
  showNotice("training", text, { id: "recover", label: "Recover", apply: recover });
}

/**
 * Whether it has won back half of what its good state explained. With fewer atoms per patch it may never be
 * good again, and a wreck often settles just below an FVU of 1, where the guard no longer says that it diverges.
 */
function isMended({ verdict, fvu }: Frame): boolean {
  return verdict === "good" || (verdict === "worse" && fvu < (1 + (run.good?.fvu ?? 1)) / 2);
}

function recover(): void {
  const { good, curve } = run;
  setSettings(safer(good?.controls ?? settings(), settings()));
  const step = good?.step ?? 0;
  run = { latest: good, good, isWrecked: false, curve: curve.filter(([at]) => at <= step) };
  frame = undefined;
  start();
  showNotice("recovered", `Went back to step ${count(step)}, with ${inWords()}.`);
}

function goOn(): void {
  paused = false;
  start();
}

function send(message: ToTrainer): void {
  worker?.postMessage(message);
}

function receive({ data }: MessageEvent<FromTrainer>): void {
  if (data.kind === "frame") show(data.frame);
  else if (data.kind === "failed") fail(data.message);
  else {
    where = `Running on ${place(data.backend)}${data.fallbackReason ? `: ${data.fallbackReason}` : ""}`;
    showControls();
  }
}

function showControls(): Controls {
  setText("engine", held ? "Training waits while the checks run." : where);
  setText("pause", paused || !worker ? "Resume" : "Pause");
  setEnabled("download", !!worker || !!frame);
  return { ...settings(), paused: paused || held };
}

function sendControls(): void {
  send({ kind: "controls", controls: showControls() });
}

function show(latest: Frame): void {
  const hasJustDiverged = latest.verdict === "diverged" && frame?.verdict !== "diverged";
  const { step, stepsPerSecond, fvu, dead, verdict, controls, checkpoint } = (frame = latest);
  run.latest = { step, fvu, controls, checkpoint };
  if (verdict === "good") run.good = run.latest;
  setEnabled("undo", verdict !== "good");
  if (hasJustDiverged ? !hasNotice("training") : run.isWrecked && isMended(latest)) {
    run.isWrecked = hasJustDiverged;
    showHealth();
  }

  if (step === run.curve.at(-1)?.[0]) run.curve.pop();
  run.curve.push([step, fvu < 1 ? fvu : 1]);
  if (run.curve.length > 1000) run.curve = run.curve.filter((_, index) => index % 2 === 0);
  draw();
  setText("fvu", percent(fvu));
  setText("step", count(step));
  setText(
    "rate",
    stepsPerSecond < 10 ? stepsPerSecond.toFixed(1) : count(Math.round(stepsPerSecond)),
  );
  setText("dead", String(dead));
  if (paused && controls.paused)
    announce(`Paused at step ${count(step)}, with ${percent(fvu)} unexplained.`);
  if (wantsDownload) download();
}

function draw(): void {
  drawPicture("rebuilt", frame?.rebuilt);
  drawAtoms(frame?.atoms);
  drawCode(job?.picture, tile, frame);
  drawCurve(run.curve);
}

/** Saves the model that is on show or, just after a restart, the first that will be. */
function download(): void {
  wantsDownload = !frame;
  if (!frame) return;
  const href = URL.createObjectURL(new Blob([new Uint8Array(zipSync(frame.files))]));
  Object.assign(document.createElement("a"), { href, download: "wgfuse-model.zip" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function choose(x: number, y: number): void {
  const [column, row] = [x, y].map((at) => Math.min(Math.max(Math.floor(at), 0), TILES - 1)) as [
    number,
    number,
  ];
  tile = row * TILES + column;
  document.body.style.setProperty("--x", String(column / TILES));
  document.body.style.setProperty("--y", String(row / TILES));
  drawCode(job?.picture, tile, frame);
  if (frame)
    announce(
      `The patch in row ${row + 1}, column ${column + 1} has ${frame.codes.counts[tile]} atoms.`,
    );
}

if (kept) {
  ({ run, paused } = kept);
  setSettings(kept.settings);
}
onSettings(() => {
  clearNotice("recovered");
  sendControls();
});
onClick("pause", () => {
  if (!worker) return goOn();
  paused = !paused;
  sendControls();
});
onClick("undo", recover);
onClick("restart", () => job && trainOn(job.picture, job.backend));
onClick("download", download);
for (const id of ["original", "rebuilt"]) {
  onClick(id, ({ offsetX, offsetY }) => {
    const scale = TILES / element(id, HTMLElement).clientWidth;
    choose(offsetX * scale, offsetY * scale);
  });
}
onArrows("original", (right, down) =>
  choose((tile % TILES) + right, Math.floor(tile / TILES) + down),
);
addEventListener("resize", () => drawCurve(run.curve));
choose(13, 14);
