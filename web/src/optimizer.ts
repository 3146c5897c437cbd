import * as wasm from "../wasm/wgfuse.js";
import { bytes, entries, floats, json, names, noMore, text } from "./arguments.js";
import { type OptimizerOptions, spelledOut } from "./options.js";
import { bufferOf, declare, places, Tensor } from "./params.js";
import type { InBuffers, Params, Tensors } from "./params.js";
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

/** Changes to a model's tensors, of which each may have one. */
export interface Edit {
  /** New tensors, by their group. */
  add?: Readonly<Record<string, Tensors>>;
  remove?: readonly string[];
  /** These keep their weights, and get fresh state. */
  reset?: readonly string[];
  /** Each tensor's new rows. One in the page's buffers needs new places, which the page fills. */
  rebuild?: Readonly<
    Record<string, readonly RowSource[] | ({ rows: readonly RowSource[] } & InBuffers)>
  >;
}

export interface StepOptions {
  /** Tensors that have no gradient in this step, and are left alone. */
  except?: readonly string[];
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
  step({ except = [], ...rest }: StepOptions = {}): void {
    noMore(rest);
    this.raw.step(this.params.raw, names("except", except));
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

  /** A tensor's moving average where it lies. It is NaN for a weight that has had no update. */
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

  /** Changes the model on the device. Unless it only resets, every `Tensor` of it goes stale. */
  edit({ add = {}, remove = [], reset = [], rebuild = {}, ...rest }: Edit): void {
    noMore(rest);
    const [edit, { engine }] = [new wasm.Edit(), this.params];
    for (const [group, tensors] of entries("add", add)) edit.add(group, declare(engine, tensors));
    for (const tensor of names("remove", remove)) edit.remove(tensor);
    for (const tensor of names("reset", reset)) edit.reset(tensor);
    for (const [tensor, change] of entries("rebuild", rebuild)) {
      if ("rows" in change) {
        const { rows, ...to } = change;
        const [weights, gradient] = [bufferOf(engine, to.weights), bufferOf(engine, to.gradient)];
        edit.rebuildBuffers(tensor, json(tensor, [rows, places(to)]), weights, gradient);
      } else {
        edit.rebuild(tensor, json(tensor, change));
      }
    }
    this.raw.edit(this.params.raw, edit);
  }
}
