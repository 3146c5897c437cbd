// Trains off the page's thread. The page starts a new worker for each run.

import { Engine, type Rule, Trainer } from "wgfuse";

import { type Controls, describe, type FromTrainer, type ToTrainer } from "./messages.js";
import { cut, paste, randomCorners, tiles, WIDTH } from "./patches.js";

const ATOMS = 128;
const BATCH = 256;
/** Milliseconds of training between two frames. */
const FRAME = 150;

let trainer: Trainer | undefined;
let controls: Controls;
/** Ends a pause, so that the picture follows the controls. */
let wake: (() => void) | undefined;

function send(message: FromTrainer): void {
  postMessage(message);
}

function rule({ rule: name, lr }: Controls): Rule {
  return name === "sgd" ? { name, lr, momentum: 0.9 } : { name, lr };
}

async function run(engine: Engine, picture: ImageData): Promise<never> {
  const original = cut(picture, tiles);
  const sizes = { atoms: ATOMS, width: WIDTH, top: controls.top };
  trainer = new Trainer(engine, { ...sizes, auxiliaryWeight: 0.3, deadAfter: 3000 });

  for (let [steps, applied, skipped] = [1, 0, 0]; ;) {
    trainer.setRule(rule(controls));
    trainer.setTop(controls.top);
    const [started, { paused }] = [performance.now(), controls];
    const resumed = paused && new Promise<void>((resolve) => (wake = resolve));
    const taken = paused ? 0 : steps;
    for (let step = 0; step < taken; step++) trainer.step(cut(picture, randomCorners(BATCH)).rows);
    const { fvu, dead, report } = await trainer.metrics();
    const stepsPerSecond = (1000 * taken) / Math.max(performance.now() - started, 1);
    if (report.applied > applied) ({ applied, skipped } = report);
    if (report.skipped - skipped > 50) {
      throw new Error(
        applied ? "it diverged, so lower the learning rate" : "the picture is too flat",
      );
    }

    using model = await trainer.autoencoder();
    const codes = await model.encode(original.rows);
    const rebuilt = paste(await model.reconstruct(original.rows), original.brightness);
    const [step, atoms] = [report.applied, model.weights().decoderWeights];
    send({ kind: "frame", frame: { step, stepsPerSecond, fvu, dead, atoms, rebuilt, codes } });

    // The first frames come a few steps apart, since that is when the most changes.
    if (!paused) steps = Math.ceil(Math.min((stepsPerSecond * FRAME) / 1000, 1 + step / 4));
    await (resumed || new Promise((resolve) => setTimeout(resolve)));
  }
}

async function receive(message: ToTrainer): Promise<void> {
  if (message.kind === "download") {
    using model = await trainer?.autoencoder();
    if (model) send({ kind: "model", files: model.toFiles() });
    return;
  }
  controls = message.controls;
  wake?.();
  if (message.kind === "start") {
    const engine = await Engine.create({ backend: message.backend });
    const { backend, description, fallbackReason, device } = engine;
    send({ kind: "engine", backend, description, fallbackReason });
    const lost = device?.lost.then((info) => {
      throw new Error(`the browser took the GPU away (${info.message || info.reason})`);
    });
    await Promise.race([run(engine, message.picture), ...(lost ? [lost] : [])]);
  }
}

addEventListener("message", ({ data }: MessageEvent<ToTrainer>) => {
  receive(data).catch((error: unknown) => {
    send({ kind: "failed", message: describe(error) });
  });
});
