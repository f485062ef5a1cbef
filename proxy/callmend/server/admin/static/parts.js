// What the list, the queue and the detail of a call have in common.

import { el, foreign } from "./dom.js";
import { oneLine } from "./json.js";
import { summary } from "./values.js";
import { OUTCOMES, causeInWords } from "./words.js";

export const badge = (outcome) => el(`span.badge.${outcome}`, OUTCOMES[outcome]);
export const passed = (call) => call.outcome === "valid" || call.outcome === "repaired";

/** Those that have a value. */
export function facts(named) {
  const known = Object.entries(named).filter(([, value]) => value);
  return el("dl.facts", known.map(([name, value]) => el("div", el("dt", name), el("dd", foreign(value)))));
}

/** A caller's attributes, such as `tenant=acme, role=support`. */
export function attributes(named = {}) {
  const shown = (value) => (typeof value === "string" && /^[\w.@-]+$/.test(value) ? value : oneLine(value));
  return Object.entries(named).map(([name, value]) => `${name}=${shown(value)}`).join(", ");
}

/** Why a call did not pass, or else nothing. */
export function whyNot(call) {
  if (call.problems.length) return call.outcome === "rejected" ? "It was invalid, and no attempt was left." : "";
  if (passed(call) || call.execution) return "";
  // The message of a withheld call may be about its own verdict, and not about what held it back.
  if (call.outcome === "withheld") return causeInWords(call.reason) || call.message || call.reason;
  return call.message || causeInWords(call.reason) || call.reason;
}

/** What became of a call, in one line. For a call that simply passed, its arguments. */
export function story(call) {
  const parts = [whyNot(call)];
  for (const { path, expected, got } of call.problems) parts.push(`${path && `${path}: `}expected ${expected}, got ${got}`);
  parts.push([...new Set(call.repairs.map((repair) => repair.rule))].join(", "));
  if (call.shadow) parts.push(`shadow: ${call.shadow}`);
  if (call.approver) parts.push(`${call.approval} by ${call.approver}`);
  if (call.execution) parts.push(`executed: ${call.execution}`);
  return parts.filter(Boolean).join(" · ") || summary(call.arguments ?? {});
}
