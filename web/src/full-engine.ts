// The main entry's engine, which opens any back end and has the checks.

import init, * as wasm from "../wasm/wgfuse.js";
import { bytes, entries, names, noMore, text } from "./arguments.js";
import { Engine as AnyEngine, type EngineOptions } from "./engine.js";
import { refusal } from "./errors.js";
import { loader } from "./module.js";

const load = loader(init);

export interface CheckResult {
  name: string;
  passed: boolean;
  /** How close it was, or what was wrong. */
  detail: string;
}

export class Engine extends AnyEngine {
  /** Loads the module, if that has not been done, and opens a back end. */
  static async create(options: EngineOptions = {}): Promise<Engine> {
    const { backend = "auto", requiredFeatures, requiredLimits, wasm: module, ...rest } = options;
    noMore(rest);
    const features = names("requiredFeatures", requiredFeatures ?? []);
    const needsDevice =
      features.length > 0 || entries("requiredLimits", requiredLimits ?? {}).length > 0;
    const named = text("backend", backend) === "auto" ? needsDevice && "wgpu" : backend;

    // This is both a path from here and an export of the package. So a bundler finds the module even
    // if it has moved this file, as Vite's dev server does.
    await load(module ?? new URL("wgfuse/wgfuse.wasm", import.meta.url));
    // wgpu traps where there is no `navigator.gpu` to ask, as in Node.
    if (!hasWebGpu() && named === "wgpu")
      throw refusal("unavailable", `wgpu found no adapter: ${await whyNoGpu()}`);
    const kind = named || (hasWebGpu() ? undefined : "cpu");
    const packs = (kind ?? "wgpu") === "wgpu" && (await multipliesBytes());
    const raw = await wasm.Engine.open(kind, features, packs);
    const engine = new Engine(wasm, raw, named || raw.device() ? undefined : await whyNoGpu());
    const lack = needsDevice && lacking(engine.device, features, requiredLimits ?? {});
    if (lack) {
      engine.dispose();
      throw refusal("unavailable", lack);
    }
    return engine;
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
