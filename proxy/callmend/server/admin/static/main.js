// Signs in, and keeps each part of the page up to date.

import { onAddressChange } from "./address.js";
import { get, token } from "./api.js";
import { refreshApprovals, showApprover } from "./approvals.js";
import { loadOlder, refreshCalls } from "./calls.js";
import { showOpenCall } from "./detail.js";
import { $, fill } from "./dom.js";
import { choosePeriod, refreshOverview } from "./overview.js";

const LONGEST_REST_MS = 15_000;
const troubles = new Map();
let me = null; // who the token stands for, once the server has taken it
let refused = false;

/** Runs one part's work, and says on the page why it failed. */
async function attempt(work) {
  const sent = token.get();
  troubles.delete(loadOlder); // not repeated by itself, so it would never clear
  try {
    await work();
    troubles.delete(work);
  } catch (error) {
    if (error.status !== 401) troubles.set(work, `${error.message} What you see may be out of date.`);
    else if (sent === token.get()) askForToken();
  }
  fill($("trouble"), [...troubles.values()][0]);
}

function showParts() {
  $("sign-in").hidden = !refused;
  for (const part of document.querySelectorAll(".signed-in")) part.hidden = me === null;
  for (const part of document.querySelectorAll(".admin-only")) part.hidden = !me?.admin;
}

function askForToken() {
  me = null;
  refused = true;
  troubles.clear();
  showParts();
  fill($("refusal"), token.get() && "That token is not this server's.");
  $("sign-in").token.focus();
}

/** The queue is drawn before the record, so that it does not push the record down. */
async function start() {
  me = await get("me");
  showApprover(me);
  $("record").hidden = true;
  await attempt(refreshApprovals);
  showParts();
  if (!me?.admin) return;
  await attempt(choosePeriod);
  troubles.delete(choosePeriod);
  refreshRecord();
  showOpenCall();
}

function refreshRecord() {
  attempt(refreshOverview);
  attempt(refreshCalls);
}

function signIn(given) {
  token.set(given);
  me = null;
  refused = false;
  attempt(start);
}

/** The link that `callmend serve` prints ends in the token. It is taken out of the address at once. */
function followLink() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked !== null) history.replaceState(null, "", location.pathname + location.search);
  return linked;
}

/** `restFactor` spaces out slow work, such as a month of totals, since the server also has calls to check. */
async function repeat(work, ms, isDue, restFactor = 0) {
  let took = 0;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, Math.min(Math.max(ms, took * restFactor), LONGEST_REST_MS)));
    const started = Date.now();
    if (isDue()) await attempt(work);
    took = Date.now() - started;
  }
}

window.onhashchange = () => {
  const linked = followLink();
  if (linked) signIn(linked);
};
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn(event.target.token.value);
  event.target.reset();
};
$("older").onclick = () => attempt(loadOlder);
onAddressChange((filtersChanged) => {
  if (!me?.admin) return;
  if (filtersChanged) refreshRecord();
  showOpenCall();
});

const known = followLink() || token.get();
if (known) signIn(known);
else askForToken();

// A hidden tab keeps only the number of waiting calls in its title up to date.
const showsRecord = () => me?.admin && !document.hidden;
repeat(start, 2000, () => troubles.has(start));
repeat(refreshApprovals, 2000, () => me !== null);
repeat(refreshCalls, 2000, showsRecord);
repeat(refreshOverview, 5000, showsRecord, 10);
