// Whether training is undoing the model, and the last state of it that was good.

import type { Frame } from "./messages.js";

/** A run has to stay bad for this many steps, since a change of optimizer upsets it for a few. */
const PATIENCE = 10;
/** A model that leaves more than this unexplained is no use. */
const USELESS = 0.9;

export class Health {
  #good: Frame | undefined;
  /** The least unexplained share since the atoms per patch last changed, and their number. */
  #best = Infinity;
  #top: number | undefined;
  /** The step at which it was first seen to be bad, if it has been ever since. */
  #badSince: number | undefined;
  #isWrecked = false;

  get isWrecked(): boolean {
    return this.#isWrecked;
  }

  get lastGood(): Frame | undefined {
    return this.#good;
  }

  /** Takes each frame in turn. `isRash` says that its learning rate was well above the usual one. */
  follow(frame: Frame, isRash: boolean): void {
    const { fvu, step, controls } = frame;
    if (controls.top !== this.#top) [this.#best, this.#top] = [Infinity, controls.top];
    // With no best to fall short of, only a suspect run is judged.
    const isSuspect = isRash || this.#badSince !== undefined;
    const limit = Math.min(1.5 * this.#best + 0.05, isSuspect ? USELESS : Number.MAX_VALUE);
    const isBad = step > 0 && !(fvu <= limit);
    this.#badSince = isBad ? (this.#badSince ?? step) : undefined;
    const isLasting = step - (this.#badSince ?? step) >= PATIENCE;
    this.#isWrecked = isBad && (this.#isWrecked || isLasting || (isRash && !(fvu < 2)));

    const bar = this.#best < Infinity ? 1.15 * this.#best + 0.005 : isRash ? 0 : USELESS;
    if (step === 0 || (!isBad && fvu <= bar)) {
      [this.#good, this.#best] = [frame, Math.min(this.#best, fvu)];
    }
  }

  /** Forgets all that came after the last good frame. */
  rewind(): void {
    [this.#badSince, this.#isWrecked] = [undefined, false];
  }
}
