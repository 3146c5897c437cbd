import * as wasm from "../wasm/wgfuse.js";
import { json, noMore } from "./arguments.js";
import { Handle } from "./handle.js";
import { Tensor } from "./tensor.js";

export interface MatmulOptions {
  transposeA?: boolean;
  transposeB?: boolean;
  /** Multiplies the product. The default is 1. */
  alpha?: number;
  /** Adds this times what `c` held, so that 1 accumulates. At the default of 0, `c` is not read. */
  beta?: number;
}

/**
 * `c = alpha · a · b + beta · c` in f32, planned once and run as often as you like. A tensor's last
 * two dimensions are a matrix. Any before those are a batch, and must be the same in all three.
 */
export class Matmul extends Handle<wasm.Matmul> {
  constructor(a: Tensor, b: Tensor, c: Tensor, options: MatmulOptions = {}) {
    if (![a, b, c].every((each) => each instanceof Tensor))
      throw new TypeError("a, b and c must be Tensors");
    const { transposeA = false, transposeB = false, alpha = 1, beta = 0, ...rest } = options;
    noMore(rest);
    const transposes = json("transposeA and transposeB", [transposeA, transposeB]);
    const factors = json("alpha and beta", [alpha, beta]);
    super("matmul", new wasm.Matmul(a.raw, b.raw, c.raw, transposes, factors), c.engine);
  }

  /** Submits the product, and does not wait. */
  run(): void {
    this.raw.run();
  }
}
