/// <reference lib="esnext.disposable" preserve="true" />

export { Autoencoder } from "./autoencoder.js";
export type { Evaluation, GemmaScopeFiles, ModelFiles, SaeLensFiles, Weights } from "./autoencoder.js";
export { Dictionary } from "./dictionary.js";
export type {
  Atoms,
  DictionaryOptions,
  Matches,
  Metric,
  RangeOptions,
  SearchOptions,
  Shortlists,
} from "./dictionary.js";
export { DeviceBuffer, Engine } from "./engine.js";
export type { Backend, CheckResult, Counters, EngineOptions, KernelTime } from "./engine.js";
export { errorKind } from "./errors.js";
export type { ErrorKind } from "./errors.js";
export type { Filter } from "./filter.js";
export { checkGradients, scatterWgsl } from "./gradients.js";
export type { GradientCheckOptions } from "./gradients.js";
export type { Handle } from "./handle.js";
export type { Ids, IdsOf } from "./ids.js";
export { Matmul } from "./matmul.js";
export type { MatmulOptions } from "./matmul.js";
export { Optimizer } from "./optimizer.js";
export type { Edit, Report, RowSet, RowSource, StepOptions } from "./optimizer.js";
export { lrFactor } from "./options.js";
export type {
  Group,
  GroupOptions,
  LossScale,
  OptimizerOptions,
  Rule,
  Schedule,
} from "./options.js";
export { Params, Tensor } from "./params.js";
export type {
  Declaration,
  InBuffers,
  Piece,
  Place,
  Precision,
  Shape,
  Tensors,
  Whole,
} from "./params.js";
export { Prepared } from "./prepared.js";
export type { CallOptions, Memory, MomentFormat, Operands, PreparedOptions } from "./prepared.js";
export type { ActiveRows } from "./rows.js";
export type { Settings } from "./settings.js";
export { Guard, Trainer } from "./trainer.js";
export type { Metrics, TrainerOptions, Verdict } from "./trainer.js";
