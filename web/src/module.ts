// Loading the WebAssembly module.

import type * as wasm from "../wasm/wgfuse.js";

export type Module = URL | string | BufferSource | WebAssembly.Module;

/** The classes that both modules have. An object of one module cannot be given to the other. @internal */
export type Classes = Pick<typeof wasm, "Dictionary" | "Filter" | "Tensor">;

/** Gives what loads a module, unless that has been done. After a failure it tries again. @internal */
export function loader(init: (options: { module_or_path: Module }) => Promise<unknown>) {
  let loading: Promise<unknown> | undefined;
  return async (module: Module): Promise<void> => {
    loading ??= read(module)
      .then((source) => init({ module_or_path: source }))
      .catch((cause: unknown) => {
        loading = undefined;
        const isAddress = typeof module === "string" || module instanceof URL;
        const from = isAddress ? ` from ${String(module).slice(0, 200)}` : "";
        const why = cause instanceof Error ? cause.message : String(cause);
        throw new Error(`wgfuse's module could not be loaded${from}: ${why}`, { cause });
      });
    await loading;
  };
}

interface Node {
  getBuiltinModule(name: "node:fs/promises"): { readFile(path: URL): Promise<BufferSource> };
}

/** Node cannot fetch a file. Its own modules are not imported, since bundlers would look for them. */
async function read(module: Module): Promise<Module> {
  const node = (globalThis as { process?: Partial<Node> }).process;
  const address = module instanceof URL ? module.href : module;
  if (typeof address !== "string" || !address.startsWith("file:")) return module;
  return node?.getBuiltinModule?.("node:fs/promises").readFile(new URL(address)) ?? module;
}
