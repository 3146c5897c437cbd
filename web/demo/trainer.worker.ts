// Trains off the page's thread. The page starts a new worker for each run.

import { type Autoencoder, Engine, Guard, type Rule, Trainer, type Verdict } from "wgfuse";

import { type Controls, describe, type FromTrainer, type ToTrainer } from "./messages.js";
import { cut, paste, randomCorners, spread, tiles, WIDTH } from "./patches.js";

const ATOMS = 128;
const BATCH = 256;
/** Milliseconds of training between two frames, unless a frame is slow to make. */
const FRAME = 150;
/** The bad steps that the guard bears with. A change of optimizer upsets a run for a few. */
const PATIENCE = 60;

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
  const tiled = rows.subarray(0, tiles.length * WIDTH);
  return async (model: Autoencoder) => {
    return {
      fvu: (await model.evaluate(rows)).fvu ?? NaN,
      rebuilt: paste(await model.reconstruct(tiled), brightness),
      codes: await model.encode(tiled),
      atoms: model.weights().decoderWeights,
      files: model.toFiles(),
    };
  };
}

/** Gives the guard's verdict on each frame in turn. */
function judge(engine: Engine, goodFvu: number | undefined) {
  const guard = new Guard(engine, PATIENCE);
  let [verdict, lastTop]: [Verdict, number] = ["good", controls.top];
  if (goodFvu !== undefined) guard.judge(0, goodFvu);
  return (steps: number, fvu: number, { top }: Controls) => {
    // Only fewer atoms excuse a worse figure, and not in a run that is already in trouble.
    if (top < lastTop && verdict === "good") guard.forgetBest();
    [verdict, lastTop] = [guard.judge(steps, fvu), top];
    return verdict;
  };
}

async function run(trainer: Trainer, picture: ImageData, goodFvu?: number): Promise<never> {
  const [view, verdictOn] = [viewer(picture), judge(trainer.engine, goodFvu)];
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
    const shown = await view(model);
    const verdict = verdictOn(taken, shown.fvu, used);
    send({
      kind: "frame",
      frame: { ...shown, verdict, step, stepsPerSecond, dead, checkpoint, controls: used },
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
  await Promise.race([run(trainer, message.picture, message.goodFvu), ...(lost ? [lost] : [])]);
}

addEventListener("message", ({ data }: MessageEvent<ToTrainer>) => {
  receive(data).catch((error: unknown) => {
    send({ kind: "failed", message: describe(error) });
  });
});
