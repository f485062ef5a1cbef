// The headline figures.

import { $, el, fill } from "./dom.js";
import { number, several, share, sum } from "./words.js";

export function showTiles({ outcomes, retried, reasks, tokens, tools, models }) {
  const calls = sum(outcomes);
  const passed = outcomes.valid + outcomes.repaired;
  const lastTries = calls - retried;
  const corrected = sum(Object.values(reasks).map((row) => row.corrected ?? 0));
  const kinds = (table, noun) => several(Object.keys(table).length, noun);
  fill(
    $("tiles"),
    tile("Tool calls", number(calls), `${kinds(tools, "tool")}, ${kinds(models, "model")}`),
    tile("Valid as written", share(outcomes.valid, calls), `${number(outcomes.valid)} of ${several(calls, "call")}`),
    tile("Passed in the end", share(passed, lastTries), `${number(passed)} of ${number(lastTries)}, retries counted once`),
    tile("Tokens on re-asks", number(total(tokens)), `${several(total(reasks), "re-ask")}, ${number(corrected)} corrected`),
  );
}

const total = (table) => sum(Object.values(table).map(sum));
const tile = (name, figure, note) => el("div.card", el("dt", name), el("dd.figure", figure), el("dd.note", note));
