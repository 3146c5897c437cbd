// Checks on what callers pass, where wasm would otherwise coerce it without a word.

import { refusal } from "./errors.js";

/** Refuses what JSON would quietly change: NaN and holes into `null`, and a `Map` into `{}`. */
export function json(name: string, value: unknown): string {
  return JSON.stringify([name, plain(name, value)]);
}

export function plain(name: string, value: unknown): unknown {
  if (value === undefined) throw new TypeError(`${name} must not be or hold undefined`);
  if (typeof value === "number" && !Number.isFinite(value)) {
    const error = new Error(`${name} must be finite, not ${String(value)}`);
    throw Object.assign(error, { kind: "setting" });
  }
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value) || (ArrayBuffer.isView(value) && Symbol.iterator in value)) {
    return Array.from(value as Iterable<unknown>, (each) => plain(name, each));
  }
  const given = entries(name, value as Record<string, unknown>).filter(
    ([, each]) => each !== undefined,
  );
  return Object.fromEntries(given.map(([key, each]) => [key, plain(key, each)]));
}

export function entries<T>(name: string, record: Readonly<Record<string, T>>): [string, T][] {
  if (Object.prototype.toString.call(record) !== "[object Object]") {
    throw new TypeError(`${name} must be a plain object`);
  }
  return Object.entries(record);
}

export function floats(name: string, values: Float32Array): Float32Array {
  if (!(values instanceof Float32Array)) throw new TypeError(`${name} must be a Float32Array`);
  return values;
}

export function indices(name: string, values: Uint32Array | readonly number[]): Uint32Array {
  if (values instanceof Uint32Array) return values;
  if (!Array.isArray(values)) throw new TypeError(`${name} must be a Uint32Array or an array`);
  return Uint32Array.from(values, (value: unknown) => {
    if (typeof value === "number" && value >>> 0 === value) return value;
    const given = typeof value === "number" ? String(value) : typeof value;
    throw refusal("setting", `${name} must be whole numbers from 0 to 4294967295, not ${given}`);
  });
}

export function bytes(name: string, file: Uint8Array | ArrayBuffer): Uint8Array {
  if (file instanceof ArrayBuffer) return new Uint8Array(file);
  if (!(file instanceof Uint8Array)) throw new TypeError(`${name} must be a Uint8Array`);
  return file;
}

export function text(name: string, value: string): string {
  if (typeof value !== "string") throw new TypeError(`${name} must be a string`);
  return value;
}

export function names(name: string, values: readonly string[]): string[] {
  if (!Array.isArray(values)) throw new TypeError(`${name} must be an array of names`);
  return values.map((value: string) => text(`each of ${name}`, value));
}

/** Refuses what is left of some options once the known ones have been taken. */
export function noMore(rest: object): void {
  const [unknown] = Object.keys(rest);
  if (unknown !== undefined) throw refusal("setting", `unknown field \`${unknown}\``);
}
