// Timed workloads, for the report and for the benchmark beside TensorFlow.js.

import { Dictionary, type Engine, Optimizer, Params } from "wgfuse";

export function random(length: number): Float32Array {
  return Float32Array.from({ length }, () => Math.random() - 0.5);
}

/** The median time of `work`, after a run that is not counted: a second's worth, at least three. */
export async function medianMs(work: () => Promise<unknown>): Promise<number> {
  await work();
  const [times, started] = [[] as number[], performance.now()];
  while (times.length < 3 || (times.length < 200 && performance.now() - started < 1000)) {
    const start = performance.now();
    await work();
    times.push(performance.now() - start);
  }
  return times.sort((a, b) => a - b)[times.length >> 1] ?? NaN;
}

/** Adam's step, waited for. */
export async function stepMs(engine: Engine, tensors: number, length: number): Promise<number> {
  const names = Array.from({ length: tensors }, (_, index) => String(index));
  using params = new Params(engine, Object.fromEntries(names.map((name) => [name, [length]])));
  using optimizer = new Optimizer(params, { rule: { name: "adam", lr: 1e-3 } });
  const values = random(length);
  for (const name of names) {
    using gradient = params.gradient(name);
    gradient.write(values);
  }
  return await medianMs(() => {
    optimizer.step();
    return engine.done();
  });
}

export interface SearchSizes {
  rows: number;
  atoms: number;
  width: number;
  top: number;
}

/** A search, from rows on the host to shortlists on the host. */
export async function searchMs(engine: Engine, sizes: SearchSizes): Promise<number> {
  const { rows, atoms, width, top } = sizes;
  const routing = engine.device ? "required" : "off";
  using dictionary = new Dictionary(engine, random(atoms * width), { width, routing });
  const values = random(rows * width);
  return await medianMs(() => dictionary.search(values, { top }));
}
