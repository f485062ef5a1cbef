// The totals by tool, by model and by cause. A name leads to its calls.

import { showCallsOf } from "./calls.js";
import { $, el, fill, foreign } from "./dom.js";
import { OUTCOMES, number, share, sum } from "./words.js";

const ROWS = 6;
const LUMPED = ["(other)", "(not offered)"];
const opened = new Set();

export function showTables(totals) {
  const show = (id, rows, wrap, none) => {
    const toggle = () => {
      if (!opened.delete(id)) opened.add(id);
      showTables(totals);
    };
    const words = opened.has(id) ? "Show fewer" : `Show all ${number(rows.length)}`;
    const more = rows.length > ROWS && el("button.link.more", { name: "more", onclick: toggle }, words);
    fill($(id), rows.length ? [wrap(opened.has(id) ? rows : rows.slice(0, ROWS)), more] : el("p.empty", none));
  };
  const byName = (id, field, extra) => {
    show(id, largestFirst(totals[id]), (rows) => table(field, rows, extra));
    fill($(`${id}-seen`), Object.keys(totals[id]).map((value) => !LUMPED.includes(value) && el("option", { value })));
  };
  byName("tools", "tool", {});
  byName("models", "model", { "re-ask tokens": (name) => sum(totals.tokens[name]) });
  show("repairs", byCause(totals.repairs), (rows) => causes(rows, "repaired"), "No call needed a repair.");
  show("problems", byCause(totals.problems), (rows) => causes(rows, "reasked"), "No call was sent back.");
  show("rejections", byCause(totals.rejections), (rows) => causes(rows, "rejected"), "No call was rejected.");
}

const largestFirst = (rows) => Object.entries(rows).sort(([, a], [, b]) => sum(b) - sum(a));

function byCause(tools) {
  const rows = Object.entries(tools).flatMap(([tool, row]) => Object.entries(row).map((cell) => [tool, ...cell]));
  return rows.sort((a, b) => b[2] - a[2]);
}

function link(name, filters) {
  if (LUMPED.includes(name)) return el("span.note", name);
  return el("button.link", { name: JSON.stringify(filters), onclick: () => showCallsOf(filters) }, foreign(name));
}

function table(field, rows, extra) {
  const counted = Object.keys(OUTCOMES).slice(1, 4);
  const headings = [field, "calls", "valid", ...counted.map((outcome) => OUTCOMES[outcome]), ...Object.keys(extra)];
  const cell = (count) => el(count ? "td" : "td.note", number(count));
  const row = ([name, counts]) => {
    const mix = Object.keys(OUTCOMES).map((key) => counts[key] && el(`i.${key}`, { style: { flexGrow: counts[key] } }));
    return el(
      "tr",
      el("th", { scope: "row" }, link(name, { [field]: name }), el("div.mix", mix)),
      cell(sum(counts)),
      el("td", share(counts.valid, sum(counts))),
      counted.map((outcome) => cell(counts[outcome])),
      Object.values(extra).map((count) => cell(count(name))),
    );
  };
  const head = el("thead", el("tr", headings.map((heading) => el("th", { scope: "col" }, heading))));
  return el("table", head, el("tbody", rows.map(row)));
}

function causes(rows, outcome) {
  const item = ([tool, cause, count]) => {
    const bar = el("i", { style: { width: `${(100 * count) / rows[0][2]}%` } });
    return el("li", el("code", cause), link(tool, { tool, outcome }), el("b", number(count)), el("div.mix", bar));
  };
  return el("ol.causes", rows.map(item));
}
