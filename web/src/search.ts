// The entry `wgfuse/search`, whose module has nothing but search on the CPU.

/// <reference lib="esnext.disposable" preserve="true" />

import init, * as wasm from "../wasm/search.js";
import { noMore } from "./arguments.js";
import { Engine as AnyEngine, type EngineOptions } from "./engine.js";
import { loader } from "./module.js";

export * from "./searching.js";

const load = loader(init);

export class Engine extends AnyEngine {
  /**
   * Loads the small module, if that has not been done, and opens the CPU. Any option that asks for
   * more, such as `backend: "wgpu"`, gives the main entry's engine instead, and any `wasm` must then be its module.
   */
  static async create(options: EngineOptions = {}): Promise<Engine> {
    const { backend = "auto", wasm: module, requiredFeatures, requiredLimits, ...rest } = options;
    noMore(rest);
    const needsDevice = Object.keys({ ...requiredFeatures, ...requiredLimits }).length > 0;
    if (needsDevice || !["auto", "cpu"].includes(backend)) {
      return (await import("./full-engine.js")).Engine.create(options);
    }
    // As in `full-engine.ts`, this is both a path from here and an export of the package.
    await load(module ?? new URL("wgfuse/search.wasm", import.meta.url));
    const why = `wgfuse/search takes a GPU only for backend: "wgpu"`;
    return new Engine(wasm, wasm.Engine.cpu(), backend === "auto" ? why : undefined);
  }
}
