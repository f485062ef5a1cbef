// The live list of calls. Its filters are kept in the address, so that a view can be shared.

import { get } from "./api.js";
import { openCall } from "./detail.js";
import { $, el, foreign } from "./dom.js";
import { badge, story } from "./parts.js";
import { OUTCOMES, clock } from "./words.js";

const PAGE = 25;
const form = $("filters");
const list = $("list");
const fields = [...form.querySelectorAll("[name]")];

form.outcome.append(...Object.entries(OUTCOMES).map(([value, name]) => el("option", { value }, name)));
setFilters(Object.fromEntries(new URLSearchParams(location.search)));
let view = newView();

/** An answer that comes for an earlier view is dropped. */
function newView() {
  const filters = Object.fromEntries(fields.map((field) => [field.name, field.value.trim()]).filter(([, text]) => text));
  return { filters, calls: [], head: null, size: PAGE, more: false };
}

function setFilters(filters) {
  for (const field of fields) field.value = filters[field.name] ?? "";
}

export function showCallsOf(filters) {
  setFilters(filters);
  form.dispatchEvent(new Event("input"));
  $("calls").scrollIntoView();
  form.outcome.focus({ preventScroll: true });
}

export async function refreshCalls() {
  const asked = view;
  const { filters, head } = asked;
  if (head !== null && isHeld()) return;
  const answer = await get("calls", { ...filters, limit: PAGE, ...(head === null ? {} : { after: head }) });
  if (asked !== view || head !== view.head || (head !== null && isHeld())) return;
  const fresh = new Set(answer.data.map((call) => call.id));
  const gap = answer.data.length === PAGE; // others may lie between these and what is shown
  const calls = [...answer.data, ...(gap ? [] : view.calls.filter((call) => !fresh.has(call.id)))];
  Object.assign(view, { head: answer.head, more: view.more || gap || calls.length > view.size });
  show(calls.slice(0, view.size));
}

export async function loadOlder() {
  const [asked, last] = [view, view.calls.at(-1)];
  const { data } = await get("calls", { ...view.filters, limit: PAGE, before: last.seq });
  if (asked !== view || !view.calls.includes(last)) return;
  const kept = view.calls.slice(0, view.calls.indexOf(last) + 1);
  Object.assign(view, { size: kept.length + PAGE, more: data.length === PAGE });
  show([...kept, ...data]);
}

/** Rows do not move from under the pointer or the keyboard. */
function isHeld() {
  const pointed = matchMedia("(hover: hover)").matches && list.matches(":hover");
  const inUse = pointed || $("detail").open || list.querySelector(":focus-visible") !== null;
  $("held").textContent = inUse && $("live").checked ? "Paused while you are in the list" : "";
  return inUse || !$("live").checked;
}

function show(calls) {
  view.calls = calls;
  const rows = calls.map((call) => (call.row ??= row(call)));
  for (const old of [...list.children]) if (!rows.includes(old)) old.remove();
  rows.forEach((item, index) => list.children[index] === item || list.insertBefore(item, list.children[index] ?? null));
  $("older").hidden = !view.more;
  $("no-calls").hidden = calls.length > 0;
  const filtered = Object.keys(view.filters).length > 0;
  $("no-calls").textContent = filtered ? "No call matches. Filters match whole values." : "Calls appear here as they are made.";
}

function row(call) {
  const cells = [
    el("time.note", clock(call.at)),
    badge(call.outcome),
    el("b", foreign(call.tool.slice(0, 200))),
    el("span.story", foreign(story(call).slice(0, 300))),
    el("span.note", foreign(call.model.slice(0, 200))),
  ];
  return el("li", el("button", { onclick: () => openCall(call) }, cells));
}

form.addEventListener("input", () => {
  view = newView();
  const query = String(new URLSearchParams(view.filters));
  history.replaceState(null, "", location.pathname + (query && `?${query}`));
});
$("clear").onclick = () => showCallsOf({});
