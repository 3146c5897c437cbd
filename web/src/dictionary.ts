import * as wasm from "../wasm/wgfuse.js";
import { bytes, floats, indices, json } from "./arguments.js";
import type { Backend, Engine } from "./engine.js";
import { type Filter, takeFilter } from "./filter.js";
import { Handle } from "./handle.js";
import { type Precision, Tensor } from "./params.js";

/** The dot product; the same at unit length; or the squared Euclidean distance. */
export type Metric = "dot" | "cosine" | "distance";

/** Atoms, one after another. A `Uint16Array` holds the bits of the dictionary's own halves. */
export type Atoms = Float32Array | Uint16Array;

export interface DictionaryOptions {
  /** Added to each atom's scores. */
  bias?: Float32Array;
  /** An atom for which this is not 0 is never chosen. */
  mask?: Uint8Array;
  /** `dot` by default. */
  metric?: Metric;
  /** Short for `metric: "cosine"`. */
  cosine?: boolean;
  /** How the atoms are stored; `f32` by default. Wider numbers are rounded to the nearest. */
  precision?: Precision;
  /**
   * Where searches run: `off` on the CPU, `required` on the GPU, and `auto` wherever should be
   * faster. The default is `required` if the engine's GPU was asked for by name.
   */
  routing?: "off" | "auto" | "required";
}

export interface SearchOptions extends Filter {
  /** The atoms to keep for each row. */
  top: number;
  /** What makes a score better. By default it is `distance` for that metric, and else `value`. */
  by?: "magnitude" | "value" | "distance";
  /** Bytes of working memory; 256 MiB by default, or more for a `top` in the millions. */
  memoryBudget?: number;
}

export interface RangeOptions extends Omit<SearchOptions, "top"> {
  threshold: number | Float32Array;
  /** The most matches that the rows may have between them. More is an error. */
  cap: number;
  /** The most atoms to keep for each row; all by default. */
  top?: number;
}

/** Row `b`'s atoms and scores, best first, are those from `offsets[b]` to `offsets[b + 1]`. */
export interface Matches extends Pick<Shortlists, "atoms" | "scores" | "route"> {
  offsets: Uint32Array;
}

/**
 * Each row's best atoms, best first. Row `b` has `counts[b]` of them, from index `b * stride`. Its
 * other slots name no atom: they hold 2³² − 1, or 0 in an autoencoder's codes.
 */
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
  readonly width: number;
  readonly metric: Metric;
  readonly precision: Precision;
  #atoms: number;
  /** The calls that have not ended, and whether each changes the dictionary. */
  readonly #pending = new Map<Promise<unknown>, boolean>();
  #disposed = false;

  /** Copies atoms of `width` numbers each. */
  constructor(engine: Engine, atoms: Atoms, options: { width: number } & DictionaryOptions);
  /** Searches what a tensor holds at each call, or after any of its own changes that is pending. */
  constructor(engine: Engine, atoms: Tensor, options?: DictionaryOptions);
  /** @internal */
  constructor(engine: Engine, raw: wasm.Dictionary);
  constructor(
    engine: Engine,
    from: Atoms | Tensor | wasm.Dictionary,
    options: DictionaryOptions = {},
  ) {
    const raw = from instanceof wasm.Dictionary ? from : build(engine, from, options);
    super("dictionary", raw, engine);
    this.#atoms = raw.atoms();
    this.width = raw.width();
    this.metric = raw.metric() as Metric;
    this.precision = raw.precision() as Precision;
  }

  /** Checks and opens a file from `toBytes`, from Rust or from `wgfuse index`. */
  static fromBytes(engine: Engine, file: Uint8Array | ArrayBuffer): Dictionary {
    return new Dictionary(engine, wasm.Dictionary.open(engine.raw, bytes("file", file)));
  }

  /** How many atoms it has, with any that were removed, after the changes that have ended. */
  get atoms(): number {
    return this.#atoms;
  }

  /**
   * Each row's exact best atoms. Ties go to the lower atom, and a NaN score is never chosen. Rows in
   * a tensor are searched where they lie, so leave it as it is until the result has come.
   */
  async search(rows: Float32Array | Tensor, options: SearchOptions): Promise<Shortlists> {
    const given = rows instanceof Tensor ? rows : this.#kept(floats("rows", rows));
    const [filter, rest] = takeFilter(options);
    const settings = json("options", rest);
    const start = (raw: wasm.Dictionary) =>
      given instanceof Tensor
        ? raw.searchTensor(given.raw, settings, filter())
        : raw.search(given, settings, filter());
    return this.#inTurn(false, (raw) => start(raw) as Promise<Shortlists>);
  }

  /** Each row's atoms that pass a threshold, however many they are. */
  async rangeSearch(rows: Float32Array, options: RangeOptions): Promise<Matches> {
    if ((options as Filter).threshold === undefined)
      throw new TypeError("rangeSearch needs a threshold");
    const given = this.#kept(floats("rows", rows));
    const [filter, { cap, top = 2 ** 32 - 1, ...rest }] = takeFilter(options);
    const [settings, most] = [json("options", { top, ...rest }), json("cap", cap)];
    return this.#inTurn(
      false,
      (raw) => raw.rangeSearch(given, settings, filter(), most) as Promise<Matches>,
    );
  }

  /** Overwrites atoms from number `first` on. */
  async update(first: number, atoms: Atoms): Promise<void> {
    const values = this.#kept(checked(atoms));
    await this.#inTurn(true, (raw) => {
      raw.update(json("first", first), values);
    });
  }

  /** Adds atoms after the last, with a bias of 0, and gives the number of the first. */
  async append(atoms: Atoms): Promise<number> {
    const values = this.#kept(checked(atoms));
    return this.#resize((raw) => raw.append(values));
  }

  /** Takes atoms out of every later search. All numbers stay as they are. */
  async remove(atoms: Uint32Array | readonly number[]): Promise<void> {
    const numbers = this.#kept(indices("atoms", atoms));
    await this.#inTurn(true, (raw) => {
      raw.remove(numbers);
    });
  }

  /** The atoms that have been removed since it was last compacted, in ascending order. */
  async removed(): Promise<Uint32Array> {
    return this.#inTurn(false, (raw) => raw.removed());
  }

  /** Frees the removed atoms, numbers the rest from 0, and gives each one's old number. */
  async compact(): Promise<Uint32Array> {
    return this.#resize((raw) => raw.compact());
  }

  /** A file with its atoms, metric, bias, mask and removals. */
  async toBytes(): Promise<Uint8Array> {
    return this.#inTurn(false, (raw) => raw.save() as Promise<Uint8Array>);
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
  #kept<T extends Atoms | Uint32Array>(values: T): T {
    return this.#pending.size > 0 ? (values.slice() as T) : values;
  }

  #resize<T>(change: (raw: wasm.Dictionary) => T): Promise<T> {
    return this.#inTurn(true, (raw) => {
      const result = change(raw);
      this.#atoms = raw.atoms();
      return result;
    });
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

function build(engine: Engine, atoms: Atoms | Tensor, options: DictionaryOptions): wasm.Dictionary {
  const { bias, mask, ...rest } = options;
  const raw =
    atoms instanceof Tensor
      ? wasm.Dictionary.over(engine.raw, atoms.raw, json("options", rest))
      : new wasm.Dictionary(engine.raw, checked(atoms), json("options", rest));
  if (bias) raw.setBias(floats("bias", bias));
  if (mask) raw.setMask(flags(mask));
  return raw;
}

function checked(atoms: Atoms): Atoms {
  return atoms instanceof Uint16Array ? atoms : floats("atoms", atoms);
}

function flags(mask: Uint8Array): Uint8Array {
  if (!(mask instanceof Uint8Array)) throw new TypeError("mask must be a Uint8Array");
  return mask.slice();
}
