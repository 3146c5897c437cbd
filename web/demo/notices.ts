// What has gone wrong, or been put right. Each cause has one notice, until the visitor dismisses it or the cause is gone.

import { element } from "./dom.js";

/** Each cause, with the control that gets the keyboard's focus if its notice goes while holding that. */
const HOMES = { picture: "choose", training: "pause", recovered: "pause", search: "haystack" };
type Cause = keyof typeof HOMES;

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
  const notice = Object.assign(document.createElement("div"), { className: `notice ${cause}` });
  notice.append(Object.assign(document.createElement("span"), { textContent: text }));
  if (remedy) {
    const { id, label, apply } = remedy;
    notice.append(Object.assign(button(label, apply), { id, className: "primary" }));
  }
  notice.append(button("Dismiss", () => clearNotice(cause)));
  shown.set(cause, notice);
  area.append(notice);
}

export function hasNotice(cause: Cause): boolean {
  return shown.has(cause);
}

export function clearNotice(cause: Cause): void {
  const notice = shown.get(cause);
  if (notice?.contains(document.activeElement)) {
    element(HOMES[cause], HTMLElement).focus({ preventScroll: true });
  }
  notice?.remove();
  shown.delete(cause);
}
