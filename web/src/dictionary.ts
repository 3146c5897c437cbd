import type * as wasm from "../wasm/wgfuse.js";
import { bytes, floats, json, plain } from "./arguments.js";
import type { Backend, Engine } from "./engine.js";
import { refusal } from "./errors.js";
import { type Filter, takeFilter } from "./filter.js";
import { Handle } from "./handle.js";
import { type Ids, type IdsOf, ids } from "./ids.js";
import { type Precision, Tensor } from "./tensor.js";

/** The dot product; the same at unit length; or the squared Euclidean distance. */
export type Metric = "dot" | "cosine" | "distance";

/** Atoms, one after another. A `Uint16Array` holds the bits of the dictionary's own halves. */
export type Atoms = Float32Array | Uint16Array;

/** Queries: their numbers one after another, or an array for each. */
export type Rows = Float32Array | readonly number[] | readonly (Float32Array | readonly number[])[];

export interface DictionaryOptions<Own extends Ids | undefined = undefined> {
  /** Your own id for each atom. Every call then takes and returns those, in place of numbers. */
  ids?: Own;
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
  /** `false` does without the quantised copy, for a smaller file and slower searches. */
  screen?: boolean;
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
export interface Matches<Named = Uint32Array> extends Pick<
  Shortlists<Named>,
  "atoms" | "scores" | "route"
> {
  offsets: Uint32Array;
}

/**
 * Each row's best atoms, best first. Row `b` has `counts[b]` of them, from index `b * stride`. Its
 * other slots name no atom: they hold 2³² − 1, or −1 among your own ids, or 0 in an autoencoder's
 * codes.
 */
export interface Shortlists<Named = Uint32Array> {
  atoms: Named;
  scores: Float32Array;
  counts: Uint32Array;
  stride: number;
  /** Where the search ran, and why, in words. */
  route: { backend: Backend; reason: string };
}

/** Atoms in an engine's memory. Its calls take effect in the order made, and may overlap freely. */
export class Dictionary<Own extends Ids | undefined = undefined> extends Handle<wasm.Dictionary> {
  readonly width: number;
  readonly metric: Metric;
  readonly precision: Precision;
  readonly #engine: Engine;
  #atoms: number;
  #hasIds: boolean;
  /** The calls that have not ended, and whether each changes the dictionary. */
  readonly #pending = new Map<Promise<unknown>, boolean>();
  #disposed = false;

  /** Copies atoms of `width` numbers each. */
  constructor(engine: Engine, atoms: Atoms, options: { width: number } & DictionaryOptions<Own>);
  /** Searches what a tensor holds at each call, or after any of its own changes that is pending. */
  constructor(engine: Engine, atoms: Tensor, options?: DictionaryOptions<Own>);
  /** @internal */
  constructor(engine: Engine, raw: wasm.Dictionary);
  constructor(
    engine: Engine,
    from: Atoms | Tensor | wasm.Dictionary,
    options: DictionaryOptions<Own> = {},
  ) {
    const raw = from instanceof engine.classes.Dictionary ? from : build(engine, from, options);
    super("dictionary", raw, engine);
    this.#engine = engine;
    this.#atoms = raw.atoms();
    this.#hasIds = raw.hasIds();
    this.width = raw.width();
    this.metric = raw.metric() as Metric;
    this.precision = raw.precision() as Precision;
  }

  /**
   * Checks and opens a file from `toBytes`, from Rust, from Python or from `wgfuse index`. If it has
   * your own ids, `fromBytes<Ids>` gives the results their right types.
   */
  static fromBytes<Own extends Ids | undefined = undefined>(
    engine: Engine,
    file: Uint8Array | ArrayBuffer,
  ): Dictionary<Own> {
    return new Dictionary<Own>(
      engine,
      engine.classes.Dictionary.open(engine.raw, bytes("file", file)),
    );
  }

  /** Whether its ids are your own, after the changes that have ended. */
  get hasIds(): boolean {
    return this.#hasIds;
  }

  /** How many atoms it has by then. Without your own ids, it counts those that were removed. */
  get atoms(): number {
    return this.#atoms;
  }

  /**
   * Each row's exact best atoms. Ties go to the lower atom, and a NaN score is never chosen. Rows in
   * a tensor are searched where they lie, so leave it as it is until the result has come.
   */
  async search(rows: Rows | Tensor, options: SearchOptions): Promise<Shortlists<IdsOf<Own>>> {
    const given = rows instanceof Tensor ? rows : this.#kept(flat(rows, this.width));
    const [filter, rest] = takeFilter(this.#engine.classes, options);
    const settings = json("options", rest);
    const start = (raw: wasm.Dictionary) =>
      given instanceof Tensor
        ? raw.searchTensor(given.raw, settings, filter(raw))
        : raw.search(given, settings, filter(raw));
    return this.#inTurn(false, (raw) => start(raw) as Promise<Shortlists<IdsOf<Own>>>);
  }

  /** Each row's atoms that pass a threshold, however many they are. */
  async rangeSearch(rows: Rows, options: RangeOptions): Promise<Matches<IdsOf<Own>>> {
    if ((options as Filter).threshold === undefined)
      throw new TypeError("rangeSearch needs a threshold");
    const given = this.#kept(flat(rows, this.width));
    const [filter, { cap, top = 2 ** 32 - 1, ...rest }] = takeFilter(this.#engine.classes, options);
    const [settings, most] = [json("options", { top, ...rest }), json("cap", cap)];
    return this.#inTurn(
      false,
      (raw) => raw.rangeSearch(given, settings, filter(raw), most) as Promise<Matches<IdsOf<Own>>>,
    );
  }

  /** The ids of the atoms that have not been removed, in the order of their adding. */
  async ids(): Promise<IdsOf<Own>> {
    return this.#inTurn(false, (raw) => raw.ids() as IdsOf<Own>);
  }

  /** The atoms that have these ids, one after another. For the cosine, each has unit length. */
  async get(which: Ids): Promise<Float32Array> {
    const checked = ids("ids", which);
    return this.#inTurn(false, (raw) => raw.get(checked) as Promise<Float32Array>);
  }

  /**
   * Overwrites the atoms that have these ids. A lone number is one id of your own or, if there are
   * none, the first of some atoms in a row.
   */
  async update(which: Ids | number, atoms: Atoms): Promise<void> {
    const values = this.#kept(checked(atoms));
    const given = typeof which === "number" ? which : ids("ids", which);
    await this.#inTurn(true, (raw) => {
      if (typeof given !== "number") raw.updateById(given, values);
      else if (raw.hasIds()) raw.updateById(ids("ids", [given]), values);
      else raw.update(json("first", given), values);
    });
  }

  /** Adds atoms after the last, with a bias of 0, and gives the number of the first. */
  append(atoms: Atoms): Promise<number>;
  /** Adds atoms with new ids of your own. Either all its atoms have those, or none has. */
  append(atoms: Atoms, ids: Ids): Promise<undefined>;
  async append(atoms: Atoms, own?: Ids): Promise<number | undefined> {
    const values = this.#kept(checked(atoms));
    const given = own === undefined ? undefined : ids("ids", own);
    const first = await this.#resize((raw) => raw.append(values, given));
    return given ? undefined : first;
  }

  /** Takes atoms out of every later search. An id of your own that is not there is no error. */
  async remove(which: Ids): Promise<void> {
    const checked = ids("atoms", which);
    await this.#resize((raw) => {
      raw.remove(checked);
    });
  }

  /** The numbers of the atoms removed since it was last compacted. Your own ids are forgotten. */
  async removed(): Promise<Uint32Array> {
    return this.#inTurn(false, (raw) => raw.removed());
  }

  /**
   * Frees the removed atoms, and gives the ids that the rest had. Your own ids stay as they are.
   * Without them, the atoms are numbered from 0 again.
   */
  async compact(): Promise<IdsOf<Own>> {
    return this.#resize((raw) => raw.compact() as IdsOf<Own>);
  }

  /** A copy of its metadata, or `null` if it has none. */
  async metadata(): Promise<unknown> {
    return this.#inTurn(false, (raw) => JSON.parse(raw.metadata() ?? "null") as unknown);
  }

  /** Keeps one JSON value of your own, of up to 64 MiB, to be saved with the atoms. */
  async setMetadata(value: unknown): Promise<void> {
    const text = value === null ? undefined : JSON.stringify(plain("metadata", value));
    await this.#inTurn(true, (raw) => {
      raw.setMetadata(text);
    });
  }

  /** A file with its atoms, ids, metadata, metric, bias, mask and removals. */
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
  #kept<T extends Atoms>(values: T): T {
    return this.#pending.size > 0 ? (values.slice() as T) : values;
  }

  #resize<T>(change: (raw: wasm.Dictionary) => T): Promise<T> {
    return this.#inTurn(true, (raw) => {
      const result = change(raw);
      [this.#atoms, this.#hasIds] = [raw.atoms(), raw.hasIds()];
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

function build(
  engine: Engine,
  atoms: Atoms | Tensor,
  options: DictionaryOptions<Ids | undefined>,
): wasm.Dictionary {
  const { bias, mask, ids: given, ...rest } = options;
  const own = given === undefined ? undefined : ids("ids", given);
  const raw =
    atoms instanceof Tensor
      ? engine.classes.Dictionary.over(engine.raw, atoms.raw, own, json("options", rest))
      : new engine.classes.Dictionary(engine.raw, checked(atoms), own, json("options", rest));
  if (bias) raw.setBias(floats("bias", bias));
  if (mask) raw.setMask(flags(mask));
  return raw;
}

function flat(rows: Rows, width: number): Float32Array {
  if (rows instanceof Float32Array) return rows;
  const isList = (each: unknown) => Array.isArray(each) || each instanceof Float32Array;
  if (!isList(rows)) throw new TypeError("rows must be a Float32Array or an array");
  const values = Array.from<unknown>(rows).flatMap((row) => {
    if (!isList(rows[0])) return [row];
    if (!isList(row)) throw new TypeError("rows must be all numbers or all arrays");
    if (row.length === width) return Array.from<unknown>(row);
    throw refusal(
      "shape",
      `a row has ${row.length} numbers, and the dictionary's width is ${width}`,
    );
  });
  if (values.every((value) => typeof value === "number")) return Float32Array.from(values);
  throw new TypeError("rows must hold only numbers");
}

function checked(atoms: Atoms): Atoms {
  return atoms instanceof Uint16Array ? atoms : floats("atoms", atoms);
}

function flags(mask: Uint8Array): Uint8Array {
  if (!(mask instanceof Uint8Array)) throw new TypeError("mask must be a Uint8Array");
  return mask.slice();
}
