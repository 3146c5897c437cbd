// The training panel's optimizer and sliders.

import { element, setText } from "./dom.js";
import type { Controls } from "./messages.js";

type Settings = Omit<Controls, "paused">;

/** The logarithm of a learning rate that suits each rule here. */
const RATES: Record<Controls["rule"], number> = {
  adam: -2,
  adamw: -2,
  sgd: -1,
  adagrad: -1,
  lamb: -1.5,
  lion: -3,
  rmsprop: -2.5,
};

const rule = element("rule", HTMLSelectElement);
const [lr, top] = [element("lr", HTMLInputElement), element("top", HTMLInputElement)];

export function settings(): Settings {
  return {
    rule: rule.value as Settings["rule"],
    lr: 10 ** lr.valueAsNumber,
    top: top.valueAsNumber,
  };
}

export function setSettings(given: Settings): void {
  [rule.value, lr.valueAsNumber, top.valueAsNumber] = [given.rule, Math.log10(given.lr), given.top];
  showValues();
}

export function onSettings(changed: () => void): void {
  lr.oninput = top.oninput = () => {
    showValues();
    changed();
  };
  rule.onchange = () => {
    setSettings({ ...settings(), lr: 10 ** RATES[settings().rule] });
    changed();
  };
  showValues();
}

export function isRash({ rule, lr }: Settings): boolean {
  return Math.log10(lr) > RATES[rule] + 0.55;
}

/** The same, at half the least of their rate, the usual one, and any that has just failed. */
export function safer(good: Settings, failed: Settings): Settings {
  const rates = [good.lr, 10 ** RATES[good.rule], failed.rule === good.rule ? failed.lr : Infinity];
  return { ...good, lr: Math.min(...rates) / 2 };
}

export function inWords(): string {
  const { lr, top } = settings();
  const atoms = `${top} ${top === 1 ? "atom" : "atoms"} per patch`;
  return `${rule.selectedOptions[0]?.text}, ${atoms} and a lower learning rate of ${lr.toPrecision(2)}`;
}

function showValues(): void {
  lr.ariaValueText = settings().lr.toPrecision(2);
  setText("lr-text", lr.ariaValueText);
  setText("top-text", top.value);
}
