// The panel that checks and times the visitor's GPU.

import { element, onClick, setEnabled, setText } from "./dom.js";
import { remember } from "./memory.js";
import type { FromReporter } from "./messages.js";

/** `busy` is told when the GPU is needed, and when it is free again. */
export function setUpReport(busy: (busy: boolean) => void): void {
  const report = element("report", HTMLPreElement);
  let worker: Worker | undefined;
  const show = (state: string) => {
    report.hidden = !worker && !report.textContent;
    setEnabled("run", !worker);
    setEnabled("stop", !!worker);
    setEnabled("copy", !worker && !report.hidden);
    setText("report-state", state);
    busy(!!worker);
  };
  const finish = (verdict: string) => {
    if (worker) worker.onmessage = worker.onerror = null;
    worker?.terminate();
    worker = undefined;
    report.append(`\n${verdict}\n`);
    show(verdict);
  };

  const unfinished = "Stopped before the end";
  report.textContent =
    remember("report", () => report.textContent + (worker ? `\n${unfinished}\n` : "")) ?? "";
  show(report.textContent.trimEnd().split("\n").at(-1) ?? "");

  onClick("run", () => {
    report.textContent = "";
    worker = new Worker(new URL("report.worker.ts", import.meta.url), { type: "module" });
    show("Loading wgfuse…");
    worker.onerror = () => finish("It stopped: its worker could not start");
    worker.onmessage = ({ data }: MessageEvent<FromReporter>) => {
      if ("line" in data) report.append(`${data.line}\n`);
      else if ("state" in data) show(data.state);
      else finish(data.verdict);
    };
  });
  onClick("stop", () =>
    finish(report.textContent ? unfinished : "Stopped while wgfuse was still loading"),
  );

  onClick("copy", () => {
    const write = async () => navigator.clipboard.writeText(report.textContent);
    write().then(
      () => setText("report-state", "Copied"),
      () => {
        getSelection()?.selectAllChildren(report);
        setText("report-state", "Selected: copy it with the keyboard");
      },
    );
  });
}
