import * as wasm from "../wasm/wgfuse.js";
import { json } from "./arguments.js";

interface Common {
  lr: number;
  weightDecay?: number;
  maximize?: boolean;
}

interface Moments {
  betas?: readonly [number, number];
  eps?: number;
}

type Triple = readonly [number, number, number];

/** For matrices. Give any other tensors a group with another rule. */
interface Muon {
  momentum?: number;
  nesterov?: boolean;
  /** For all the steps of the iteration, or a list with a triple for each. */
  nsCoefficients?: Triple | readonly Triple[];
  nsSteps?: number;
  eps?: number;
  adjustLrFn?: "original" | "match_rms_adamw" | "spectral_unclamped";
  /** Takes a tensor of more than two dimensions by its first axis, or by its last two. */
  higherRank?: "flatten" | "batch";
}

/** An update rule. Formulas, names and defaults are PyTorch's. */
export type Rule = Common &
  (
    | ({ name: "adam" | "adamw"; amsgrad?: boolean; epsHat?: boolean } & Moments)
    | { name: "sgd"; momentum?: number; dampening?: number; nesterov?: boolean }
    | { name: "adagrad"; lrDecay?: number; initialAccumulatorValue?: number; eps?: number }
    | { name: "rmsprop"; alpha?: number; eps?: number; momentum?: number; centered?: boolean }
    | { name: "lion"; betas?: readonly [number, number] }
    | ({ name: "lamb"; maxTrustRatio?: number | null; alwaysAdapt?: boolean } & Moments)
    | ({ name: "muon" } & Muon)
  );

/**
 * A fixed scale, or a dynamic one as in PyTorch's GradScaler. `{}` starts at 65,536, halves at each
 * skipped step and doubles after 2,000 good ones.
 */
export type LossScale =
  | number
  | {
      initial?: number;
      growthFactor?: number;
      growthInterval?: number;
      backoffFactor?: number;
      /** It backs off no further than this. By default, the lesser of 1 and `initial`. */
      floor?: number;
    };

export interface GroupOptions {
  rule: Rule;
  /** How the moments are stored. AdaGrad, centered RMSprop and plain SGD take only f32. */
  state?: "f32" | "bf16" | "int8";
  /** Keeps a copy of the weights, written in the same pass. See `Optimizer.halfCopy`. */
  halfCopy?: "f16" | "bf16";
  /** Element `i` of each tensor learns at `columnScales[i % length]` times the rate. */
  columnScales?: readonly number[];
}

export interface Group extends GroupOptions {
  tensors: readonly string[];
}

/** It has the options of the group `default`, which holds every tensor that is in no other. */
export interface OptimizerOptions extends GroupOptions {
  groups?: Readonly<Record<string, Group>>;
  /** Tensors that are left out of every step. */
  frozen?: readonly string[];
  /** A limit on the norm of all gradients together. */
  clipNorm?: number;
  /** What the page multiplies its loss by, and a step divides out. */
  lossScale?: LossScale;
  /** Skips a step in which a gradient is NaN or infinite. A dynamic loss scale implies it. */
  skipNonFinite?: boolean;
  /** Clears the gradients in the same pass. */
  zeroGradients?: boolean;
  /** The decay of a moving average of the weights. */
  average?: number;
  /** At a tensor's `t`-th update, the average's decay is at most `(1 + t) / (10 + t)`. */
  averageWarmUp?: boolean;
}

export interface Schedule {
  /** How the factor falls from 1, to reach `floor` at `steps`. Without it, it stays at 1. */
  decay?: "linear" | "cosine";
  steps?: number;
  floor?: number;
  /** Steps over which it first rises. */
  warmUp?: number;
}

/** A schedule's factor at a step counted from 0, for `setLrFactor`. It needs an engine to exist. */
export function lrFactor(schedule: Schedule, step: number): number {
  return wasm.lrFactor(json("step", [schedule, step]));
}

/** @internal */
export function policy(scale: LossScale | undefined): object | undefined {
  return typeof scale === "number" ? { initial: scale, growthFactor: 1, backoffFactor: 1 } : scale;
}

/** @internal */
export function spelledOut(options: OptimizerOptions): object {
  return { ...options, lossScale: policy(options.lossScale) };
}
