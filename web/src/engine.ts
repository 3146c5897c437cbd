import type * as wasm from "../wasm/wgfuse.js";
import { json } from "./arguments.js";
import { Handle } from "./handle.js";
import type { Classes, Module } from "./module.js";

export type Backend = "wgpu" | "cpu" | "reference";

export interface EngineOptions {
  /**
   * `auto`, the default, takes a hardware GPU through WebGPU, and else wasm SIMD. `wgpu` insists on
   * WebGPU, even a software one, as does asking for features or limits.
   */
  backend?: Backend | "auto";
  /** For the page's own shaders. */
  requiredFeatures?: readonly GPUFeatureName[];
  /** The device gets its adapter's best limits. Creating it fails if those are short of these. */
  requiredLimits?: Readonly<Record<string, number>>;
  /** The module, where it cannot be fetched from beside the package. Only the first one counts. */
  wasm?: Module;
}

export interface Counters {
  dispatches: number;
}

export interface KernelTime {
  /** For people: names differ between the CPU and a GPU, and may change between versions. */
  name: string;
  calls: number;
  /** Of all those calls together. */
  ms: number;
}

/** A back end, with its memory and its compiled kernels. */
export class Engine extends Handle<wasm.Engine> {
  readonly backend: Backend;
  /** The back end, and its adapter or instruction set. */
  readonly description: string;
  /** For the page's own shaders, on `wgpu`. wgfuse's work takes its turn in this device's queue. */
  readonly device: GPUDevice | undefined;
  /** Why `auto` chose the CPU, if it did. */
  readonly fallbackReason: string | undefined;

  /** Those of its own module. @internal */
  readonly classes: Classes;

  /** @internal */
  constructor(classes: Classes, raw: wasm.Engine, fallbackReason: string | undefined) {
    super("engine", raw);
    this.classes = classes;
    this.backend = raw.backend() as Backend;
    this.description = raw.description();
    this.device = raw.device();
    this.fallbackReason = fallbackReason;
  }

  /** Resolves when all that has been submitted is done, or rejects with the device's late error. */
  async done(): Promise<void> {
    await this.raw.done();
  }

  /** Compiles now the kernels that would otherwise be compiled when first needed. */
  async warmUp(): Promise<void> {
    this.raw.warmUp();
    await this.done();
  }

  /** What it has asked of its device so far. */
  counters(): Counters {
    return { dispatches: this.raw.dispatches() };
  }

  /**
   * Times each kernel from now on, by the device's own clock. It throws if the adapter lacks
   * `timestamp-query`. Browsers round that clock, often to 0.1 ms.
   */
  startTiming(): void {
    this.raw.startTiming();
  }

  /** The kernels' times since `startTiming`, longest first. */
  async stopTiming(): Promise<KernelTime[]> {
    return (await this.raw.stopTiming()) as KernelTime[];
  }

  /**
   * Destroys the device too, which frees all GPU memory at once and ends every other handle.
   * Calls that were still waiting for the device reject.
   */
  override dispose(): void {
    super.dispose();
    this.device?.destroy();
  }
}

/** A `GPUBuffer` whose layout is the page's own, and in which wgfuse can work in place. */
export class DeviceBuffer extends Handle<wasm.Buffer> {
  readonly gpuBuffer: GPUBuffer;
  /** @internal */
  readonly engine: Engine;

  /** It always has `STORAGE`, `COPY_SRC` and `COPY_DST`, and any further `usage`. */
  constructor(engine: Engine, size: number, usage = 0) {
    super("buffer", engine.raw.buffer(json("size and usage", [size, usage])), engine);
    this.engine = engine;
    this.gpuBuffer = this.raw.export();
  }

  override dispose(): void {
    super.dispose();
    this.gpuBuffer.destroy();
  }
}
