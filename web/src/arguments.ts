// Checks on what callers pass, where wasm would otherwise coerce it without a word.

/** JSON has no NaN or infinity, and would turn them into the `null` that means "off". */
export function json(options: unknown): string {
  return JSON.stringify(options ?? null, (key, value: unknown) => {
    if (typeof value === "number" && !Number.isFinite(value)) {
      const name = /^\d*$/.test(key) ? "a number" : key;
      throw new Error(`${name} must be finite, not ${String(value)}`);
    }
    return value instanceof Float32Array ? Array.from(value) : value;
  });
}

export function floats(name: string, values: Float32Array): Float32Array {
  if (!(values instanceof Float32Array)) throw new TypeError(`${name} must be a Float32Array`);
  return values;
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
  if (unknown !== undefined) throw new Error(`unknown field \`${unknown}\``);
}
