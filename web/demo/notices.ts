// What has gone wrong. Each cause has one notice, until the visitor dismisses it or the cause is gone.

import { element } from "./dom.js";

type Cause = "picture" | "training" | "search";

export interface Remedy {
  id: string;
  label: string;
  apply: () => void;
}

const area = element("problem", HTMLElement);
const shown = new Map<Cause, HTMLElement>();

function button(textContent: string, onclick: () => void): HTMLButtonElement {
  return Object.assign(document.createElement("button"), { type: "button", textContent, onclick });
}

export function showNotice(cause: Cause, text: string, remedy?: Remedy): void {
  clearNotice(cause);
  const notice = Object.assign(document.createElement("div"), { className: "notice" });
  notice.append(Object.assign(document.createElement("span"), { textContent: text }));
  if (remedy) {
    const { id, label, apply } = remedy;
    notice.append(Object.assign(button(label, apply), { id, className: "primary" }));
  }
  notice.append(button("Dismiss", () => clearNotice(cause)));
  shown.set(cause, notice);
  area.hidden = false;
  area.append(notice);
}

export function clearNotice(cause: Cause): void {
  shown.get(cause)?.remove();
  shown.delete(cause);
  area.hidden = shown.size === 0;
}
