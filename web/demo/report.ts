// The second panel.

import { element, onClick, setText } from "./dom.js";
import type { FromReporter } from "./messages.js";

/** `busy` is told when the GPU is needed, and when it is free again. */
export function setUpReport(busy: (busy: boolean) => void): void {
  const [run, copy] = [element("run", HTMLButtonElement), element("copy", HTMLButtonElement)];
  const report = element("report", HTMLPreElement);
  const setRunning = (running: boolean, state: string) => {
    // A button that is really disabled would lose the keyboard's focus.
    run.ariaDisabled = String(running);
    copy.disabled = running;
    setText("report-state", state);
    busy(running);
  };

  onClick("run", () => {
    if (run.ariaDisabled === "true") return;
    [report.hidden, report.textContent] = [false, ""];
    setRunning(true, "Running…");
    const worker = new Worker(new URL("report.worker.ts", import.meta.url), { type: "module" });
    const finish = (verdict: string) => {
      worker.terminate();
      report.append(`\n${verdict}\n`);
      setRunning(false, verdict);
    };
    worker.onerror = () => finish("It could not start");
    worker.onmessage = ({ data }: MessageEvent<FromReporter>) => {
      if ("line" in data) report.append(`${data.line}\n`);
      else finish(data.verdict);
    };
  });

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
