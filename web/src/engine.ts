import init, * as wasm from "../wasm/wgfuse.js";
import { bytes, entries, json, names, noMore, text } from "./arguments.js";
import { refusal } from "./errors.js";
import { Handle } from "./handle.js";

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
  wasm?: URL | string | BufferSource | WebAssembly.Module;
}

export interface CheckResult {
  name: string;
  passed: boolean;
  /** How close it was, or what was wrong. */
  detail: string;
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

let loading: Promise<unknown> | undefined;

/** A back end, with its memory and its compiled kernels. */
export class Engine extends Handle<wasm.Engine> {
  readonly backend: Backend;
  /** The back end, and its adapter or instruction set. */
  readonly description: string;
  /** For the page's own shaders, on `wgpu`. wgfuse's work takes its turn in this device's queue. */
  readonly device: GPUDevice | undefined;
  /** Why `auto` chose the CPU, if it did. */
  readonly fallbackReason: string | undefined;

  private constructor(raw: wasm.Engine, fallbackReason: string | undefined) {
    super("engine", raw);
    this.backend = raw.backend() as Backend;
    this.description = raw.description();
    this.device = raw.device();
    this.fallbackReason = fallbackReason;
  }

  /** Loads the module, if that has not been done, and opens a back end. */
  static async create(options: EngineOptions = {}): Promise<Engine> {
    const { backend = "auto", requiredFeatures, requiredLimits, wasm: module, ...rest } = options;
    noMore(rest);
    const features = names("requiredFeatures", requiredFeatures ?? []);
    const needsDevice =
      features.length > 0 || entries("requiredLimits", requiredLimits ?? {}).length > 0;
    const named = text("backend", backend) === "auto" ? needsDevice && "wgpu" : backend;

    loading ??= init(module ? { module_or_path: module } : undefined).catch((error: unknown) => {
      loading = undefined;
      throw error;
    });
    await loading;
    // wgpu traps where there is no `navigator.gpu` to ask, as in Node.
    if (!hasWebGpu() && named === "wgpu")
      throw refusal("unavailable", `wgpu found no adapter: ${await whyNoGpu()}`);
    const kind = named || (hasWebGpu() ? undefined : "cpu");
    const packs = (kind ?? "wgpu") === "wgpu" && (await multipliesBytes());
    const raw = await wasm.Engine.open(kind, features, packs);
    const engine = new Engine(raw, named || raw.device() ? undefined : await whyNoGpu());
    const lack = needsDevice && lacking(engine.device, features, requiredLimits ?? {});
    if (lack) {
      engine.dispose();
      throw refusal("unavailable", lack);
    }
    return engine;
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

  /** Compares this engine with the reference: each rule, many searches, and the trainer. */
  async *check(): AsyncGenerator<CheckResult> {
    for (const check of wasm.Check.builtIn()) yield await this.#run(check);
  }

  /** Replays an optimizer's run that another library recorded. */
  async checkCase(name: string, file: Uint8Array | ArrayBuffer): Promise<CheckResult> {
    return this.#run(new wasm.Check(text("name", name), bytes("file", file)));
  }

  async #run(check: wasm.Check): Promise<CheckResult> {
    try {
      return (await check.run(this.raw)) as CheckResult;
    } finally {
      check.free();
    }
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

function hasWebGpu(): boolean {
  return typeof navigator !== "undefined" && "gpu" in navigator;
}

/** Whether the GPU has an instruction for `dot4I8Packed`. Only the page is told who made it. */
async function multipliesBytes(): Promise<boolean> {
  // Metal has none, whatever the GPU.
  if (navigator.userAgent.includes("Macintosh")) return false;
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  return ["amd", "intel", "nvidia"].includes(adapter?.info.vendor ?? "");
}

async function whyNoGpu(): Promise<string> {
  if (!hasWebGpu()) {
    const insecure = "isSecureContext" in globalThis && !isSecureContext;
    return insecure ? "WebGPU needs https or localhost" : "this browser has no WebGPU";
  }
  const adapter = await navigator.gpu.requestAdapter();
  if (!adapter) return "WebGPU offers no adapter here";
  return adapter.info.isFallbackAdapter
    ? "WebGPU's only adapter is a software one, which is slower"
    : "WebGPU's adapter could not be used";
}

function lacking(
  device: GPUDevice | undefined,
  features: readonly string[],
  limits: Readonly<Record<string, number>>,
): string | undefined {
  if (!device) return "features and limits need the wgpu back end";
  const feature = features.find((name) => !device.features.has(name));
  if (feature) return `the device lacks ${feature}`;
  for (const [name, wanted] of Object.entries(limits)) {
    const has: unknown = Reflect.get(device.limits, name);
    if (typeof has !== "number") return `there is no limit named ${name}`;
    if (!(name.startsWith("min") ? has <= wanted : has >= wanted)) {
      return `the device's ${name} is ${String(has)}, short of ${String(wanted)}`;
    }
  }
  return undefined;
}
