import * as wasm from "../wasm/wgfuse.js";
import { bytes, floats, noMore, text } from "./arguments.js";
import type { Shortlists } from "./dictionary.js";
import type { Engine } from "./full-engine.js";
import { Handle } from "./handle.js";

/** Both matrices have an atom to a row. */
export interface Weights {
  encoderWeights: Float32Array;
  encoderBias: Float32Array;
  decoderWeights: Float32Array;
  decoderBias: Float32Array;
  /** A JumpReLU model's. */
  thresholds?: Float32Array;
  /** A transcoder's skip connection, with a row for each of the output's numbers. */
  skipWeights?: Float32Array;
}

/** A model's folder, as `wgfuse encode` and EleutherAI's sparsify read it. */
export type ModelFiles = Record<"cfg.json" | "sae.safetensors", Uint8Array<ArrayBuffer>>;

/** A model's folder as SAELens keeps it. */
export type SaeLensFiles = Record<"cfg.json" | "sae_weights.safetensors", Uint8Array<ArrayBuffer>>;

/** A folder of Gemma Scope 2. */
export interface GemmaScopeFiles {
  "params.safetensors": Uint8Array;
  "config.json"?: Uint8Array;
}

export interface Evaluation {
  rows: number;
  /** The share of the variance that is unexplained. A transcoder has none without targets. */
  fvu: number | undefined;
  /** The median row's squared error, over the median squared distance from the centre. */
  medianRowFvu: number | undefined;
  /** The mean number of atoms in a code. */
  meanActive: number;
  /** The atoms that no row uses. */
  dead: number;
  /** The rows that lie far out, if they are few and hold most of the variance. `fvu` then flatters. */
  outliers: number;
}

/** A trained model. */
export class Autoencoder extends Handle<wasm.Autoencoder> {
  readonly atoms: number;
  readonly width: number;
  /** It differs from `width` only in some transcoders. */
  readonly outputWidth: number;
  /** The most atoms in a code. For a JumpReLU model it is all of them. */
  readonly top: number;
  /** Whether `b_dec` is subtracted from a row before it is encoded. */
  readonly centresRows: boolean;
  /** Whether its output stands for another array than its input. */
  readonly isTranscoder: boolean;

  /** @internal */
  constructor(engine: Engine, raw: wasm.Autoencoder) {
    super("autoencoder", raw, engine);
    [this.atoms = 0, this.width = 0, this.outputWidth = 0, this.top = 0] = raw.sizes();
    this.centresRows = raw.centresRows();
    this.isTranscoder = raw.isTranscoder();
  }

  /** Pass `transcoder` for one whose files do not say that it is. */
  static fromFiles(
    engine: Engine,
    files: ModelFiles | SaeLensFiles | GemmaScopeFiles,
    { transcoder = false, ...rest }: { transcoder?: boolean } = {},
  ): Autoencoder {
    noMore(rest);
    const take = (name: string) => bytes(name, Reflect.get(files, name) as Uint8Array);
    const isGemmaScope = !("cfg.json" in files) && "params.safetensors" in files;
    const lens = "sae_weights.safetensors";
    const [config, weights] = isGemmaScope
      ? [files["config.json"] && take("config.json"), take("params.safetensors")]
      : [take("cfg.json"), take(lens in files ? lens : "sae.safetensors")];
    const raw = new wasm.Autoencoder(engine.raw, config, weights, isGemmaScope, transcoder);
    return new Autoencoder(engine, raw);
  }

  /** For a model that sparsify cannot express, such as a JumpReLU one, they are {@link SaeLensFiles}. */
  toFiles(format?: "sparsify"): ModelFiles;
  toFiles(format: "saelens"): SaeLensFiles;
  toFiles(format?: string): ModelFiles | SaeLensFiles {
    return this.raw.files(format === undefined ? format : text("format", format)) as ModelFiles;
  }

  weights(): Weights {
    const all = Object.entries(this.raw.weights() as Record<string, unknown>);
    return Object.fromEntries(all.filter(([, values]) => values)) as unknown as Weights;
  }

  /** Each row's active atoms and their activations, largest first. */
  async encode(rows: Float32Array): Promise<Shortlists> {
    return (await this.raw.encode(floats("rows", rows))) as Shortlists;
  }

  /** The model's output: what the rows' codes stand for, plus any skip connection's part. */
  async reconstruct(rows: Float32Array): Promise<Float32Array> {
    return (await this.raw.reconstruct(floats("rows", rows))) as Float32Array;
  }

  /** How well it fits some rows or, if it is a transcoder, their targets. */
  async evaluate(rows: Float32Array, targets?: Float32Array): Promise<Evaluation> {
    const wanted = targets === undefined ? targets : floats("targets", targets);
    return (await this.raw.evaluate(floats("rows", rows), wanted)) as Evaluation;
  }
}
