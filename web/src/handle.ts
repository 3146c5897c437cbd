interface Freeable {
  free(): void;
}

/** Something in wasm or GPU memory. It is freed when it is collected, or sooner by `dispose`. */
export abstract class Handle<Raw extends Freeable = Freeable> {
  #raw: Raw | undefined;
  readonly #kind: string;
  readonly #owner: Handle | undefined;

  protected constructor(kind: string, raw: Raw, owner?: Handle) {
    this.#raw = raw;
    this.#kind = kind;
    this.#owner = owner;
  }

  /** @internal */
  get raw(): Raw {
    void this.#owner?.raw;
    if (!this.#raw) throw new Error(`the ${this.#kind} has been disposed of`);
    return this.#raw;
  }

  /** Frees it. Calls in progress still end, and later ones throw. Doing it twice is harmless. */
  dispose(): void {
    this.#raw?.free();
    this.#raw = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}

/**
 * Frees a call's arguments as soon as it ends, since they may hold tensors' memory.
 * @internal
 */
export function borrow<Raw extends Freeable>(raw: Raw, body: (raw: Raw) => void): void {
  try {
    body(raw);
  } finally {
    raw.free();
  }
}
