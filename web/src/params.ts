import * as wasm from "../wasm/wgfuse.js";
import { bytes, entries, json, noMore, text } from "./arguments.js";
import type { Engine } from "./full-engine.js";
import { refusal } from "./errors.js";
import { Handle } from "./handle.js";
import { offsetOf, type Piece, type Place, type Precision, type Shape, Tensor } from "./tensor.js";

export interface Declaration {
  shape: Shape;
  /** A step computes in f32, and rounds bf16 at random: with no bias, and repeatably. */
  weightPrecision?: "f32" | "bf16";
  gradientPrecision?: Precision;
}

/** A tensor in the page's buffers. Its two places may share one, but may not overlap. */
export interface InBuffers extends Declaration {
  weights: Place;
  gradient: Place;
}

/** Tensors by name. One that has no places lives in wgfuse's own buffers, and starts at 0. */
export type Tensors = Readonly<Record<string, Shape | Declaration | InBuffers>>;

/** A model in two bindings. */
export interface Whole {
  weights: Piece;
  gradients: Piece;
  /** Where each tensor starts in those, as an index of an array of 32-bit numbers. */
  offsets: Record<string, { weights: number; gradient: number }>;
}

/** A model's named tensors, each with a gradient. */
export class Params extends Handle<wasm.Params> {
  readonly engine: Engine;

  constructor(engine: Engine, tensors: Tensors);
  /** @internal */
  constructor(engine: Engine, declared: wasm.Declarations);
  constructor(engine: Engine, from: Tensors | wasm.Declarations) {
    const declared = from instanceof wasm.Declarations ? from : declare(engine, from);
    super("Params", new wasm.Params(engine.raw, declared), engine);
    this.engine = engine;
  }

  /** Makes the tensors that a checkpoint has, for `Optimizer.fromCheckpoint` to fill. */
  static forCheckpoint(engine: Engine, checkpoint: Uint8Array | ArrayBuffer): Params {
    return new Params(engine, wasm.Declarations.forCheckpoint(bytes("checkpoint", checkpoint)));
  }

  get names(): string[] {
    return this.raw.names();
  }

  weights(name: string): Tensor {
    return new Tensor(this.engine, this.raw.weights(text("name", name)));
  }

  gradient(name: string): Tensor {
    return new Tensor(this.engine, this.raw.gradient(text("name", name)));
  }

  /** All the tensors in two bindings, since a shader may have as few as eight. It must fit them. */
  whole(): Whole {
    return this.raw.whole() as Whole;
  }
}

/** @internal */
export function bufferOf(engine: Engine, { buffer }: Place): wasm.Buffer {
  if (buffer.engine !== engine)
    throw refusal("tensor", "a buffer must be a DeviceBuffer of the same engine");
  return buffer.raw;
}

/** @internal */
export function formOf(tensor: Shape | Declaration): unknown[] {
  const declared: Declaration =
    tensor instanceof Object && "shape" in tensor ? tensor : { shape: tensor };
  const { shape, weightPrecision = "f32", gradientPrecision = "f32", ...rest } = declared;
  noMore(rest);
  return [shape, weightPrecision, gradientPrecision];
}

/** @internal */
export function places({ shape, weights, gradient, ...rest }: InBuffers): unknown[] {
  return [formOf({ shape, ...rest }), offsetOf(weights), offsetOf(gradient)];
}

/** @internal */
export function declare(engine: Engine, tensors: Tensors): wasm.Declarations {
  const declarations = new wasm.Declarations();
  for (const [name, tensor] of entries("tensors", tensors)) {
    if (tensor instanceof Object && "weights" in tensor) {
      const [weights, gradient] = [
        bufferOf(engine, tensor.weights),
        bufferOf(engine, tensor.gradient),
      ];
      declarations.addBuffers(name, json(name, places(tensor)), weights, gradient);
    } else {
      declarations.add(name, json(name, formOf(tensor)));
    }
  }
  return declarations;
}
