// What both of the package's entries export.

export { Dictionary } from "./dictionary.js";
export type {
  Atoms,
  DictionaryOptions,
  Matches,
  Metric,
  RangeOptions,
  Rows,
  SearchOptions,
  Shortlists,
} from "./dictionary.js";
export { DeviceBuffer } from "./engine.js";
export type { Backend, Counters, EngineOptions, KernelTime } from "./engine.js";
export { errorKind } from "./errors.js";
export type { ErrorKind } from "./errors.js";
export type { Filter } from "./filter.js";
export type { Handle } from "./handle.js";
export type { Ids, IdsOf } from "./ids.js";
export { Tensor } from "./tensor.js";
export type { Piece, Place, Precision, Shape } from "./tensor.js";
