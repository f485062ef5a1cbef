// Numbers, times and outcomes, as the page words them.

export const OUTCOMES = {
  valid: "valid",
  repaired: "repaired",
  reasked: "re-asked",
  rejected: "rejected",
  withheld: "withheld",
};

export const sum = (counts) => Object.values(counts ?? {}).reduce((total, count) => total + count, 0);
export const number = (count) => (count ?? 0).toLocaleString("en");
export const several = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Only all of them is 100%. */
export const share = (part = 0, whole) =>
  part === whole ? (whole ? "100%" : "–") : `${Math.min(99.9, (100 * part) / whole).toFixed(1)}%`;

export const moment = (seconds, parts) => new Date(seconds * 1000).toLocaleString(undefined, parts);
export const DAY = { month: "short", day: "numeric" };
export const MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

export function clock(seconds) {
  const today = new Date(seconds * 1000).toDateString() === new Date().toDateString();
  return moment(seconds, today ? { ...MINUTE, second: "2-digit" } : { ...DAY, ...MINUTE });
}
