// What the page and its two workers say to one another.

import type { Backend, ModelFiles, Rule, Shortlists } from "wgfuse";

export interface Controls {
  rule: Rule["name"];
  lr: number;
  top: number;
  paused: boolean;
}

export type ToTrainer =
  | { kind: "start"; backend: Backend | "auto"; picture: ImageData; controls: Controls }
  | { kind: "controls"; controls: Controls }
  | { kind: "download" };

export interface Frame {
  step: number;
  stepsPerSecond: number;
  fvu: number | undefined;
  dead: number;
  atoms: Float32Array;
  rebuilt: ImageData;
  /** Of the picture's tiles. */
  codes: Shortlists;
}

export type FromTrainer =
  | { kind: "engine"; backend: Backend; description: string; fallbackReason: string | undefined }
  | { kind: "frame"; frame: Frame }
  | { kind: "model"; files: ModelFiles }
  | { kind: "failed"; message: string };

export type FromReporter = { line: string } | { verdict: string };

export function describe(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
