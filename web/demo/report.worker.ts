// Checks and times the visitor's GPU, or wasm SIMD where there is none.

import { Engine, errorKind } from "wgfuse";

import { describe, type FromReporter } from "./messages.js";
import { searchMs, stepMs } from "./workloads.js";

/** The package's, which the build fills in. */
declare const VERSION: string;

function send(message: FromReporter): void {
  postMessage(message);
}

function time(title: string, ms: number, rate: number, unit: string): void {
  send({ line: `${title.padEnd(36)}${ms.toFixed(2).padStart(9)} ms  ${rate.toFixed(1)} ${unit}` });
}

async function report(): Promise<string> {
  using engine = await Engine.create({ backend: "wgpu" }).catch((error: unknown) => {
    if (errorKind(error) !== "unavailable") throw error;
    send({ line: `no GPU: ${describe(error)}` });
    return Engine.create({ backend: "cpu" });
  });
  send({ state: "Running…" });
  const info = engine.device?.adapterInfo;
  const adapter = [info?.vendor, info?.architecture, info?.device, info?.description];
  send({
    line: `wgfuse ${VERSION} on ${engine.description} ${adapter.filter(Boolean).join(", ")}`,
  });
  send({ line: `${navigator.userAgent}\n` });

  let failed = 0;
  for await (const { name, passed, detail } of engine.check()) {
    send({ line: `${passed ? "ok  " : "FAIL"} ${name.padEnd(30)} ${detail}` });
    failed += Number(!passed);
  }
  send({ line: "" });

  for (const [tensors, length] of [
    [200, 1024],
    [1, 1 << 22],
  ] as const) {
    const ms = await stepMs(engine, tensors, length);
    time(
      `step adam ${String(tensors)}×${String(length)}`,
      ms,
      (28e-6 * tensors * length) / ms,
      "GB/s",
    );
  }
  // The larger search is left out where it would take minutes.
  for (const [rows, atoms, width, top] of [
    [64, 8192, 128, 10],
    [256, 32768, 768, 32],
  ] as const) {
    const ms = await searchMs(engine, { rows, atoms, width, top });
    const gflops = (2e-6 * rows * atoms * width) / ms;
    time(`search ${[rows, atoms, width].join("×")}, top ${String(top)}`, ms, gflops, "GFLOP/s");
    if (gflops < 5) break;
  }
  const outcome = failed ? `${failed} checks FAILED` : "All checks passed";
  if (!engine.device)
    return `No GPU was checked. The CPU ${failed ? `FAILED ${failed} checks` : "passed"}`;
  const isSoftware = info?.isFallbackAdapter || /swiftshader|llvmpipe|warp/i.test(adapter.join());
  return isSoftware ? `${outcome}, on a software adapter: no GPU was checked` : outcome;
}

void report()
  .catch((error: unknown) => `It stopped: ${describe(error)}`)
  .then((verdict) => {
    send({ verdict });
  });
