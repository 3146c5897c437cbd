// What the page and its workers say to one another.

import type { Backend, ModelFiles, Rule, Shortlists } from "wgfuse";

import type { Corner } from "./patches.js";

export interface Controls {
  rule: Exclude<Rule["name"], "muon">;
  lr: number;
  top: number;
  paused: boolean;
}

interface Start {
  kind: "start";
  backend: Backend | "auto";
  picture: ImageData;
}

interface Failed {
  kind: "failed";
  message: string;
}

export type ToTrainer =
  | (Start & { checkpoint: Uint8Array | undefined; controls: Controls })
  | { kind: "controls"; controls: Controls };

/** The model after some step, and all that is shown of it. */
export interface Frame {
  step: number;
  stepsPerSecond: number;
  /** Those that it was made with. */
  controls: Controls;
  fvu: number;
  dead: number;
  atoms: Float32Array;
  rebuilt: ImageData;
  /** Of the picture's tiles. */
  codes: Shortlists;
  files: ModelFiles;
  checkpoint: Uint8Array;
}

export type FromTrainer =
  | { kind: "engine"; backend: Backend; fallbackReason: string | undefined }
  | { kind: "frame"; frame: Frame }
  | Failed;

export interface Query {
  kind: "query";
  corner: Corner;
  among: "apart" | "all" | "tiles";
}

export type ToSearcher = Start | Query;

export interface Found {
  kind: "found";
  query: Query;
  nearest: { corner: Corner; distance: number }[];
  scanned: number;
  ms: number;
  backend: Backend;
}

export type FromSearcher = Found | Failed;

export type FromReporter = { line: string } | { verdict: string };

export function describe(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function place(backend: Backend): string {
  return backend === "wgpu" ? "WebGPU" : "the CPU, with wasm SIMD";
}
