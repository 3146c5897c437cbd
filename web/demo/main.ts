// The first panel: its controls, and the worker that trains.

import { zipSync } from "fflate";
import type { Backend, ModelFiles } from "wgfuse";

import { element, onClick, setText } from "./dom.js";
import type { Controls, Frame, FromTrainer, ToTrainer } from "./messages.js";
import { TILES } from "./patches.js";
import { builtIn, fromFile } from "./picture.js";
import { setUpReport } from "./report.js";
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

const [backend, rule] = [element("backend", HTMLSelectElement), element("rule", HTMLSelectElement)];
const [lr, top] = [element("lr", HTMLInputElement), element("top", HTMLInputElement)];
const [file, original] = [element("file", HTMLInputElement), element("original", HTMLElement)];

let picture = builtIn();
let worker: Worker | undefined;
let frame: Frame | undefined;
let curve: [number, number][] = [];
let [paused, reporting] = [false, false];
let tile = 0;

function send(message: ToTrainer): void {
  worker?.postMessage(message);
}

function showControls(): Controls {
  const rate = 10 ** lr.valueAsNumber;
  lr.ariaValueText = rate.toPrecision(2);
  setText("lr-text", rate.toPrecision(2));
  setText("top-text", top.value);
  setText("pause", paused ? "Resume" : "Pause");
  const name = rule.value as Controls["rule"];
  return { rule: name, lr: rate, top: top.valueAsNumber, paused: paused || reporting };
}

function sendControls(): void {
  send({ kind: "controls", controls: showControls() });
}

function showProblem(text: string): void {
  setText("problem-text", text);
  element("problem", HTMLElement).hidden = !text;
  element("recover", HTMLElement).hidden = !!worker;
  for (const id of ["pause", "download"]) element(id, HTMLButtonElement).disabled = !worker;
}

function choose(x: number, y: number): void {
  const [column, line] = [x, y].map((at) => Math.min(Math.max(Math.floor(at), 0), TILES - 1)) as [
    number,
    number,
  ];
  tile = line * TILES + column;
  document.body.style.setProperty("--x", String(column / TILES));
  document.body.style.setProperty("--y", String(line / TILES));
  if (frame) drawCode(picture, tile, frame);
}

function show(latest: Frame): void {
  const { step, stepsPerSecond, fvu, dead } = (frame = latest);
  drawPicture("rebuilt", latest.rebuilt);
  drawAtoms(latest.atoms);
  drawCode(picture, tile, latest);
  if (fvu !== undefined && step > (curve.at(-1)?.[0] ?? 0)) curve.push([step, fvu]);
  if (curve.length > 1000) curve = curve.filter((_, index) => index % 2 === 0);
  drawCurve(curve);
  setText("fvu", fvu === undefined ? "–" : `${(100 * fvu).toFixed(1)}%`);
  setText("step", step.toLocaleString());
  setText("rate", stepsPerSecond.toFixed(stepsPerSecond < 10 ? 1 : 0));
  setText("dead", String(dead));
}

function download(files: ModelFiles): void {
  const href = URL.createObjectURL(new Blob([new Uint8Array(zipSync(files))]));
  Object.assign(document.createElement("a"), { href, download: "wgfuse-model.zip" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function fail(message: string): void {
  worker?.terminate();
  worker = undefined;
  setText("engine", "Not running");
  showProblem(`Training stopped: ${message}. Start again, or choose what it runs on.`);
}

function receive({ data }: MessageEvent<FromTrainer>): void {
  if (data.kind === "frame") show(data.frame);
  else if (data.kind === "model") download(data.files);
  else if (data.kind === "failed") fail(data.message);
  else {
    const where = data.backend === "wgpu" ? "WebGPU" : "the CPU, with wasm SIMD";
    setText(
      "engine",
      `Running on ${where}${data.fallbackReason ? `: ${data.fallbackReason}` : ""}`,
    );
  }
}

function start(): void {
  worker?.terminate();
  [frame, curve, paused] = [undefined, [], false];
  drawPicture("original", picture);
  worker = new Worker(new URL("trainer.worker.ts", import.meta.url), { type: "module" });
  showProblem("");
  worker.onmessage = receive;
  worker.onerror = () => fail("its worker could not start");
  send({ kind: "start", backend: backend.value as Backend, picture, controls: showControls() });
}

async function open(photo: File | undefined): Promise<void> {
  if (!photo) return;
  try {
    picture = await fromFile(photo);
  } catch {
    showProblem(`“${photo.name}” is not a picture that this browser can read.`);
    return;
  }
  setText("name", photo.name);
  start();
}

backend.onchange = start;
rule.onchange = () => {
  lr.valueAsNumber = RATES[rule.value as Controls["rule"]];
  sendControls();
};
lr.oninput = top.oninput = sendControls;
onClick("pause", () => {
  paused = !paused;
  sendControls();
});
onClick("restart", start);
onClick("recover", start);
onClick("download", () => send({ kind: "download" }));
onClick("choose", () => file.click());
file.onchange = () => void open(file.files?.[0]).then(() => (file.value = ""));

document.ondragover =
  document.ondragleave =
  document.ondrop =
    (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", event.type === "dragover");
      if (event.type === "drop") void open(event.dataTransfer?.files[0]);
    };

for (const id of ["original", "rebuilt"]) {
  onClick(id, ({ offsetX, offsetY }) => {
    const scale = TILES / original.clientWidth;
    choose(offsetX * scale, offsetY * scale);
  });
}
original.onkeydown = (event) => {
  const along = (less: string, more: string) =>
    Number(event.key === more) - Number(event.key === less);
  const [right, down] = [along("ArrowLeft", "ArrowRight"), along("ArrowUp", "ArrowDown")];
  if (right || down) {
    event.preventDefault();
    choose((tile % TILES) + right, Math.floor(tile / TILES) + down);
  }
};

setUpReport((busy) => {
  reporting = busy;
  sendControls();
});
const wanted = new URLSearchParams(location.search).get("backend");
if (wanted === "wgpu" || wanted === "cpu") backend.value = wanted;
choose(13, 14);
start();
