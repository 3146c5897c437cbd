import { isFlat, PATCH, SIDE } from "./patches.js";

function draw(paint: (context: OffscreenCanvasRenderingContext2D) => void): ImageData {
  const context = new OffscreenCanvas(SIDE, SIDE).getContext("2d", { willReadFrequently: true });
  if (!context) throw new Error("this browser cannot draw");
  context.fillStyle = "#fff";
  context.fillRect(0, 0, SIDE, SIDE);
  paint(context);
  return context.getImageData(0, 0, SIDE, SIDE);
}

/**
 * The middle square of a photo or an SVG drawing, on white, and the size of the whole. If it cannot
 * be learnt from, this rejects with the rest of a sentence about the file.
 */
export async function fromFile(file: Blob) {
  const photo = Object.assign(new Image(), { src: URL.createObjectURL(file) });
  let opened;
  try {
    await photo.decode();
    // A drawing need not have a size.
    const [width, height] = [photo.naturalWidth || SIDE, photo.naturalHeight || SIDE];
    const [across, down] = [width, height].map(
      (side) => (side * SIDE) / Math.min(width, height),
    ) as [number, number];
    const pixels = draw((context) => {
      context.imageSmoothingQuality = "high";
      context.drawImage(photo, (SIDE - across) / 2, (SIDE - down) / 2, across, down);
    });
    opened = { pixels, width, height };
  } catch (cause) {
    throw new Error("is not a picture that this browser can read", { cause });
  } finally {
    URL.revokeObjectURL(photo.src);
  }

  const { pixels, width, height } = opened;
  if (Math.min(width, height) < PATCH) {
    throw new Error(`is ${width}×${height}, which is smaller than one patch of ${PATCH}×${PATCH}`);
  }
  if (isFlat(pixels)) {
    const where = width === height ? "" : " in its middle square";
    throw new Error(`is too flat or transparent${where} to learn anything from`);
  }
  return opened;
}

/** Flowers, whose petals have edges at every angle. */
export function builtIn(): ImageData {
  let seed = 7;
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  return draw((context) => {
    const oval = (colour: string, x: number, y: number, long: number, short: number, angle = 0) => {
      context.fillStyle = colour;
      context.beginPath();
      context.ellipse(x, y, long, short, angle, 0, 2 * Math.PI);
      context.fill();
    };
    const hsl = (...[hue, saturation, light]: number[]) =>
      `hsl(${String(hue)} ${String(saturation)}% ${String(light)}%)`;

    oval(hsl(150, 40, 12), 0, 0, 2 * SIDE, 2 * SIDE);
    for (let leaf = 0; leaf < 110; leaf++) {
      const green = hsl(100 + 60 * random(), 38, 14 + 24 * random());
      oval(green, SIDE * random(), SIDE * random(), 34, 9, Math.PI * random());
    }
    [45, 345, 20, 280, 205, 50, 330, 10, 0].forEach((hue, flower) => {
      const [x, y] = [flower % 3, Math.floor(flower / 3)].map(
        (cell) => ((cell + 0.2 + 0.6 * random()) * SIDE) / 3,
      ) as [number, number];
      const [size, petals] = [15 + 9 * random(), 7 + Math.floor(5 * random())];
      for (let petal = 0; petal < petals; petal++) {
        const angle = (2 * Math.PI * petal) / petals + flower;
        const colour = hsl(hue, hue ? 75 : 0, (hue ? 58 : 80) + 18 * random());
        oval(colour, x + size * Math.cos(angle), y + size * Math.sin(angle), size, size / 3, angle);
      }
      oval(hsl(30, 70, 22), x, y, size / 2, size / 2);
    });
  });
}
