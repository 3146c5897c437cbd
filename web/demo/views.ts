// Drawing: pictures, atoms, a patch's code and the loss curve.

import { element } from "./dom.js";
import type { Frame } from "./messages.js";
import { cut, PATCH, tiles, WIDTH } from "./patches.js";

function context(canvas: HTMLCanvasElement, width: number, height: number) {
  Object.assign(canvas, { width, height });
  const found = canvas.getContext("2d");
  if (!found) throw new Error("this browser cannot draw");
  return found;
}

export function drawPicture(id: string, picture: ImageData): void {
  const canvas = element(id, HTMLCanvasElement);
  context(canvas, picture.width, picture.height).putImageData(picture, 0, 0);
}

/** One of some rows as a patch, at full contrast about grey. */
function swatch(rows: Float32Array, row: number): ImageData {
  const values = rows.subarray(row * WIDTH, (row + 1) * WIDTH);
  const contrast = 127.5 / values.reduce((most, x) => Math.max(most, Math.abs(x)), 0.02);
  const patch = new ImageData(PATCH, PATCH);
  patch.data.fill(255);
  values.forEach((x, i) => (patch.data[i + Math.floor(i / 3)] = 127.5 + contrast * x));
  return patch;
}

export function drawAtoms(atoms: Float32Array): void {
  const [count, across, cell] = [atoms.length / WIDTH, 16, PATCH + 1];
  const canvas = element("atoms", HTMLCanvasElement);
  const grid = context(canvas, across * cell - 1, Math.ceil(count / across) * cell - 1);
  for (let atom = 0; atom < count; atom++) {
    grid.putImageData(
      swatch(atoms, atom),
      (atom % across) * cell,
      Math.floor(atom / across) * cell,
    );
  }
}

/** A tile of the picture, then its atoms with their activations. */
export function drawCode(picture: ImageData, tile: number, { atoms, codes }: Frame): void {
  const item = (patch: ImageData, label: string) => {
    const [box, canvas] = [document.createElement("div"), document.createElement("canvas")];
    context(canvas, PATCH, PATCH).putImageData(patch, 0, 0);
    box.append(canvas, label);
    return box;
  };
  const first = tile * codes.stride;
  const chosen = Array.from(codes.atoms.subarray(first, first + (codes.counts[tile] ?? 0)));
  element("patch", HTMLElement).replaceChildren(
    item(swatch(cut(picture, tiles.slice(tile, tile + 1)).rows, 0), "patch ≈"),
    ...chosen.map((atom, i) =>
      item(swatch(atoms, atom), `${codes.scores[first + i]?.toFixed(2) ?? ""}×`),
    ),
  );
}

/** The unexplained share by step, on a logarithmic scale. */
export function drawCurve(points: readonly (readonly [step: number, fvu: number])[]): void {
  const canvas = element("curve", HTMLCanvasElement);
  const { clientWidth: width, clientHeight: height } = canvas;
  const plot = context(canvas, width * devicePixelRatio, height * devicePixelRatio);
  plot.scale(devicePixelRatio, devicePixelRatio);

  const least = Math.max(points.reduce((least, [, fvu]) => Math.min(least, fvu), 0.1) / 1.2, 1e-4);
  const [margin, last] = [38, points.at(-1)?.[0] ?? 1];
  const y = (fvu: number) => 8 + ((height - 16) * Math.log(Math.min(fvu, 1))) / Math.log(least);
  Object.assign(plot, { font: "11px system-ui", textBaseline: "middle", fillStyle: "#888" });
  for (const level of [1, 0.3, 0.1, 0.03, 0.01, 0.001].filter((level) => level >= least)) {
    plot.globalAlpha = 1;
    plot.fillText(`${String(100 * level)}%`, 0, y(level));
    plot.globalAlpha = 0.25;
    plot.fillRect(margin, y(level), width, 1);
  }
  Object.assign(plot, { globalAlpha: 1, lineWidth: 2, lineJoin: "round" });
  plot.strokeStyle = getComputedStyle(canvas).color;
  for (const [step, fvu] of points) plot.lineTo(margin + ((width - margin) * step) / last, y(fvu));
  plot.stroke();
}
