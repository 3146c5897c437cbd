// Whether training is undoing the model, and the last state of it that was good.

import type { Frame } from "./messages.js";

/** A run has to stay bad for this many steps, since a change of optimizer upsets it for a few. */
const PATIENCE = 10;

export class Health {
  #good: Frame | undefined;
  /** The least unexplained share, with as many atoms per patch as `#good` has. */
  #best = Infinity;
  /** The step at which it was first seen to be bad, if it has been ever since. */
  #badSince: number | undefined;
  #isWrecked = false;

  get isWrecked(): boolean {
    return this.#isWrecked;
  }

  get lastGood(): Frame | undefined {
    return this.#good;
  }

  /** Takes each frame in turn. `isRash` says that the learning rate is well above the usual one. */
  follow(frame: Frame, isRash: boolean): void {
    const { fvu, top, step } = frame;
    // Another number of atoms has another best, but must not pass a ruined model off as good.
    if (top !== this.#good?.top && this.#badSince === undefined) this.#best = Infinity;
    // A model that has learnt nothing has no best to fall short of.
    const limit = Math.min(1.5 * this.#best + 0.05, isRash ? 0.9 : Number.MAX_VALUE);
    const isBad = step > 0 && !(fvu <= limit);
    this.#badSince = isBad ? (this.#badSince ?? step) : undefined;
    this.#isWrecked = step - (this.#badSince ?? step) >= PATIENCE;
    if (!isBad && fvu <= 1.15 * this.#best + 0.005) {
      [this.#good, this.#best] = [frame, Math.min(this.#best, fvu)];
    }
  }

  /** Forgets all that came after the last good frame. */
  rewind(): void {
    [this.#badSince, this.#isWrecked] = [undefined, false];
  }
}
