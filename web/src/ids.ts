import { refusal } from "./errors.js";

/** Atoms' numbers, or ids of your own: whole numbers from 0 to 2⁵³ − 1. */
export type Ids =
  readonly number[] | Uint32Array | Int32Array | Float64Array | BigInt64Array | BigUint64Array;

/** What a dictionary returns: numbers in a `Uint32Array`, or your own ids in a `Float64Array`. */
export type IdsOf<Own extends Ids | undefined> = Own extends Ids ? Float64Array : Uint32Array;

/** @internal */
export function isIds(given: unknown): given is Ids {
  const types = [Uint32Array, Int32Array, Float64Array, BigInt64Array, BigUint64Array];
  return Array.isArray(given) || types.some((type) => given instanceof type);
}

/**
 * A checked copy. With `least` at −1, that stands for none.
 * @internal
 */
export function ids(name: string, given: Ids, least = 0): Float64Array {
  if (!isIds(given)) throw new TypeError(`${name} must be a Uint32Array or an array of ids`);
  const checked = new Float64Array(given.length);
  for (let index = 0; index < given.length; index++) {
    const value: unknown = given[index];
    const id = typeof value === "bigint" ? Number(value) : value;
    if (typeof id !== "number" || !Number.isSafeInteger(id) || id < least) {
      const shown = typeof id === "number" ? String(value) : typeof id;
      throw refusal("setting", `${name} must be whole numbers from 0 to 2⁵³ − 1, not ${shown}`);
    }
    checked[index] = id;
  }
  return checked;
}
