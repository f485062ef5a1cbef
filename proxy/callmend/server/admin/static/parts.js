// What the list, the queue and the detail of a call have in common.

import { tokens } from "./diff.js";
import { el, foreign } from "./dom.js";
import { write } from "./json.js";
import { OUTCOMES } from "./words.js";

export const badge = (outcome) => el(`span.badge.${outcome}`, OUTCOMES[outcome]);

/** Each token stands apart, so that right-to-left text cannot change places with its neighbours. */
export function code(parts, change) {
  const shown = ({ text, changed }) => (changed ? el(change, text) : /[^\0-\x7f]/.test(text) ? foreign(text) : text);
  return el("pre", parts.map(shown));
}

export const json = (value) => code(tokens(write(value)));

/** Those that have a value. */
export function facts(named) {
  const known = Object.entries(named).filter(([, value]) => value);
  return el("dl.facts", known.map(([name, value]) => el("div", el("dt", name), el("dd", value))));
}

/** What became of a call, in one line. */
export function story(call) {
  const parts = call.problems.map(({ path, expected, got }) => `${path && `${path}: `}expected ${expected}, got ${got}`);
  if (!parts.length && !passed(call) && !call.execution) parts.push(call.message || call.reason);
  parts.push([...new Set(call.repairs.map((repair) => repair.rule))].join(", "));
  if (call.shadow) parts.push(`shadow: ${call.shadow}`);
  if (call.approval === "approved") parts.push(`approved by ${call.approver}`);
  if (call.execution) parts.push(`executed: ${call.execution}`);
  return parts.filter(Boolean).join(" · ");
}

export const passed = (call) => call.outcome === "valid" || call.outcome === "repaired";
