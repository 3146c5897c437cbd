import * as wasm from "../wasm/wgfuse.js";
import { floats, indices } from "./arguments.js";

/** Narrows the atoms that one search may choose. An atom must pass all that is given. */
export interface Filter {
  /** Only these atoms. The fewer they are, the less the search takes. */
  allow?: Uint32Array | readonly number[];
  /** Atom `k` only if bit `k % 8` of byte `k >> 3` is set. */
  allowBits?: Uint8Array;
  /** An atom for each row, which that row never gets; or −1 for none. */
  exclude?: Uint32Array | readonly number[];
  /**
   * Only scores strictly above this, in value or in magnitude as `by` says; or squared distances
   * strictly below it. It is one number, or one for each atom.
   */
  threshold?: number | Float32Array;
}

/**
 * Copies a filter now, and gives what makes its form in wasm, with the other options.
 * @internal
 */
export function takeFilter<T extends Filter>(
  options: T,
): [() => wasm.Filter, Omit<T, keyof Filter>] {
  const { allow, allowBits, exclude, threshold, ...rest } = options;
  if (allowBits !== undefined && !(allowBits instanceof Uint8Array)) {
    throw new TypeError("allowBits must be a Uint8Array");
  }
  const numbers = (name: string, values?: Uint32Array | readonly number[]) =>
    values === undefined ? undefined : indices(name, values).slice();
  const orNone = (atom: number) => (atom === -1 ? 2 ** 32 - 1 : atom);
  const isOne = typeof threshold === "number";
  const parts = [
    numbers("allow", allow),
    allowBits?.slice(),
    numbers("exclude", Array.isArray(exclude) ? exclude.map(orNone) : exclude),
    isOne ? threshold : undefined,
    isOne || threshold === undefined ? undefined : floats("threshold", threshold).slice(),
  ] as const;
  return [() => new wasm.Filter(...parts), rest];
}
