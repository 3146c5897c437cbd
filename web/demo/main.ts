// What the panels share: the picture, and where they run.

import type { Backend } from "wgfuse";

import { element, onClick, setText } from "./dom.js";
import { remember } from "./memory.js";
import { describe } from "./messages.js";
import { clearNotice, showNotice } from "./notices.js";
import { SIDE } from "./patches.js";
import { builtIn, fromFile } from "./picture.js";
import { setUpReport } from "./report.js";
import { searchIn } from "./search.js";
import { holdTraining, resumeOn, trainOn } from "./training.js";

const [choice, file] = [element("backend", HTMLSelectElement), element("file", HTMLInputElement)];
const backend = () => choice.value as Backend | "auto";

let [picture, name, crop] = [builtIn(), "", ""];
const kept = remember("picture", () => ({
  pixels: new Uint8Array(picture.data),
  name,
  crop,
  backend: choice.value,
}));
/** The file that was chosen last. An earlier one may take longer to decode. */
let latest: File | undefined;

async function open(photo: File | undefined): Promise<void> {
  if (!photo) return;
  latest = photo;
  const opened = await fromFile(photo).catch(describe);
  if (photo !== latest) return;
  if (typeof opened === "string") {
    showNotice("picture", `“${photo.name}” ${opened}.`);
    return;
  }
  clearNotice("picture");
  const { width, height } = opened;
  [picture, name] = [opened.pixels, photo.name];
  crop = width === height ? "" : `is ${width}×${height}, so it is cropped to its middle square.`;
  showPicture();
  trainOn(picture, backend());
  searchIn(picture, backend());
}

function showPicture(): void {
  setText("name", name);
  setText("crop", crop);
}

function goOn(): void {
  resumeOn(picture, backend());
  searchIn(picture, backend());
}

async function whyNoWebGpu(): Promise<string | undefined> {
  if (!isSecureContext) return "it needs https or localhost";
  if (!("gpu" in navigator)) return "this browser does not have it";
  const adapter = await navigator.gpu.requestAdapter().catch(() => null);
  return adapter ? undefined : "this browser offers no adapter for it";
}

async function offerBackends(): Promise<void> {
  const [reason, wanted] = [
    await whyNoWebGpu(),
    new URLSearchParams(location.search).get("backend") ?? kept?.backend,
  ];
  element("no-webgpu", HTMLElement).hidden = !reason;
  setText("no-webgpu", reason ? `WebGPU cannot be chosen: ${reason}.` : "");
  for (const option of choice.options) {
    option.disabled = option.value === "wgpu" && !!reason;
    if (option.value === wanted && !option.disabled) choice.value = wanted;
  }
}

document.ondragover =
  document.ondragleave =
  document.ondrop =
    (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", event.type === "dragover");
      if (event.type === "drop") void open(event.dataTransfer?.files[0]);
    };
onClick("choose", () => file.click());
file.onchange = () => {
  void open(file.files?.[0]);
  file.value = "";
};
setUpReport(holdTraining);

if (kept) {
  [picture, name, crop] = [
    new ImageData(new Uint8ClampedArray(kept.pixels), SIDE),
    kept.name,
    kept.crop,
  ];
  showPicture();
}
await offerBackends();
choice.onchange = goOn;
goOn();
