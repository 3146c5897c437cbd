/** Why the library refused a call, or could not finish it. */
export type ErrorKind =
  /** An option is out of range, unknown, or contradicts another. */
  | "setting"
  /** A tensor is unknown, or cannot be used so. */
  | "tensor"
  /** No vector has that id. */
  | "unknownId"
  /** Sizes that must agree do not. */
  | "shape"
  /** A row is not finite. */
  | "data"
  /** A tensor has moved since its handle was made. */
  | "stale"
  /** The back end that was asked for is not here. */
  | "unavailable"
  /** This back end cannot do that. */
  | "unsupported"
  /** A range search has more matches than its cap. */
  | "cap"
  /** A size is past what the device can address. */
  | "limit"
  /** A search cannot run within its memory budget. */
  | "budget"
  | "outOfMemory"
  /** The GPU refused the work, or was lost. */
  | "device"
  /** A file is damaged, or is not what was asked for. */
  | "format"
  /** A file is from a later wgfuse. */
  | "version"
  /** A checkpoint is of another model or rule. */
  | "mismatch";

/**
 * The kind of an error that the library threw. A mistake in the calling code has none: an argument
 * of the wrong type, or a handle that has been disposed of.
 */
export function errorKind(error: unknown): ErrorKind | undefined {
  return error instanceof Error ? (error as { kind?: ErrorKind }).kind : undefined;
}

/** An error that `errorKind` knows, as the module's own are. @internal */
export function refusal(kind: ErrorKind, message: string): Error {
  return Object.assign(new Error(message), { kind });
}
