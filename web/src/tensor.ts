import type * as wasm from "../wasm/wgfuse.js";
import { floats, json, noMore } from "./arguments.js";
import type { DeviceBuffer, Engine } from "./engine.js";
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

/** Consecutive elements of a tensor. It serves as it is for a bind group entry's `resource`. */
export interface Piece {
  buffer: GPUBuffer;
  offset: number;
  size: number;
  /** The index in the tensor of its first element. */
  first: number;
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
    return new Tensor(engine, engine.classes.Tensor.zeros(engine.raw, json("shape", shape)));
  }

  /** Views part of one of the page's buffers, such as for atoms to search, a batch or a mask. */
  static fromBuffer(shape: Shape, place: Place): Tensor {
    const { engine, raw } = place.buffer;
    const form = json("shape and offset", [shape, offsetOf(place)]);
    return new Tensor(engine, new engine.classes.Tensor(engine.raw, raw, form));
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
export function offsetOf({ buffer, offset = 0, ...rest }: Place): number {
  void buffer;
  noMore(rest);
  return offset;
}
