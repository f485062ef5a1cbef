// Signs in, and keeps each part of the page up to date.

import { token } from "./api.js";
import { refreshApprovals } from "./approvals.js";
import { loadOlder, refreshCalls } from "./calls.js";
import { $, fill } from "./dom.js";
import { refreshOverview } from "./overview.js";

const EVERY_MS = new Map([[refreshApprovals, 2000], [refreshCalls, 2000], [refreshOverview, 5000]]);
const troubles = new Map();
let refused = false;
let typing;

/** Runs one part's work, and says on the page why it failed. */
async function attempt(work) {
  const sent = token.get();
  troubles.delete(loadOlder); // not repeated by itself, so it would never clear
  try {
    await work();
    troubles.delete(work);
    if (!refused) showSignedIn(true);
  } catch (error) {
    if (error.status !== 401) troubles.set(work, `${error.message} What you see may be out of date.`);
    else if (sent === token.get()) askForToken();
  }
  fill($("trouble"), [...troubles.values()][0]);
}

function showSignedIn(signedIn) {
  $("sign-in").hidden = signedIn;
  for (const part of document.querySelectorAll(".signed-in")) part.hidden = !signedIn;
}

function askForToken() {
  refused = true;
  troubles.clear();
  showSignedIn(false);
  fill($("refusal"), token.get() && "That token is not this server's.");
  $("sign-in").token.focus();
}

function signIn(given) {
  token.set(given);
  refused = false;
  for (const work of EVERY_MS.keys()) attempt(work);
}

/** The link that `callmend serve` prints ends in the token. It is taken out of the address at once. */
function followLink() {
  const linked = new URLSearchParams(location.hash.slice(1)).get("token");
  if (linked !== null) history.replaceState(null, "", location.pathname + location.search);
  return linked;
}

async function repeat(work, ms) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, ms));
    // A hidden tab keeps only the number of waiting calls in its title up to date.
    if (!refused && (!document.hidden || work === refreshApprovals)) await attempt(work);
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
$("period").onchange = () => attempt(refreshOverview);
$("older").onclick = () => attempt(loadOlder);
$("filters").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => attempt(refreshCalls), 150);
};

const known = followLink() || token.get();
if (known) signIn(known);
else askForToken();
for (const [work, ms] of EVERY_MS) repeat(work, ms);
