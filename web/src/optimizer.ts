import * as wasm from "../wasm/wgfuse.js";
import { bytes, entries, floats, indices, json, names, noMore, text } from "./arguments.js";
import type { Engine } from "./full-engine.js";
import { borrow } from "./handle.js";
import { type OptimizerOptions, spelledOut } from "./options.js";
import { bufferOf, declare, places } from "./params.js";
import { Tensor } from "./tensor.js";
import type { InBuffers, Params, Tensors } from "./params.js";
import { type ActiveRows, withRows } from "./rows.js";
import { Settings } from "./settings.js";

/** What the guard has seen. */
export interface Report {
  /** Of the last step, unscaled but not clipped. It is measured only to clip or to skip. */
  gradientNorm: number | undefined;
  lastSkipped: boolean;
  /** What the next step will divide out. */
  lossScale: number;
  applied: number;
  skipped: number;
}

/** An old row with its state; an old row's weights with fresh state; or zeros. */
export type RowSource = number | { copy: number } | null;

/** Rows by their indices, by a mask as in `ActiveRows`, or all of them. */
export type RowSet = Uint32Array | readonly number[] | Tensor | "all";

type Sources = readonly RowSource[] | Tensor;

/** Changes to a model's tensors, of which each may have one, besides one of its columns. */
export interface Edit {
  /** New tensors, by their group. */
  add?: Readonly<Record<string, Tensors>>;
  remove?: readonly string[];
  /** These keep their weights, and get fresh moments, step counts and averages. */
  reset?: readonly string[];
  /** These rows get fresh moments and averages. The step count stays. */
  resetRows?: Readonly<Record<string, RowSet>>;
  /** As `resetRows`, but the average stays too. */
  resetMoments?: Readonly<Record<string, RowSet>>;
  /**
   * Each tensor's new rows. One in the page's buffers needs new places, which the page fills.
   *
   * A `Tensor` of sources, such as a shader wrote, has one `u32` for each new row: `i` keeps old row
   * `i`, `i | 0x80000000` copies it, and any that names no old row, such as `0xffffffff`, is zeros.
   */
  rebuild?: Readonly<Record<string, Sources | ({ rows: Sources } & InBuffers)>>;
  /** The same along the second dimension. One in the page's buffers needs a `rebuild` too. */
  rebuildColumns?: Readonly<Record<string, Sources>>;
}

export interface StepOptions {
  /** Tensors that have no gradient in this step, and are left alone. */
  except?: readonly string[];
  /** Tensors of which only some rows take part. One mask may serve several. */
  rows?: Readonly<Record<string, ActiveRows>>;
}

/** Updates all the tensors of one `Params` in a fused step. */
export class Optimizer extends Settings<wasm.Optimizer> {
  readonly params: Params;

  constructor(params: Params, options: OptimizerOptions);
  /** @internal */
  constructor(params: Params, raw: wasm.Optimizer);
  constructor(params: Params, from: OptimizerOptions | wasm.Optimizer) {
    const raw =
      from instanceof wasm.Optimizer
        ? from
        : new wasm.Optimizer(params.raw, json("options", spelledOut(from)));
    super("optimizer", raw, params);
    this.params = params;
  }

  /** Writes a checkpoint's weights into `params`, and rebuilds the optimizer that made it. */
  static fromCheckpoint(params: Params, checkpoint: Uint8Array | ArrayBuffer): Optimizer {
    return new Optimizer(
      params,
      wasm.Optimizer.resume(params.raw, bytes("checkpoint", checkpoint)),
    );
  }

  /** Submits a step, and does not wait. */
  step({ except = [], rows = {}, ...rest }: StepOptions = {}): void {
    noMore(rest);
    withRows(rows, (active) => this.raw.step(this.params.raw, names("except", except), active));
  }

  /** Compiles now the few kernels that a first step with active rows would stall for. */
  async warmUp(): Promise<void> {
    this.raw.warmUp();
    await this.params.engine.done();
  }

  setSkipNonFinite(skip: boolean): void {
    this.change("skipNonFinite", skip);
  }

  setZeroGradients(zero: boolean): void {
    this.change("zeroGradients", zero);
  }

  setAverage(decay: number | null): void {
    this.change("average", decay);
  }

  setAverageWarmUp(warmUp: boolean): void {
    this.change("averageWarmUp", warmUp);
  }

  async report(): Promise<Report> {
    return (await this.raw.report()) as Report;
  }

  /** The current loss scale, for the page's backward shaders to bind as one `f32`. */
  lossScale(): Tensor {
    return new Tensor(this.params.engine, this.raw.lossScale());
  }

  /** The copy of a tensor's weights that its group's `halfCopy` asked for. */
  halfCopy(tensor: string): Tensor {
    return new Tensor(this.params.engine, this.raw.halfCopy(text("tensor", tensor)));
  }

  /** Brings those up to date after the page has itself written to the weights. */
  refreshHalfCopies(): void {
    this.raw.refreshHalfCopies();
  }

  /**
   * A tensor's moving average where it lies. For a weight that has had no update, it holds the
   * weight as wgfuse last saw it: at this call, or at a later write or reset.
   */
  average(tensor: string): Tensor {
    return new Tensor(this.params.engine, this.raw.average(text("tensor", tensor)));
  }

  async readAverage(tensor: string): Promise<Float32Array> {
    return (await this.raw.readAverage(text("tensor", tensor))) as Float32Array;
  }

  /** One of the rule's moments, by PyTorch's name for it, such as `exp_avg`. */
  async readMoment(tensor: string, moment: string): Promise<Float32Array> {
    const values = this.raw.readMoment(text("tensor", tensor), text("moment", moment));
    return (await values) as Float32Array;
  }

  writeMoment(tensor: string, moment: string, values: Float32Array): void {
    this.raw.writeMoment(text("tensor", tensor), text("moment", moment), floats("values", values));
  }

  /** How many times a tensor has been updated. */
  async readStepCount(tensor: string): Promise<number> {
    return (await this.raw.readStepCount(text("tensor", tensor))) as number;
  }

  writeStepCount(tensor: string, count: number): void {
    this.raw.writeStepCount(text("tensor", tensor), json("count", count));
  }

  /** Weights, moments, counts and settings, as safetensors that native wgfuse reads too. */
  async checkpoint(): Promise<Uint8Array<ArrayBuffer>> {
    return (await this.raw.checkpoint(this.params.raw)) as Uint8Array<ArrayBuffer>;
  }

  /** Replaces the weights, state and settings by a checkpoint's. Handles to averages go stale. */
  load(checkpoint: Uint8Array | ArrayBuffer): void {
    this.raw.load(this.params.raw, bytes("checkpoint", checkpoint));
  }

  /**
   * Changes the model on the device. An edit that only resets works in place, and every handle stays
   * valid. After any other, every `Tensor` of the model is stale.
   */
  edit(changes: Edit): void {
    borrow(new wasm.Edit(), (edit) => {
      describe(edit, this.params.engine, changes);
      this.raw.edit(this.params.raw, edit);
    });
  }
}

function describe(edit: wasm.Edit, engine: Engine, changes: Edit): void {
  const { add = {}, remove = [], rebuild = {}, rebuildColumns = {}, ...resets } = changes;
  const { reset = [], resetRows = {}, resetMoments = {}, ...rest } = resets;
  noMore(rest);
  for (const [group, tensors] of entries("add", add)) edit.add(group, declare(engine, tensors));
  for (const tensor of names("remove", remove)) edit.remove(tensor);
  for (const tensor of names("reset", reset)) edit.reset(tensor);
  for (const [kind, sets] of Object.entries({ resetRows, resetMoments })) {
    const onlyMoments = kind === "resetMoments";
    for (const [tensor, rows] of entries(kind, sets)) {
      if (rows instanceof Tensor) edit.resetMasked(tensor, rows.raw, onlyMoments);
      else edit.resetRows(tensor, listed(`the rows of ${tensor}`, rows), onlyMoments);
    }
  }
  for (const [tensor, sources] of entries("rebuildColumns", rebuildColumns)) {
    if (sources instanceof Tensor) edit.rebuildColumnsFrom(tensor, sources.raw);
    else edit.rebuildColumns(tensor, json(tensor, sources));
  }
  for (const [tensor, change] of entries("rebuild", rebuild)) {
    if (change instanceof Tensor) {
      edit.rebuildFrom(tensor, change.raw);
    } else if ("rows" in change) {
      const { rows, ...to } = change;
      const buffers = [bufferOf(engine, to.weights), bufferOf(engine, to.gradient)] as const;
      if (rows instanceof Tensor) {
        edit.rebuildBuffersFrom(tensor, rows.raw, json(tensor, places(to)), ...buffers);
      } else {
        edit.rebuildBuffers(tensor, json(tensor, [rows, places(to)]), ...buffers);
      }
    } else {
      edit.rebuild(tensor, json(tensor, change));
    }
  }
}

function listed(name: string, rows: Exclude<RowSet, Tensor>): Uint32Array | undefined {
  if (rows === "all") return undefined;
  if (rows instanceof Uint32Array || Array.isArray(rows)) return indices(name, rows);
  throw new TypeError(`${name} must be a Uint32Array, an array, a Tensor or "all"`);
}
