// The approval queue. A card shows all of the arguments above its buttons.

import { get, post } from "./api.js";
import { $, el, fill, foreign } from "./dom.js";
import { write } from "./json.js";
import { facts, json } from "./parts.js";
import { clock, several } from "./words.js";

const LINGER_MS = 6000;
const MOST_SHOWN = 500_000; // characters; more could freeze the page, and the rest of the queue with it
const queue = $("queue");
const approver = $("approver").querySelector("input");
const cards = new Map();

approver.value = localStorage.getItem("approver") ?? "";
approver.oninput = () => localStorage.setItem("approver", approver.value);

export async function refreshApprovals() {
  const { data } = await get("approvals");
  for (const approval of data) if (!cards.has(approval.id)) cards.set(approval.id, newCard(approval));
  const pending = new Set(data.map((approval) => approval.id));
  for (const [id, card] of cards) {
    const gone = !pending.has(id) && !card.controls.disabled;
    if (gone) settle(card, "withheld", "No longer pending: it was answered elsewhere, or it expired.");
    // An answered card keeps its place for a while, so that a second click cannot land on the next one.
    if (card.settled && Date.now() > card.settled + LINGER_MS && !queue.matches(":hover")) {
      card.node.remove();
      cards.delete(id);
    }
  }
  count();
}

function count() {
  const waiting = [...cards.values()].filter((card) => !card.settled).length;
  document.title = waiting ? `(${waiting}) callmend` : "callmend";
  $("approver").hidden = !cards.size;
  fill($("waiting"), waiting && String(waiting));
  fill($("queue-note"), waiting ? `${several(waiting, "call")} waiting` : "No call waits for a person.");
}

function newCard(approval) {
  const reason = el("input", { maxLength: 2000, ariaLabel: "Reason", placeholder: "Reason, if you deny" });
  const button = (name, decision, text) => el(name, { onclick: () => decide(card, approval, decision, reason.value) }, text);
  const fits = write(approval.arguments).length <= MOST_SHOWN;
  const approve = fits && button("button.primary", "approve", "Approve");
  const controls = el("fieldset", reason, button("button", "deny", "Deny"), approve);
  const status = el("p.status", { role: "status", tabIndex: -1 });
  const { user, caller, model, rule } = approval;
  const node = el(
    "article.card",
    { ariaLabel: `Approval ${approval.id}` },
    el("header", el("h3", foreign(approval.tool)), el("span.note", foreign(approval.message))),
    fits ? json(approval.arguments) : tooLarge(approval),
    facts({ User: user, Caller: caller, Model: model, Rule: rule, Expires: clock(approval.expires) }),
    el("footer", controls, status),
  );
  const card = { node, controls, status, settled: 0 };
  queue.append(node);
  return card;
}

function tooLarge({ id }) {
  const commands = el("pre", `callmend approvals list\ncallmend approvals approve ${id}`);
  return [el("p.fault", "The arguments are too large to show here. Read and approve them in a terminal."), commands];
}

async function decide(card, approval, decision, reason) {
  card.controls.disabled = true;
  try {
    await post(`approvals/${approval.id}`, { decision, reason, approver: approver.value.trim() || "dashboard" });
    settle(card, ...(decision === "approve" ? ["valid", "Approved."] : ["rejected", "Denied."]));
  } catch (error) {
    card.controls.disabled = false;
    if ([404, 409].includes(error.status)) settle(card, "withheld", error.message);
    else fill(card.status, el("span.fault", `${error.message} Your answer may not have arrived.`));
  }
  card.status.focus({ preventScroll: true });
  count();
}

function settle(card, colour, text) {
  card.settled = Date.now();
  card.controls.disabled = true;
  card.node.classList.add("settled", colour);
  fill(card.status, text);
}
