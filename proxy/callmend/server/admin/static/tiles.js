// The headline figures.

import { $, el, fill } from "./dom.js";
import { number, several, share, sum } from "./words.js";

export function showTiles({ outcomes, reasks, tokens, tools, models }) {
  const all = (table, key) => sum(Object.values(table).map((row) => (key ? (row[key] ?? 0) : sum(row))));
  const calls = sum(outcomes);
  const passed = outcomes.valid + outcomes.repaired;
  // A re-asked call that the model made again is one call. One that it gave up on did not pass.
  const meant = calls - Math.min(outcomes.reasked, all(reasks, "corrected") + all(reasks, "failed"));
  const kinds = (table, noun) => several(Object.keys(table).length, noun);
  fill(
    $("tiles"),
    tile("Tool calls", number(calls), `${kinds(tools, "tool")}, ${kinds(models, "model")}`),
    tile("Valid as written", share(outcomes.valid, calls), `${number(outcomes.valid)} of ${several(calls, "call")}`),
    tile("Passed in the end", share(passed, meant), `${number(passed)} of ${number(meant)}, a retried call counted once`),
    tile("Tokens on re-asks", number(all(tokens)), `${several(all(reasks), "re-ask")}, ${number(all(reasks, "corrected"))} corrected`),
  );
}

const tile = (name, figure, note) => el("div.card", el("dt", name), el("dd.figure", figure), el("dd.note", note));
