// A picture as rows: patches of colour, each less its own brightness.

export const SIDE = 256;
export const PATCH = 8;
export const WIDTH = 3 * PATCH * PATCH;
/** The patches along a side, when they do not overlap. */
export const TILES = SIDE / PATCH;

/** The places along a side at which a patch can start. */
export const PLACES = SIDE - PATCH + 1;

export type Corner = readonly [x: number, y: number];

export const tiles: readonly Corner[] = Array.from({ length: TILES * TILES }, (_, tile) => [
  (tile % TILES) * PATCH,
  Math.floor(tile / TILES) * PATCH,
]);

/** Patches from all over the picture, at every offset from the tiles. */
export const spread: readonly Corner[] = Array.from({ length: 23 * 23 }, (_, at) => [
  (at % 23) * 11,
  Math.floor(at / 23) * 11,
]);

/** Where each of a patch's numbers is among a picture's bytes, counted from the patch's corner. */
const offsets = Int32Array.from({ length: WIDTH }, (_, i) => {
  const pixel = Math.floor(i / 3);
  return 4 * (Math.floor(pixel / PATCH) * SIDE + (pixel % PATCH)) + (i % 3);
});

export function randomCorners(count: number): Corner[] {
  const anywhere = () => Math.floor(Math.random() * PLACES);
  return Array.from({ length: count }, () => [anywhere(), anywhere()]);
}

export function cut({ data }: ImageData, corners: readonly Corner[]) {
  const rows = new Float32Array(corners.length * WIDTH);
  const brightness = corners.map(([x, y], patch) => {
    const [row, corner] = [rows.subarray(patch * WIDTH), 4 * (y * SIDE + x)];
    let sum = 0;
    for (let i = 0; i < WIDTH; i++) sum += row[i] = (data[corner + (offsets[i] ?? 0)] ?? 0) / 255;
    for (let i = 0; i < WIDTH; i++) row[i] = (row[i] ?? 0) - sum / WIDTH;
    return sum / WIDTH;
  });
  return { rows, brightness };
}

/** Whether so few of its patches differ from the next that many batches would be all alike. */
export function isFlat(picture: ImageData): boolean {
  const { rows } = cut(picture, spread);
  const differs = (patch: number) =>
    rows
      .subarray(patch * WIDTH, (patch + 1) * WIDTH)
      .some((x, i) => Math.abs(x - (rows[(patch + 1) * WIDTH + i] ?? x)) > 0.01);
  return spread.filter((_, patch) => differs(patch)).length < spread.length / 100;
}

/** The picture whose tiles these are. */
export function paste(rows: Float32Array, brightness: readonly number[]): ImageData {
  const picture = new ImageData(SIDE, SIDE);
  picture.data.fill(255);
  tiles.forEach(([x, y], tile) => {
    offsets.forEach((offset, i) => {
      const value = (rows[tile * WIDTH + i] ?? 0) + (brightness[tile] ?? 0);
      picture.data[4 * (y * SIDE + x) + offset] = 255 * value;
    });
  });
  return picture;
}
