// The training panel: its controls, and the worker that trains.

import { zipSync } from "fflate";
import type { Backend } from "wgfuse";

import { element, onArrows, onClick, setText } from "./dom.js";
import { count, NONE, percent } from "./figures.js";
import { Health } from "./health.js";
import { type Controls, type Frame, type FromTrainer, place, type ToTrainer } from "./messages.js";
import { clearNotice, showNotice } from "./notices.js";
import { TILES } from "./patches.js";
import { drawAtoms, drawCode, drawCurve, drawPicture } from "./views.js";

/** The logarithm of a learning rate that suits each rule here. */
const RATES: Record<Controls["rule"], number> = {
  adam: -2,
  adamw: -2,
  sgd: 0,
  adagrad: -1,
  lamb: -1.5,
  lion: -3,
  rmsprop: -2.5,
};

const [rule, original] = [element("rule", HTMLSelectElement), element("original", HTMLElement)];
const [lr, top] = [element("lr", HTMLInputElement), element("top", HTMLInputElement)];
const usualRate = () => RATES[rule.value as Controls["rule"]];

let job: { picture: ImageData; backend: Backend | "auto" } | undefined;
let worker: Worker | undefined;
/** What is on show. It holds the model, which so outlives any worker. */
let frame: Frame | undefined;
let health = new Health();
let curve: [number, number][] = [];
let [paused, held, wantsDownload] = [false, false, false];
let tile = 0;

/** Starts a new model. */
export function trainOn(picture: ImageData, backend: Backend | "auto"): void {
  [job, health, paused] = [{ picture, backend }, new Health(), false];
  drawPicture("original", picture);
  start(undefined);
}

/** Goes on with the same model elsewhere. */
export function moveTraining(backend: Backend | "auto"): void {
  job &&= { ...job, backend };
  start(frame);
}

/** Stops training while something else needs the GPU, or lets it go on. */
export function holdTraining(isHeld: boolean): void {
  held = isHeld;
  element("held", HTMLElement).hidden = !held;
  sendControls();
}

function start(from: Frame | undefined): void {
  if (!job) return;
  stop("Starting…");
  [frame, curve] = [from, []];
  draw();
  showHealth();
  worker = new Worker(new URL("trainer.worker.ts", import.meta.url), { type: "module" });
  worker.onmessage = receive;
  worker.onerror = () => fail("its worker could not start");
  send({ kind: "start", ...job, checkpoint: from?.checkpoint, controls: showControls() });
}

/** The figures are a worker's own, so they go with it. */
function stop(state: string): void {
  if (worker) worker.onmessage = worker.onerror = null;
  worker?.terminate();
  worker = undefined;
  setText("engine", state);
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

function isRash({ rule, lr }: Controls): boolean {
  return Math.log10(lr) > RATES[rule] + 0.55;
}

/** Shows or takes away the notice, and the button that outlasts it. */
function showHealth(): void {
  element("undo", HTMLElement).hidden = !health.isWrecked;
  if (!health.isWrecked || !frame) return clearNotice("training");
  const cause = isRash(frame.controls) ? "The learning rate is too high, and has" : "Training has";
  const text = `${cause} wrecked the model. Go back to its last good state, at the usual rate?`;
  showNotice("training", text, { id: "recover", label: "Recover", apply: recover });
}

function recover(): void {
  rule.value = health.lastGood?.controls.rule ?? rule.value;
  lr.valueAsNumber = usualRate();
  health.rewind();
  start(health.lastGood);
}

function goOn(): void {
  paused = false;
  start(frame);
}

function send(message: ToTrainer): void {
  worker?.postMessage(message);
}

function receive({ data }: MessageEvent<FromTrainer>): void {
  if (data.kind === "frame") show(data.frame);
  else if (data.kind === "failed") fail(data.message);
  else {
    const why = data.fallbackReason ? `: ${data.fallbackReason}` : "";
    setText("engine", `Running on ${place(data.backend)}${why}`);
  }
}

function showControls(): Controls {
  const rate = 10 ** lr.valueAsNumber;
  lr.ariaValueText = rate.toPrecision(2);
  setText("lr-text", rate.toPrecision(2));
  setText("top-text", top.value);
  setText("pause", paused || !worker ? "Resume" : "Pause");
  element("download", HTMLButtonElement).disabled = !worker && !frame;
  const name = rule.value as Controls["rule"];
  return { rule: name, lr: rate, top: top.valueAsNumber, paused: paused || held };
}

function sendControls(): void {
  send({ kind: "controls", controls: showControls() });
}

function show(latest: Frame): void {
  const [{ step, stepsPerSecond, fvu, dead }, wasWrecked] = [(frame = latest), health.isWrecked];
  health.follow(latest, isRash(latest.controls));
  if (health.isWrecked !== wasWrecked) showHealth();

  if (step === curve.at(-1)?.[0]) curve.pop();
  curve.push([step, fvu]);
  if (curve.length > 1000) curve = curve.filter((_, index) => index % 2 === 0);
  draw();
  setText("fvu", percent(fvu));
  setText("step", count(step));
  setText(
    "rate",
    stepsPerSecond < 10 ? stepsPerSecond.toFixed(1) : count(Math.round(stepsPerSecond)),
  );
  setText("dead", String(dead));
  if (wantsDownload) download();
}

function draw(): void {
  drawPicture("rebuilt", frame?.rebuilt);
  drawAtoms(frame?.atoms);
  drawCode(job?.picture, tile, frame);
  drawCurve(curve);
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
  const within = (at: number) => Math.min(Math.max(Math.floor(at), 0), TILES - 1);
  tile = within(y) * TILES + within(x);
  document.body.style.setProperty("--x", String(within(x) / TILES));
  document.body.style.setProperty("--y", String(within(y) / TILES));
  drawCode(job?.picture, tile, frame);
}

rule.onchange = () => {
  lr.valueAsNumber = usualRate();
  sendControls();
};
lr.oninput = top.oninput = sendControls;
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
    const scale = TILES / original.clientWidth;
    choose(offsetX * scale, offsetY * scale);
  });
}
onArrows("original", (right, down) =>
  choose((tile % TILES) + right, Math.floor(tile / TILES) + down),
);
addEventListener("resize", () => drawCurve(curve));
choose(13, 14);
