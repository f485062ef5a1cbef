// The totals of the chosen period.

import { get } from "./api.js";
import { showChart } from "./chart.js";
import { $, el, fill } from "./dom.js";
import { showTables } from "./tables.js";
import { showTiles } from "./tiles.js";
import { sum } from "./words.js";

const period = $("period");
let settled = false;

export async function refreshOverview() {
  if (!settled) await choosePeriod();
  const seconds = period.value;
  const totals = await get("totals", { seconds });
  if (seconds !== period.value) return;
  const any = sum(totals.outcomes) > 0;
  $("totals").hidden = !any;
  $("no-totals").hidden = any;
  if (any) for (const show of [showTiles, showChart, showTables]) show(totals);
  else fill($("no-totals"), (await get("calls", { limit: 1 })).data.length ? quiet() : welcome());
}

/** A day, unless all of its calls are so recent that they would stand in one or two bars. */
async function choosePeriod() {
  const count = async (seconds) => sum((await get("totals", { seconds })).outcomes);
  const day = await count(86400); // first, since calls keep coming
  const seconds = (await count(3600)) < day ? 86400 : (await count(900)) < day ? 3600 : 900;
  if (!settled) period.value = seconds;
  settled = true;
}

period.addEventListener("change", () => (settled = true));

const quiet = () => [el("h2", "No tool calls in this period"), el("p", "There are older ones: choose a longer period.")];

const welcome = () => [
  el("h2", "No tool calls yet"),
  el("p", "Point your application at callmend. Each call that its model makes will appear here."),
  el("pre", `export OPENAI_BASE_URL=${location.origin}/v1\nexport ANTHROPIC_BASE_URL=${location.origin}`),
  el("p", "To see this page with sample traffic, run ", el("code", "callmend demo --serve"), "."),
];
