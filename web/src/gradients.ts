import * as wasm from "../wasm/wgfuse.js";
import { json, names, noMore, text } from "./arguments.js";
import type { CheckResult } from "./full-engine.js";
import type { Params } from "./params.js";

/**
 * WGSL that defines `scatter_${array}(index: u32, value: f32)`, for a shader that declares `array`
 * as an `array<atomic<i32>>` over gradients of precision `i32`. It rounds `value`, which has been
 * multiplied by the loss scale, and adds it. A sum that overflows makes the step skip.
 *
 * Call it once an `Engine` has been created.
 */
export function scatterWgsl(array: string): string {
  return wasm.scatterWgsl(text("array", array));
}

export interface GradientCheckOptions {
  /** Tensors that the backward pass gives no gradient. */
  except?: readonly string[];
  /** What the backward pass multiplies its gradients by, but not its loss. The default is 1. */
  lossScale?: number;
  /** The difference allowed, as a share of a tensor's largest gradient. The default is 0.01. */
  tolerance?: number;
  /** How many of each tensor's weights are moved alone. The default is 6. */
  samples?: number;
}

/**
 * Compares a backward pass with finite differences. `pass` runs the forward and backward passes on
 * a batch that never changes, and gives the loss. The gradients are cleared before each call and at
 * the end, and the weights are left as they were.
 */
export async function checkGradients(
  params: Params,
  pass: () => number | Promise<number>,
  options: GradientCheckOptions = {},
): Promise<CheckResult> {
  const { except = [], lossScale = null, tolerance = null, samples = null, ...rest } = options;
  noMore(rest);
  const loss = async () => {
    const value: unknown = await pass();
    if (typeof value !== "number") throw new TypeError("the pass must give its loss as a number");
    return value;
  };
  const settings = json("lossScale, tolerance and samples", [lossScale, tolerance, samples]);
  const result = wasm.checkGradients(params.raw, loss, names("except", except), settings);
  return (await result) as CheckResult;
}
