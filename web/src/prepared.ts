import * as wasm from "../wasm/wgfuse.js";
import { entries, json, noMore, text } from "./arguments.js";
import type { Engine } from "./full-engine.js";
import { refusal } from "./errors.js";
import { borrow, Handle } from "./handle.js";
import type { Report } from "./optimizer.js";
import { type Group, type OptimizerOptions, type Rule, spelledOut } from "./options.js";
import { bufferOf, formOf } from "./params.js";
import { offsetOf, Tensor } from "./tensor.js";
import type { Declaration } from "./params.js";
import type { Place, Shape } from "./tensor.js";
import { type ActiveRows, withRows } from "./rows.js";

/** An optimizer's options, less those that would need state of wgfuse's own. */
export interface PreparedOptions extends Pick<
  OptimizerOptions,
  "rule" | "state" | "columnScales" | "clipNorm" | "skipNonFinite" | "zeroGradients"
> {
  groups?: Readonly<Record<string, Omit<Group, "halfCopy">>>;
  lossScale?: number;
}

/** One array: a `Tensor` of its length and precision, or where it starts in the page's buffer. */
export type Memory = Tensor | Place;

/** One tensor's part in one step. Only gradients that are not zeroed may overlap one another. */
export interface Operands {
  /**
   * The updates that it has had before this one. Add 1 after each step, unless that was skipped.
   * At 0, SGD and AdaGrad set their moments without reading them. It is left out if, and only if,
   * the step has `counts`.
   */
  count?: number;
  weights: Memory;
  /** It is left out if, and only if, the step's `rows` has indices for this tensor. */
  gradient?: Memory;
  /** Those that its rule keeps, in order, such as Adam's `exp_avg` and `exp_avg_sq`. */
  moments?: readonly Memory[];
}

/** A `Tensor` in place of a number holds one f32, and is read when the step runs. */
export interface CallOptions {
  rows?: Readonly<Record<string, ActiveRows>>;
  /**
   * A 64-bit count for each tensor as declared, in a buffer with `COPY_SRC` and `COPY_DST`. The
   * step advances them itself, so the page need never know whether it was skipped.
   */
  counts?: Place;
  /** What to divide the gradients by, in place of `lossScale`. */
  scale?: number | Tensor;
  /** The norm of all the gradients before unscaling, to clip and skip by in place of measuring. */
  norm?: number | Tensor;
  /** Skips the step unless it is 0. */
  skip?: number | Tensor;
}

export interface MomentFormat {
  precision: "f32" | "bf16" | "int8";
  /** What each moment takes in a buffer: a multiple of 4. */
  bytes: number;
}

/**
 * A step that is planned once, for a framework that owns the weights, the moments and the counts,
 * and may move them between steps. Its results are those of an `Optimizer`.
 */
export class Prepared extends Handle<wasm.Prepared> {
  readonly #engine: Engine;
  /** Each tensor's position among those declared. */
  readonly #positions: ReadonlyMap<string, number>;

  /** It allocates nothing for the tensors. */
  constructor(
    engine: Engine,
    tensors: Readonly<Record<string, Shape | Declaration>>,
    options: PreparedOptions,
  ) {
    const declared = entries("tensors", tensors);
    const names = declared.map(([name]) => name);
    const forms = declared.map(([name, tensor]) => json(name, formOf(tensor)));
    const settings = json("options", spelledOut(options));
    super("prepared step", new wasm.Prepared(engine.raw, names, forms, settings), engine);
    this.#engine = engine;
    this.#positions = new Map(names.map((name, position) => [name, position]));
  }

  /** Submits a step, and does not wait. A tensor that is not given is left alone. */
  step(tensors: Readonly<Record<string, Operands | undefined>>, options: CallOptions = {}): void {
    const { rows = {}, counts: place, scale, norm, skip, ...rest } = options;
    noMore(rest);
    const [given, active] = [new Map(entries("tensors", tensors)), new Map(entries("rows", rows))];
    for (const name of active.keys()) {
      if (!given.get(name))
        throw refusal("tensor", `${name} has rows, but is not among the step's tensors`);
    }
    const counts = new Array<number | undefined>(this.#positions.size).fill(0);
    withRows(rows, (rawRows) =>
      borrow(new wasm.Call(counts.length), (call) => {
        for (const [name, operands] of given) {
          const position = this.#positions.get(name);
          if (position === undefined) throw refusal("tensor", `there is no tensor named "${name}"`);
          if (operands === undefined) continue;
          for (const [role, memory] of arraysOf(name, operands, active.get(name))) {
            this.#add(call, position, `the ${role} of ${name}`, memory);
          }
          if (place === undefined) counts[position] = operands.count;
          else if (operands.count !== undefined)
            throw refusal("setting", `${name} must not have a count besides the step's counts`);
        }
        if (place !== undefined) {
          if (!isPlace(place)) throw new TypeError("counts must be { buffer, offset }");
          call.setCounts(bufferOf(this.#engine, place), json("offset", offsetOf(place)));
        }
        for (const [role, value] of Object.entries({ scale, norm, skip })) {
          if (value instanceof Tensor) call.setTensor(role, value.raw);
          else if (typeof value === "number") call.setNumber(role, value);
          else if (value !== undefined) throw new TypeError(`${role} must be a number or a Tensor`);
        }
        this.raw.step(call, json("count", counts), rawRows);
      }),
    );
  }

  #add(call: wasm.Call, position: number, name: string, memory: Memory | undefined): void {
    if (memory instanceof Tensor) {
      call.addTensor(position, memory.raw);
    } else if (isPlace(memory)) {
      call.addPlace(position, bufferOf(this.#engine, memory), json("offset", offsetOf(memory)));
    } else {
      throw new TypeError(`${name} must be a Tensor or { buffer, offset }`);
    }
  }

  /** Replaces a group's rule, such as for a new learning rate. */
  setRule(rule: Rule, group = "default"): void {
    this.raw.setRule(json("rule", [group, rule]));
  }

  setClipNorm(limit: number | null): void {
    this.raw.setClipNorm(json("clipNorm", limit));
  }

  async report(): Promise<Report> {
    return (await this.raw.report()) as Report;
  }

  /** How a tensor's moments are stored. Fresh ones are all zeros, but for AdaGrad's. */
  momentFormat(tensor: string): MomentFormat {
    return this.raw.momentFormat(text("tensor", tensor)) as MomentFormat;
  }
}

function isPlace(value: unknown): value is Place {
  return value instanceof Object && "buffer" in value && !ArrayBuffer.isView(value);
}

/** Each with its role, in the order that the module takes them. */
function arraysOf(
  name: string,
  operands: Operands,
  rows: ActiveRows | undefined,
): [string, Memory | undefined][] {
  if (!(operands instanceof Object)) throw new TypeError(`${name} must be an object`);
  const { count, weights, gradient, moments = [], ...rest } = operands;
  void count;
  noMore(rest);
  if (!Array.isArray(moments)) throw new TypeError(`the moments of ${name} must be an array`);
  const arrays: [string, Memory | undefined][] = [["weights", weights]];
  if (rows === undefined || rows === "withGradient" || rows instanceof Tensor)
    arrays.push(["gradient", gradient]);
  else if (gradient !== undefined)
    throw refusal("setting", `${name} must not have a gradient besides that of its indices`);
  for (const moment of moments as readonly Memory[]) arrays.push(["moments", moment]);
  return arrays;
}
