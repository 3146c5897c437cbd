import * as wasm from "../wasm/wgfuse.js";
import { floats, json } from "./arguments.js";
import type { Backend, Engine } from "./engine.js";
import { Handle } from "./handle.js";
import { Tensor } from "./params.js";

export interface DictionaryOptions {
  /** Added to each atom's scores. */
  bias?: Float32Array;
  /** An atom for which this is not 0 is never chosen. */
  mask?: Uint8Array;
  /** Scales atoms and rows to unit length first. */
  cosine?: boolean;
  /**
   * Where searches run: `off` on the CPU, `required` on the GPU, and `auto` wherever should be
   * faster. The default is `required` if the engine's GPU was asked for by name.
   */
  routing?: "off" | "auto" | "required";
}

export interface SearchOptions {
  /** The atoms to keep for each row. */
  top: number;
  by: "magnitude" | "value";
  /** Bytes of working memory; 256 MiB by default. */
  memoryBudget?: number;
}

/** Each row's best atoms, best first. Row `b` has `counts[b]` of them, from index `b * stride`. */
export interface Shortlists {
  atoms: Uint32Array;
  scores: Float32Array;
  counts: Uint32Array;
  stride: number;
  /** Where the search ran, and why, in words. */
  route: { backend: Backend; reason: string };
}

/** Atoms in an engine's memory. Its calls take effect in the order made, and may overlap freely. */
export class Dictionary extends Handle<wasm.Dictionary> {
  readonly atoms: number;
  readonly width: number;
  /** The calls that have not ended, and whether each changes the dictionary. */
  readonly #pending = new Map<Promise<unknown>, boolean>();
  #disposed = false;

  /** Copies atoms of `width` numbers each. */
  constructor(engine: Engine, atoms: Float32Array, options: { width: number } & DictionaryOptions);
  /** Searches what a tensor holds at each call, or after any of its own changes that is pending. */
  constructor(engine: Engine, atoms: Tensor, options?: DictionaryOptions);
  constructor(engine: Engine, atoms: Float32Array | Tensor, options: DictionaryOptions = {}) {
    const { bias, mask, ...rest } = options;
    const raw =
      atoms instanceof Tensor
        ? wasm.Dictionary.over(engine.raw, atoms.raw, json("options", rest))
        : new wasm.Dictionary(engine.raw, floats("atoms", atoms), json("options", rest));
    if (bias) raw.setBias(floats("bias", bias));
    if (mask) raw.setMask(flags(mask));
    super("dictionary", raw, engine);
    this.atoms = raw.atoms();
    this.width = raw.width();
  }

  /**
   * Each row's exact best atoms. Ties go to the lower atom, and a NaN score is never chosen. Rows in
   * a tensor are searched where they lie, so leave it as it is until the result has come.
   */
  async search(rows: Float32Array | Tensor, options: SearchOptions): Promise<Shortlists> {
    const given = rows instanceof Tensor ? rows : this.#kept(floats("rows", rows));
    const settings = json("options", options);
    const start = (raw: wasm.Dictionary) =>
      given instanceof Tensor ? raw.searchTensor(given.raw, settings) : raw.search(given, settings);
    return this.#inTurn(false, (raw) => start(raw) as Promise<Shortlists>);
  }

  /** Overwrites atoms from number `first` on. */
  async update(first: number, atoms: Float32Array): Promise<void> {
    const values = this.#kept(floats("atoms", atoms));
    await this.#inTurn(true, (raw) => {
      raw.update(json("first", first), values);
    });
  }

  async setBias(bias: Float32Array | null): Promise<void> {
    const values = bias && this.#kept(floats("bias", bias));
    await this.#inTurn(true, (raw) => {
      raw.setBias(values);
    });
  }

  async setMask(mask: Uint8Array | null): Promise<void> {
    const values = mask && flags(mask);
    await this.#inTurn(true, (raw) => {
      raw.setMask(values);
    });
  }

  override dispose(): void {
    this.#disposed = true;
    if (this.#pending.size === 0) super.dispose();
  }

  /** The caller may change an array while its call waits its turn. */
  #kept(values: Float32Array): Float32Array {
    return this.#pending.size > 0 ? values.slice() : values;
  }

  /** A change waits for every earlier call, and a search only for changes. */
  async #inTurn<T>(changes: boolean, call: (raw: wasm.Dictionary) => T | Promise<T>): Promise<T> {
    if (this.#disposed) throw new Error("the dictionary has been disposed of");
    const earlier = [...this.#pending].filter(([, itChanges]) => changes || itChanges);
    const start = () => call(this.raw);
    const result =
      earlier.length > 0 ? Promise.allSettled(earlier.map(([each]) => each)).then(start) : start();
    if (!(result instanceof Promise)) return result;
    this.#pending.set(result, changes);
    try {
      return await result;
    } finally {
      this.#pending.delete(result);
      if (this.#pending.size === 0 && (this.#disposed as boolean)) super.dispose();
    }
  }
}

function flags(mask: Uint8Array): Uint8Array {
  if (!(mask instanceof Uint8Array)) throw new TypeError("mask must be a Uint8Array");
  return mask.slice();
}
