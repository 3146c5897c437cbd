import * as wasm from "../wasm/wgfuse.js";
import { bytes, floats, json, text } from "./arguments.js";
import { Autoencoder } from "./autoencoder.js";
import type { Engine } from "./full-engine.js";
import { Handle } from "./handle.js";
import type { Report } from "./optimizer.js";
import { type OptimizerOptions, spelledOut } from "./options.js";
import { Tensor } from "./tensor.js";
import { Settings } from "./settings.js";

export type TrainerOptions = (
  { atoms: number; width: number; top: number } | { startFrom: Autoencoder; top?: number }
) & {
  /** Under `batchtopk`, `top` is the codes' mean length, and the model is a JumpReLU one. */
  architecture?: "topk" | "batchtopk";
  /** Adam at 0.001 by default. It always skips steps that are not finite. */
  optimizer?: Omit<OptimizerOptions, "skipNonFinite" | "zeroGradients" | "halfCopy">;
  seed?: number;
  /** Rows from all over the data, best one for each atom or more. They start a better model. */
  sample?: Float32Array;
  /** Where `b_dec` starts: by default the sample's median, or else the first batch's mean. */
  decoderBias?: Float32Array;
  /** The weight of the loss that revives dead atoms; 0 by default. */
  auxiliaryWeight?: number;
  /** The rows that an atom may go unfired; a million by default. */
  deadAfter?: number;
};

export interface Metrics {
  /** The share of the last batch's variance that was unexplained, if it had any. */
  fvu: number | undefined;
  auxiliaryLoss: number;
  dead: number;
  report: Report;
}

/** Fits a sparse autoencoder, a batch at a time, wholly in the engine's memory. */
export class Trainer extends Settings<wasm.Trainer> {
  readonly engine: Engine;

  constructor(engine: Engine, options: TrainerOptions);
  /** @internal */
  constructor(engine: Engine, raw: wasm.Trainer);
  constructor(engine: Engine, from: TrainerOptions | wasm.Trainer) {
    super("trainer", from instanceof wasm.Trainer ? from : build(engine, from), engine);
    this.engine = engine;
  }

  static fromCheckpoint(engine: Engine, checkpoint: Uint8Array | ArrayBuffer): Trainer {
    return new Trainer(engine, wasm.Trainer.resume(engine.raw, bytes("checkpoint", checkpoint)));
  }

  /** Submits a step on some rows, and does not wait. Await `metrics` now and then to keep pace. */
  step(batch: Float32Array | Tensor): void {
    if (batch instanceof Tensor) this.raw.stepOn(batch.raw);
    else this.raw.step(floats("batch", batch));
  }

  setTop(top: number): void {
    this.raw.setTop(json("top", top));
  }

  /** For a checkpoint of `wgfuse train`: its steps in all, which stretches the run's schedule. */
  setSteps(steps: number): void {
    this.raw.setSteps(json("steps", steps));
  }

  /** A tensor where it lies, to bind or to search. */
  weights(name: "encoder.weight" | "encoder.bias" | "W_dec" | "b_dec"): Tensor {
    return new Tensor(this.engine, this.raw.weights(text("name", name)));
  }

  async metrics(): Promise<Metrics> {
    return (await this.raw.metrics()) as Metrics;
  }

  async checkpoint(): Promise<Uint8Array<ArrayBuffer>> {
    return (await this.raw.checkpoint()) as Uint8Array<ArrayBuffer>;
  }

  /** A copy of the model as it stands. */
  async autoencoder(): Promise<Autoencoder> {
    return new Autoencoder(this.engine, (await this.raw.autoencoder()) as wasm.Autoencoder);
  }
}

function build(engine: Engine, options: TrainerOptions): wasm.Trainer {
  const { startFrom, optimizer, sample, ...rest } = { startFrom: undefined, ...options };
  const settings = json("options", { ...rest, optimizer: optimizer && spelledOut(optimizer) });
  const rows = sample === undefined ? undefined : floats("sample", sample);
  return startFrom
    ? wasm.Trainer.startFrom(engine.raw, startFrom.raw, settings, rows)
    : new wasm.Trainer(engine.raw, settings, rows);
}

/** `good` is within 15% of the best so far, and so a model to go back to. */
export type Verdict = "good" | "worse" | "diverged";

/** Follows a run's FVU. The run has diverged once that has stayed above 1 for long. */
export class Guard extends Handle<wasm.Guard> {
  /** It bears with so many bad steps, or with down to a tenth of those if they are far worse. */
  constructor(engine: Engine, patience = 100) {
    void engine.raw;
    super("guard", new wasm.Guard(json("patience", patience)));
  }

  /** Takes the FVU after so many more steps. None, or one that is not finite, is as bad as can be. */
  judge(steps: number, fvu: number | undefined): Verdict {
    return this.raw.judge(json("steps", steps), fvu ?? NaN) as Verdict;
  }

  /** Call it when later figures cannot be compared with earlier ones, as after `setTop`. */
  forgetBest(): void {
    this.raw.forgetBest();
  }
}
