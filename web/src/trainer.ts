import * as wasm from "../wasm/wgfuse.js";
import { bytes, floats, json, text } from "./arguments.js";
import type { Shortlists } from "./dictionary.js";
import type { Engine } from "./engine.js";
import { Handle } from "./handle.js";
import type { Report } from "./optimizer.js";
import { type OptimizerOptions, spelledOut } from "./options.js";
import { Tensor } from "./params.js";
import { Settings } from "./settings.js";

export type TrainerOptions = (
  { atoms: number; width: number; top: number } | { startFrom: Autoencoder; top?: number }
) & {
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

/** Both matrices have an atom to a row. */
export interface Weights {
  encoderWeights: Float32Array;
  encoderBias: Float32Array;
  decoderWeights: Float32Array;
  decoderBias: Float32Array;
  /** A JumpReLU model's. */
  thresholds?: Float32Array;
}

/** A model's folder, as `wgfuse encode` and EleutherAI's sparsify read it. */
export type ModelFiles = Record<"cfg.json" | "sae.safetensors", Uint8Array<ArrayBuffer>>;

/** A model's folder as SAELens keeps it. */
export type SaeLensFiles = Record<"cfg.json" | "sae_weights.safetensors", Uint8Array<ArrayBuffer>>;

/** Fits a TopK sparse autoencoder, a batch at a time, wholly in the engine's memory. */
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

/** A trained model. */
export class Autoencoder extends Handle<wasm.Autoencoder> {
  readonly atoms: number;
  readonly width: number;
  /** The most atoms in a code. For a JumpReLU model it is all of them. */
  readonly top: number;
  /** Whether `b_dec` is subtracted from a row before it is encoded. */
  readonly centresRows: boolean;

  /** @internal */
  constructor(engine: Engine, raw: wasm.Autoencoder) {
    super("autoencoder", raw, engine);
    [this.atoms = 0, this.width = 0, this.top = 0] = raw.sizes();
    this.centresRows = raw.centresRows();
  }

  static fromFiles(engine: Engine, files: ModelFiles | SaeLensFiles): Autoencoder {
    const config = bytes("cfg.json", files["cfg.json"]);
    const weights =
      "sae_weights.safetensors" in files
        ? bytes("sae_weights.safetensors", files["sae_weights.safetensors"])
        : bytes("sae.safetensors", files["sae.safetensors"]);
    return new Autoencoder(engine, new wasm.Autoencoder(engine.raw, config, weights));
  }

  /** For a model that sparsify cannot express, such as a JumpReLU one, they are {@link SaeLensFiles}. */
  toFiles(): ModelFiles {
    return this.raw.files() as ModelFiles;
  }

  weights(): Weights {
    const thresholds = this.raw.thresholds() as Float32Array | undefined;
    return { ...(this.raw.weights() as Weights), ...(thresholds && { thresholds }) };
  }

  /** Each row's active atoms and their activations, largest first. */
  async encode(rows: Float32Array): Promise<Shortlists> {
    return (await this.raw.encode(floats("rows", rows))) as Shortlists;
  }

  /** The rows that their codes stand for. */
  async reconstruct(rows: Float32Array): Promise<Float32Array> {
    return (await this.raw.reconstruct(floats("rows", rows))) as Float32Array;
  }
}
