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
    this.change("lrFactor", factor);
  }

  setLr(lr: number, group = "default"): void {
    this.change("lr", [group, lr]);
  }

  /**
   * The group keeps its moments if only the rule's settings change, and among Adam, AdamW and LAMB.
   * It starts afresh after any other change, or if SGD gains or loses its momentum.
   */
  setRule(rule: Rule, group = "default"): void {
    this.change("rule", [group, rule]);
  }

  setColumnScales(scales: readonly number[], group = "default"): void {
    this.change("columnScales", [group, scales]);
  }

  setClipNorm(limit: number | null): void {
    this.change("clipNorm", limit);
  }

  setLossScale(scale: LossScale): void {
    this.change("lossScale", policy(scale));
  }

  setFrozen(tensors: readonly string[], frozen: boolean): void {
    this.change("frozen", [tensors, frozen]);
  }

  /** @internal */
  protected change(setting: string, value: unknown): void {
    this.raw.change(json(setting, value));
  }
}
