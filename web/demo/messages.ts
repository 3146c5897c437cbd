// What the page and its workers say to one another.

import type { Backend, ModelFiles, Rule, Shortlists, Verdict } from "wgfuse";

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

/** A run as it stood after some step. */
export interface Snapshot {
  step: number;
  fvu: number;
  /** Those that it was made with. */
  controls: Controls;
  checkpoint: Uint8Array;
}

export type ToTrainer =
  | (Start & {
      checkpoint: Uint8Array | undefined;
      controls: Controls;
      /** The FVU of the run's last good state, for the guard to go by. */
      goodFvu: number | undefined;
    })
  | { kind: "controls"; controls: Controls };

/** A snapshot, and all that is shown of it. */
export interface Frame extends Snapshot {
  verdict: Verdict;
  stepsPerSecond: number;
  dead: number;
  atoms: Float32Array;
  rebuilt: ImageData;
  /** Of the picture's tiles. */
  codes: Shortlists;
  files: ModelFiles;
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

export type FromReporter = { line: string } | { state: string } | { verdict: string };

export function describe(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function place(backend: Backend): string {
  return backend === "wgpu" ? "WebGPU" : "the CPU, with wasm SIMD";
}
