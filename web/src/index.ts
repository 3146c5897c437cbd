/// <reference lib="esnext.disposable" preserve="true" />

export { Autoencoder } from "./autoencoder.js";
export type {
  Evaluation,
  GemmaScopeFiles,
  ModelFiles,
  SaeLensFiles,
  Weights,
} from "./autoencoder.js";
export { Engine } from "./full-engine.js";
export type { CheckResult } from "./full-engine.js";
export { checkGradients, scatterWgsl } from "./gradients.js";
export type { GradientCheckOptions } from "./gradients.js";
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
export { Params } from "./params.js";
export type { Declaration, InBuffers, Tensors, Whole } from "./params.js";
export { Prepared } from "./prepared.js";
export type { CallOptions, Memory, MomentFormat, Operands, PreparedOptions } from "./prepared.js";
export type { ActiveRows } from "./rows.js";
export * from "./searching.js";
export type { Settings } from "./settings.js";
export { Guard, Trainer } from "./trainer.js";
export type { Metrics, TrainerOptions, Verdict } from "./trainer.js";
