import * as wasm from "../wasm/wgfuse.js";
import { bytes, entries, floats, json, noMore, text } from "./arguments.js";
import type { DeviceBuffer, Engine } from "./engine.js";
import { refusal } from "./errors.js";
import { Handle } from "./handle.js";

/** Dimensions, outermost first. */
export type Shape = readonly number[];

export interface Place {
  buffer: DeviceBuffer;
  /** In bytes, and a multiple of 4. */
  offset?: number;
}

/**
 * Halves are two to a 32-bit word, the first in its low bits. `i32` is for gradients that a shader
 * adds to with `scatterWgsl`: their unit is one over the optimizer's `lossScale`, which must be set.
 */
export type Precision = "f32" | "f16" | "bf16" | "i32";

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

/** Consecutive elements of a tensor. It serves as it is for a bind group entry's `resource`. */
export interface Piece {
  buffer: GPUBuffer;
  offset: number;
  size: number;
  /** The index in the tensor of its first element. */
  first: number;
}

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

/** One array in an engine's memory. It keeps that memory for as long as it lives. */
export class Tensor extends Handle<wasm.Tensor> {
  readonly shape: Shape;
  readonly precision: Precision;
  /** @internal */
  readonly engine: Engine;

  /** @internal */
  constructor(engine: Engine, raw: wasm.Tensor) {
    super("tensor", raw, engine);
    this.engine = engine;
    this.shape = Array.from(raw.shape());
    this.precision = raw.precision() as Precision;
  }

  /** Makes a tensor of zeros that belongs to no model, such as for rows to search. */
  static zeros(engine: Engine, shape: Shape): Tensor {
    return new Tensor(engine, wasm.Tensor.zeros(engine.raw, json("shape", shape)));
  }

  /** Views part of one of the page's buffers, such as for atoms to search, a batch or a mask. */
  static fromBuffer(shape: Shape, place: Place): Tensor {
    const { engine, raw } = place.buffer;
    const form = json("shape and offset", [shape, offsetOf(place)]);
    return new Tensor(engine, new wasm.Tensor(engine.raw, raw, form));
  }

  /** Whether an edit has moved it, so that this handle and its bind groups must be made anew. */
  get isStale(): boolean {
    return this.raw.stale();
  }

  write(values: Float32Array): void {
    this.raw.write(floats("values", values));
  }

  /** Replaces the rows from `start` up to, but not including, `end`. */
  writeRows(start: number, end: number, values: Float32Array): void {
    this.raw.writeRows(json("start and end", [start, end]), floats("values", values));
  }

  /** Sets all its values to 0, where they lie. */
  clear(): void {
    this.raw.clear();
  }

  async read(): Promise<Float32Array> {
    return (await this.raw.read()) as Float32Array;
  }

  /** The rows from `start` up to, but not including, `end`. There is one for each first index. */
  async readRows(start: number, end: number): Promise<Float32Array> {
    return (await this.raw.readRows(json("start and end", [start, end]))) as Float32Array;
  }

  /** Where it lies on the device: one piece if it fits a binding, else several, cut between rows. */
  pieces(): Piece[] {
    return this.raw.pieces() as Piece[];
  }
}

/** @internal */
export function bufferOf(engine: Engine, { buffer }: Place): wasm.Buffer {
  if (buffer.engine !== engine)
    throw refusal("tensor", "a buffer must be a DeviceBuffer of the same engine");
  return buffer.raw;
}

/** @internal */
export function offsetOf({ buffer, offset = 0, ...rest }: Place): number {
  void buffer;
  noMore(rest);
  return offset;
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
