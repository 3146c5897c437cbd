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
  /** Where the search ran. */
  backend: Backend;
  /** The same, and why. */
  route: string;
}

/** Atoms in an engine's memory. Its calls take effect in the order made, and may overlap freely. */
export class Dictionary extends Handle<wasm.Dictionary> {
  readonly atoms: number;
  readonly width: number;
  #pending = 0;
  #last: Promise<unknown> = Promise.resolve();
  #disposed = false;

  /** Copies atoms of `width` numbers each. */
  constructor(engine: Engine, atoms: Float32Array, options: { width: number } & DictionaryOptions);
  /** Searches whatever a tensor holds by then. */
  constructor(engine: Engine, atoms: Tensor, options?: DictionaryOptions);
  constructor(engine: Engine, atoms: Float32Array | Tensor, options: DictionaryOptions = {}) {
    const { bias, mask, ...rest } = options;
    const raw =
      atoms instanceof Tensor
        ? wasm.Dictionary.over(engine.raw, atoms.raw, json(rest))
        : new wasm.Dictionary(engine.raw, floats("atoms", atoms), json(rest));
    if (bias) raw.setBias(floats("bias", bias));
    if (mask) raw.setMask(flags(mask));
    super("dictionary", raw, engine);
    this.atoms = raw.atoms();
    this.width = raw.width();
  }

  /** Each row's exact best atoms. Ties go to the lower atom, and a NaN score is never chosen. */
  async search(rows: Float32Array, options: SearchOptions): Promise<Shortlists> {
    const [values, settings] = [this.#kept(floats("rows", rows)), json(options)];
    return this.#inTurn((raw) => raw.search(values, settings) as Promise<Shortlists>);
  }

  /** Overwrites atoms from number `first` on. */
  async update(first: number, atoms: Float32Array): Promise<void> {
    const values = this.#kept(floats("atoms", atoms));
    await this.#inTurn((raw) => {
      raw.update(json(first), values);
    });
  }

  async setBias(bias: Float32Array | null): Promise<void> {
    const values = bias && this.#kept(floats("bias", bias));
    await this.#inTurn((raw) => {
      raw.setBias(values);
    });
  }

  async setMask(mask: Uint8Array | null): Promise<void> {
    const values = mask && flags(mask);
    await this.#inTurn((raw) => {
      raw.setMask(values);
    });
  }

  override dispose(): void {
    this.#disposed = true;
    if (this.#pending === 0) super.dispose();
  }

  /** The caller may change an array while its call waits its turn. */
  #kept(values: Float32Array): Float32Array {
    return this.#pending > 0 ? values.slice() : values;
  }

  async #inTurn<T>(call: (raw: wasm.Dictionary) => T | Promise<T>): Promise<T> {
    if (this.#disposed) throw new Error("the dictionary has been disposed of");
    const start = async () => call(this.raw);
    const result = this.#pending++ > 0 ? this.#last.then(start, start) : start();
    this.#last = result;
    try {
      return await result;
    } finally {
      if (--this.#pending === 0 && (this.#disposed as boolean)) super.dispose();
    }
  }
}

function flags(mask: Uint8Array): Uint8Array {
  return Uint8Array.from(mask, (masked) => (masked ? 1 : 0));
}
