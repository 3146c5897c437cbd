import { json } from "./arguments.js";
import { Handle } from "./handle.js";
import { type LossScale, policy, type Rule } from "./options.js";

interface Changeable {
  free(): void;
  change(change: string): void;
}

/** An optimizer's settings. A change applies from the next step; one that throws changes nothing. */
export abstract class Settings<Raw extends Changeable = Changeable> extends Handle<Raw> {
  /** Multiplies every group's learning rate, in place of the last factor. */
  setLrFactor(factor: number): void {
    this.raw.change(json({ lrFactor: factor }));
  }

  setLr(lr: number, group = "default"): void {
    this.raw.change(json({ lr: [group, lr] }));
  }

  /** Adam, AdamW and LAMB take over one another's moments. Any other change restarts the group. */
  setRule(rule: Rule, group = "default"): void {
    this.raw.change(json({ rule: [group, rule] }));
  }

  setColumnScales(scales: readonly number[], group = "default"): void {
    this.raw.change(json({ columnScales: [group, scales] }));
  }

  setClipNorm(limit: number | null): void {
    this.raw.change(json({ clipNorm: limit }));
  }

  setLossScale(scale: LossScale): void {
    this.raw.change(json({ lossScale: policy(scale) }));
  }

  setSkipNonFinite(skip: boolean): void {
    this.raw.change(json({ skipNonFinite: skip }));
  }

  setZeroGradients(zero: boolean): void {
    this.raw.change(json({ zeroGradients: zero }));
  }

  setAverage(decay: number | null): void {
    this.raw.change(json({ average: decay }));
  }

  setFrozen(tensors: readonly string[], frozen: boolean): void {
    this.raw.change(json({ frozen: [tensors, frozen] }));
  }
}
