import type * as wasm from "../wasm/wgfuse.js";
import { floats } from "./arguments.js";
import { type Ids, ids, isIds } from "./ids.js";
import type { Classes } from "./module.js";

/** Narrows the atoms that one search may choose. An atom must pass all that is given. */
export interface Filter {
  /** Only these atoms, or a list for each row. The fewer they are, the less the search takes. */
  allow?: Ids | readonly Ids[];
  /** Atom `k` only if bit `k % 8` of byte `k >> 3` is set. Your own ids go in the order of `ids()`. */
  allowBits?: Uint8Array;
  /** For each row, an atom that it never gets, or −1 for none; or else a list for each row. */
  exclude?: Ids | readonly Ids[];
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
  classes: Classes,
  options: T,
): [(dictionary: wasm.Dictionary) => wasm.Filter, Omit<T, keyof Filter>] {
  const { allow, allowBits, exclude, threshold, ...rest } = options;
  if (allowBits !== undefined && !(allowBits instanceof Uint8Array)) {
    throw new TypeError("allowBits must be a Uint8Array");
  }
  const isOne = typeof threshold === "number";
  const parts = [
    allow === undefined || isNested(allow) ? undefined : ids("allow", allow),
    allowBits?.slice(),
    isOne ? threshold : undefined,
    isOne || threshold === undefined ? undefined : floats("threshold", threshold).slice(),
  ] as const;
  const allowed = allow !== undefined && isNested(allow) ? lists("allow", allow) : undefined;
  const excluded = exclude === undefined ? undefined : lists("exclude", exclude);
  const make = (dictionary: wasm.Dictionary) => {
    // An unused slot of a result may be given back as it came.
    const known = (all: Float64Array) =>
      dictionary.hasIds() ? all : all.map((atom) => (atom === 2 ** 32 - 1 ? -1 : atom));
    const filter = new classes.Filter(...parts);
    if (allowed) filter.allowEach(known(allowed.all), allowed.spans);
    if (excluded) filter.excludeEach(known(excluded.all), excluded.spans);
    return filter;
  };
  return [make, rest];
}

function isNested(given: Ids | readonly Ids[]): given is readonly Ids[] {
  return Array.isArray(given) && isIds(given[0]);
}

/** All the rows' ids, and each row's start and end among them. A flat list has one for each row. */
function lists(
  name: string,
  given: Ids | readonly Ids[],
): { all: Float64Array; spans: Uint32Array } {
  if (!isNested(given)) {
    const all = ids(name, given, -1);
    return { all, spans: new Uint32Array(2 * all.length).map((_, at) => (at + 1) >> 1) };
  }
  // Rows that are given the same array share one copy of it.
  const distinct = Array.from(new Set(given), (list) => [list, ids(name, list, -1)] as const);
  const all = new Float64Array(distinct.reduce((sum, [, list]) => sum + list.length, 0));
  const places = new Map<Ids, number[]>();
  let end = 0;
  for (const [list, checked] of distinct) {
    all.set(checked, end);
    places.set(list, [end, (end += checked.length)]);
  }
  return { all, spans: Uint32Array.from(given.flatMap((list) => places.get(list) ?? [])) };
}
