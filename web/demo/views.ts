// Drawing: pictures, atoms, a patch's code and its nearest, and the loss curve. With nothing to
// show, each clears its place.

import { element } from "./dom.js";
import { brief } from "./figures.js";
import type { Found, Frame } from "./messages.js";
import { type Corner, cut, PATCH, SIDE, tiles, WIDTH } from "./patches.js";

function context(canvas: HTMLCanvasElement, width: number, height: number) {
  Object.assign(canvas, { width, height });
  const found = canvas.getContext("2d");
  if (!found) throw new Error("this browser cannot draw");
  return found;
}

export function drawPicture(id: string, picture = new ImageData(SIDE, SIDE)): void {
  context(element(id, HTMLCanvasElement), SIDE, SIDE).putImageData(picture, 0, 0);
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

export function drawAtoms(atoms: Float32Array = new Float32Array()): void {
  const [count, across, cell] = [atoms.length / WIDTH, 16, PATCH + 1];
  const canvas = element("atoms", HTMLCanvasElement);
  const grid = context(
    canvas,
    across * cell - 1,
    Math.max(Math.ceil(count / across), 1) * cell - 1,
  );
  for (let atom = 0; atom < count; atom++) {
    grid.putImageData(
      swatch(atoms, atom),
      (atom % across) * cell,
      Math.floor(atom / across) * cell,
    );
  }
}

function labelled(patch: ImageData, label: string): HTMLElement {
  const [box, canvas] = [document.createElement("div"), document.createElement("canvas")];
  context(canvas, PATCH, PATCH).putImageData(patch, 0, 0);
  box.append(canvas, label);
  return box;
}

/** A tile of the picture, then its atoms with their activations. */
export function drawCode(
  picture: ImageData | undefined,
  tile: number,
  frame: Frame | undefined,
): void {
  const list = element("patch", HTMLElement);
  list.replaceChildren();
  if (!picture || !frame) return;
  const [{ atoms, codes }, first] = [frame, tile * frame.codes.stride];
  const chosen = Array.from(codes.atoms.subarray(first, first + (codes.counts[tile] ?? 0)));
  list.append(
    labelled(swatch(cut(picture, tiles.slice(tile, tile + 1)).rows, 0), "patch"),
    ...chosen.map((atom, i) =>
      labelled(swatch(atoms, atom), `${brief(codes.scores[first + i] ?? NaN)}×`),
    ),
  );
}

/** The picture, dimmed but for a patch and its nearest; and those in a row, with their distances. */
export function drawNearest(picture: ImageData, found: Found | undefined): void {
  const ZOOM = 3;
  const source = context(document.createElement("canvas"), SIDE, SIDE);
  source.putImageData(picture, 0, 0);
  const scene = context(element("haystack", HTMLCanvasElement), ZOOM * SIDE, ZOOM * SIDE);
  scene.scale(ZOOM, ZOOM);
  scene.drawImage(source.canvas, 0, 0);
  const list = element("nearest", HTMLElement);
  list.replaceChildren();
  if (!found) return;

  scene.fillStyle = "#0007";
  scene.fillRect(0, 0, SIDE, SIDE);
  // The outlines go first, so that patches which overlap share one.
  const lightUp = (corners: Corner[], colour: string) => {
    scene.fillStyle = colour;
    for (const [x, y] of corners) scene.fillRect(x - 1, y - 1, PATCH + 2, PATCH + 2);
    for (const [x, y] of corners)
      scene.drawImage(source.canvas, x, y, PATCH, PATCH, x, y, PATCH, PATCH);
  };
  lightUp(
    found.nearest.map(({ corner }) => corner),
    "#ffe14d",
  );
  lightUp([found.query.corner], "#fff");

  const pixels = ([x, y]: Corner) => {
    const patch = new ImageData(PATCH, PATCH);
    for (let line = 0, at = 4 * (y * SIDE + x); line < PATCH; line++, at += 4 * SIDE) {
      patch.data.set(picture.data.subarray(at, at + 4 * PATCH), 4 * PATCH * line);
    }
    return patch;
  };
  list.append(
    labelled(pixels(found.query.corner), "yours"),
    ...found.nearest.map(({ corner, distance }) => labelled(pixels(corner), brief(distance))),
  );
}

/** The unexplained share by step, on a logarithmic scale. */
export function drawCurve(points: readonly (readonly [step: number, fvu: number])[]): void {
  const canvas = element("curve", HTMLCanvasElement);
  const { clientWidth: width, clientHeight: height } = canvas;
  const plot = context(canvas, width * devicePixelRatio, height * devicePixelRatio);
  plot.scale(devicePixelRatio, devicePixelRatio);

  // What is NaN or off the scale runs along the top.
  const shown = (fvu: number) => (fvu < 1 ? Math.max(fvu, 1e-4) : 1);
  const least = points.reduce((least, [, fvu]) => Math.min(least, shown(fvu)), 0.1) / 1.2;
  const y = (fvu: number) => 8 + ((height - 16) * Math.log(shown(fvu))) / Math.log(least);
  Object.assign(plot, { font: "11px system-ui", textBaseline: "middle", fillStyle: "#888" });
  const margin = plot.measureText("100%").width + 8;
  for (const level of [1, 0.3, 0.1, 0.03, 0.01, 0.001].filter((level) => level >= least)) {
    plot.globalAlpha = 1;
    plot.fillText(`${100 * level}%`, 0, y(level));
    plot.globalAlpha = 0.25;
    plot.fillRect(margin, y(level), width, 1);
  }
  Object.assign(plot, { globalAlpha: 1, lineWidth: 2, lineJoin: "round" });
  plot.strokeStyle = getComputedStyle(canvas).color;
  const [first = 0, last = 0] = [points[0]?.[0], points.at(-1)?.[0]];
  const x = (step: number) =>
    margin + ((width - margin) * (step - first)) / Math.max(last - first, 1);
  for (const [step, fvu] of points) plot.lineTo(x(step), y(fvu));
  plot.stroke();
}
