// What the page keeps while the visitor reads the manual. It lasts as long as the tab.

import { strFromU8, strToU8 } from "fflate";

/** Gives what was kept under this name, and keeps what `now` gives whenever the page is left. */
export function remember<T>(name: string, now: () => T): T | undefined {
  // A release that keeps other things must not read these.
  const key = `wgfuse ${import.meta.url} ${name}`;
  addEventListener("pagehide", () => {
    quietly(() => {
      sessionStorage.removeItem(key);
      sessionStorage.setItem(key, JSON.stringify(now(), packed));
    });
  });
  return quietly(() => JSON.parse(sessionStorage.getItem(key) ?? "", unpacked) as T);
}

/** There may be nothing kept, or the visitor may have forbidden storage. */
function quietly<T>(attempt: () => T): T | undefined {
  try {
    return attempt();
  } catch {
    return undefined;
  }
}

function packed(_: string, value: unknown): unknown {
  return value instanceof Uint8Array ? { base64: btoa(strFromU8(value, true)) } : value;
}

function unpacked(_: string, value: { base64?: string } | null): unknown {
  return value?.base64 === undefined ? value : strToU8(atob(value.base64), true);
}
