// Times wgfuse beside TensorFlow.js, on the same WebGPU adapter, taking turns.

import "@tensorflow/tfjs-backend-webgpu";
import * as tf from "@tensorflow/tfjs-core";
import { Engine } from "wgfuse";
import * as small from "wgfuse/search";

import { medianMs, random, searchMs, stepMs } from "../demo/workloads.js";

const ROUNDS = 5;
const SEARCH = { rows: 64, atoms: 8192, width: 128, top: 10 };
const [TENSORS, LENGTH] = [200, 1024];

function theirSearch(): () => Promise<unknown> {
  const { rows, atoms, width, top } = SEARCH;
  // The atoms are transposed beforehand, which suits its product best.
  const [columns, values] = [
    tf.tensor2d(random(atoms * width), [width, atoms]),
    random(rows * width),
  ];
  return async () => {
    const best = tf.tidy(() =>
      tf.topk(tf.matMul(tf.tensor2d(values, [rows, width]), columns), top),
    );
    await Promise.all([best.values.data(), best.indices.data()]);
    tf.dispose(best);
  };
}

function theirStep(): () => Promise<unknown> {
  const variables = Array.from({ length: TENSORS }, () => tf.variable(tf.tensor1d(random(LENGTH))));
  const gradients = variables.map(({ name }) => ({ name, tensor: tf.tensor1d(random(LENGTH)) }));
  const adam = tf.train.adam(1e-3);
  return async () => {
    adam.applyGradients(gradients);
    await variables.at(-1)?.data();
  };
}

/** One query on the CPU, by the search entry, beside the loop that a page would otherwise have. */
async function oneQuery(count: number, width: number, top: number): Promise<string> {
  const [atoms, query] = [random(count * width), random(width)];
  using engine = await small.Engine.create({ backend: "cpu" });
  using dictionary = new small.Dictionary(engine, atoms, { width });
  const loop = async () => {
    const best: { atom: number; score: number }[] = [];
    for (let atom = 0; atom < count; atom++) {
      let score = 0;
      for (let i = 0, at = atom * width; i < width; i++) score += query[i]! * atoms[at + i]!;
      if (score <= (best[top - 1]?.score ?? -Infinity)) continue;
      best.push({ atom, score });
      best.sort((a, b) => b.score - a.score).splice(top);
    }
    return best;
  };
  const ours = () => medianMs(() => dictionary.search(query, { top }));
  return await compare(`CPU search B=1 K=${count} P=${width} s=${top}`, ours, loop, "a plain loop");
}

async function compare(
  title: string,
  ours: () => Promise<number>,
  theirs: () => Promise<unknown>,
  peer = "TensorFlow.js",
) {
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++)
    rounds.push([await ours(), await medianMs(theirs)] as const);
  const median = (times: number[]) => times.sort((a, b) => a - b)[ROUNDS >> 1] ?? NaN;
  const [a, b] = [median(rounds.map(([a]) => a)), median(rounds.map(([, b]) => b))];
  return `| ${title} | ${a.toFixed(1)} ms | ${peer} ${b.toFixed(1)} ms | ${(b / a).toFixed(2)} |`;
}

export async function table(): Promise<string> {
  using engine = await Engine.create({ backend: "wgpu" });
  // Left to itself it would run small tensors on the CPU.
  tf.env().set("WEBGPU_CPU_FORWARD", false);
  if (!(await tf.setBackend("webgpu"))) throw new Error("TensorFlow.js found no WebGPU");
  return [
    `${engine.device?.adapterInfo.architecture ?? ""}; ${navigator.userAgent}\n`,
    "| Workload | wgfuse | Beside | Its time ÷ ours |\n|---|--:|---|--:|",
    await oneQuery(50_000, 384, 10),
    await compare(
      "WebGPU search B=64 K=8,192 P=128 s=10",
      () => searchMs(engine, SEARCH),
      theirSearch(),
    ),
    await compare("WebGPU adam, 200 × 1,024", () => stepMs(engine, TENSORS, LENGTH), theirStep()),
  ].join("\n");
}
