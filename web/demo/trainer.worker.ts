// Trains off the page's thread. The page starts a new worker for each run.

import { type Autoencoder, Engine, type Rule, Trainer } from "wgfuse";

import { type Controls, describe, type FromTrainer, type ToTrainer } from "./messages.js";
import { cut, paste, randomCorners, spread, tiles, WIDTH } from "./patches.js";

const ATOMS = 128;
const BATCH = 256;
/** Milliseconds of training between two frames, unless a frame is slow to make. */
const FRAME = 150;

let controls: Controls;
/** Ends a pause, so that the picture follows the controls. */
let wake: (() => void) | undefined;

function send(message: FromTrainer): void {
  postMessage(message);
}

function rule({ rule: name, lr }: Controls): Rule {
  return name === "sgd" ? { name, lr, momentum: 0.9 } : { name, lr };
}

/** Gives what a model makes of a picture. */
function viewer(picture: ImageData) {
  // The tiles alone may all be alike, as a chessboard's are.
  const { rows, brightness } = cut(picture, [...tiles, ...spread]);
  const mean = new Float64Array(WIDTH);
  rows.forEach((x, at) => (mean[at % WIDTH] = (mean[at % WIDTH] ?? 0) + (x * WIDTH) / rows.length));
  const squares = (from: (at: number) => number | undefined) =>
    rows.reduce((sum, x, at) => sum + (x - (from(at) ?? NaN)) ** 2, 0);
  const variance = squares((at) => mean[at % WIDTH]);

  return async (model: Autoencoder) => {
    const rebuilt = await model.reconstruct(rows);
    return {
      fvu: squares((at) => rebuilt[at]) / variance,
      rebuilt: paste(rebuilt, brightness),
      codes: await model.encode(rows.subarray(0, tiles.length * WIDTH)),
      atoms: model.weights().decoderWeights,
      files: model.toFiles(),
    };
  };
}

async function run(trainer: Trainer, picture: ImageData): Promise<never> {
  const view = viewer(picture);
  // The first frame shows the model as it came.
  for (let steps = 0, first: number | undefined; ;) {
    trainer.setRule(rule(controls));
    trainer.setTop(controls.top);
    const [started, used, { paused }] = [performance.now(), controls, controls];
    const resumed = paused && new Promise<void>((resolve) => (wake = resolve));
    const taken = paused ? 0 : steps;
    for (let step = 0; step < taken; step++) trainer.step(cut(picture, randomCorners(BATCH)).rows);
    const { dead, report } = await trainer.metrics();
    const trained = performance.now();
    const stepsPerSecond = (1000 * taken) / Math.max(trained - started, 1);

    using model = await trainer.autoencoder();
    const [step, checkpoint] = [report.applied + report.skipped, await trainer.checkpoint()];
    send({
      kind: "frame",
      frame: { ...(await view(model)), step, stepsPerSecond, dead, checkpoint, controls: used },
    });

    // The first frames come a few steps apart, since that is when the most changes.
    first ??= step;
    const ms = Math.max(FRAME, 2 * (performance.now() - trained));
    const most = Math.min((stepsPerSecond * ms) / 1000, 1 + (step - first) / 4);
    if (!paused) steps = Math.max(Math.ceil(most), 1);
    await (resumed || new Promise((resolve) => setTimeout(resolve)));
  }
}

async function receive(message: ToTrainer): Promise<void> {
  controls = message.controls;
  wake?.();
  if (message.kind !== "start") return;
  const engine = await Engine.create({ backend: message.backend });
  const { backend, fallbackReason, device } = engine;
  send({ kind: "engine", backend, fallbackReason });
  const lost = device?.lost.then((info) => {
    throw new Error(`the browser took the GPU away (${info.message || info.reason})`);
  });
  const sizes = { atoms: ATOMS, width: WIDTH, top: controls.top };
  const trainer = message.checkpoint
    ? Trainer.fromCheckpoint(engine, message.checkpoint)
    : new Trainer(engine, { ...sizes, auxiliaryWeight: 0.3, deadAfter: 3000 });
  await Promise.race([run(trainer, message.picture), ...(lost ? [lost] : [])]);
}

addEventListener("message", ({ data }: MessageEvent<ToTrainer>) => {
  receive(data).catch((error: unknown) => {
    send({ kind: "failed", message: describe(error) });
  });
});
