// Numbers as text that fits its place, however large they are.

export const NONE = "–";

export function percent(share: number): string {
  if (!(share < 9.995)) return ">999%";
  return `${(100 * share).toFixed(share < 1 ? 1 : 0)}%`;
}

export function count(whole: number): string {
  const short = { notation: "compact", maximumSignificantDigits: 3 } as const;
  return whole.toLocaleString("en", whole < 1e5 ? {} : short);
}

/** At most five characters, for a number that is not negative. */
export function brief(value: number): string {
  if (!Number.isFinite(value)) return "∞";
  if (value >= 9999.5) return value.toExponential(0).replace("+", "");
  return value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
}
