import * as wasm from "../wasm/wgfuse.js";
import { entries, floats, indices, noMore } from "./arguments.js";
import { borrow } from "./handle.js";
import { Tensor } from "./tensor.js";

/**
 * The rows of a tensor that take part in a step. Any other row is left wholly alone, and adds
 * nothing to the norm. LAMB takes none.
 *
 * - A mask has one 32-bit entry for each row, which a shader may write as `f32` or `u32`. A row is
 *   active unless its entry is 0; the highest bit is ignored, as in −0.
 * - `"withGradient"` takes the rows in which any of the gradient is not 0.
 * - `indices` may be in any order. `gradient` has a row for each, and those of a repeated index are
 *   summed. The tensor's own gradient is neither read nor cleared.
 */
export type ActiveRows =
  Tensor | "withGradient" | { indices: Uint32Array | readonly number[]; gradient: Float32Array };

/** @internal */
export function withRows(
  rows: Readonly<Record<string, ActiveRows>>,
  body: (rows: wasm.Rows) => void,
): void {
  borrow(new wasm.Rows(), (raw) => {
    for (const [tensor, active] of entries("rows", rows)) {
      if (active instanceof Tensor) {
        raw.mask(tensor, active.raw);
      } else if (active === "withGradient") {
        raw.withGradient(tensor);
      } else if (active instanceof Object && "indices" in active) {
        const { indices: listed, gradient, ...rest } = active;
        noMore(rest);
        const name = `the indices of ${tensor}`;
        raw.indices(tensor, indices(name, listed), floats(`the gradient of ${tensor}`, gradient));
      } else {
        throw new TypeError(
          `the rows of ${tensor} must be a Tensor or { indices, gradient }, or "withGradient"`,
        );
      }
    }
    body(raw);
  });
}
