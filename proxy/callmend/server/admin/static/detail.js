// One call: before and after, why, and the other calls of its request.

import { get } from "./api.js";
import { diff, laidOut, tokens } from "./diff.js";
import { $, el, fill, foreign } from "./dom.js";
import { oneLine, write } from "./json.js";
import { badge, code, facts, json, passed, story } from "./parts.js";
import { moment } from "./words.js";

const dialog = $("detail");
let opened;

dialog.onclick = ({ target }) => target === dialog && dialog.close();

export async function openCall(call) {
  opened = call;
  show(call, []);
  dialog.showModal();
  try {
    const { data } = await get("calls", { request: call.request });
    const kin = data.sort((a, b) => a.attempt - b.attempt || a.at - b.at);
    if (opened === call) show(kin.find((other) => other.id === call.id) ?? call, kin);
  } catch (error) {
    dialog.firstChild.append(el("p.fault", `The other calls of this request did not load. ${error.message}`));
  }
}

function show(call, kin) {
  const close = el("button", { name: "close", onclick: () => dialog.close() }, "Close");
  const part = (title, body) => body && el("section", el("h3", title), body);
  const sheet = el(
    "div",
    el("header", badge(call.outcome), el("h2", { id: "detail-title" }, foreign(call.tool)), close),
    call.cut.length > 0 && el("p.fault", `Too large to record whole, so only the start is shown: ${call.cut.join(", ")}.`),
    beforeAndAfter(call),
    part("Problems", rows(["at", "expected", "got"], call.problems.map((p) => [p.path, p.expected, p.got]))),
    part("Repairs", rows(["rule", "at", "before", "after"], call.repairs.map(change))),
    part("Decision", decision(call)),
    part("Result", call.result && json(call.result)),
    part("Calls of this request", kin.length > 1 && el("ol.kin", kin.map((other) => relative(other, call, kin)))),
    part("Source", source(call)),
    call.schema && el("details", el("summary", "The tool's schema"), json(call.schema)),
  );
  fill(dialog, sheet);
}

function beforeAndAfter(call) {
  const text = call.kind === "text" && typeof call.arguments?.input === "string";
  const asWritten = text || call.arguments === null || call.raw.includes("\n");
  const before = call.written ?? `${call.raw_name} ${asWritten ? call.raw : laidOut(call.raw)}`;
  const pane = (title, body) => el("section", el("h3", title), body);
  if (call.arguments === null || call.problems.length) {
    const none = el("p.note", `Nothing: the call ${call.arguments === null ? "could not be read" : "was invalid"}.`);
    return el("div.diff", pane("The model wrote", code(tokens(before))), pane("Passed on", none));
  }
  const [written, used] = diff(before, `${call.tool} ${text ? call.arguments.input : write(call.arguments)}`);
  const ran = call.execution && call.execution !== "skipped";
  const fate = ran ? "Executed" : passed(call) && !call.execution ? "Passed on" : "Read as this, and not passed on";
  return el("div.diff", pane("The model wrote", code(written, "del")), pane(fate, code(used, "ins")));
}

function change({ rule, path, before, after }) {
  return before === null && after === null ? [rule, path, "", ""] : [rule, path, oneLine(before), oneLine(after)];
}

function rows(headings, cells) {
  const head = el("thead", el("tr", headings.map((heading) => el("th", { scope: "col" }, heading))));
  const body = el("tbody", cells.map((row) => el("tr", row.map((cell) => el("td", cell)))));
  return cells.length > 0 && el("table.plain", head, body);
}

function decision(call) {
  return facts({
    Verdict: call.action,
    "Deciding rule": call.rule ? el("code", call.rule) : call.problems.length ? "none: the call is invalid" : "none",
    Reason: call.reason,
    Why: !call.problems.length && !call.execution && call.message,
    "Shadow verdict": call.shadow,
    Approval: call.approval + (call.approver && ` by ${call.approver}`),
    Execution: call.execution,
  });
}

function relative(other, call, kin) {
  const properties = { name: other.id, ariaCurrent: other.id === call.id, onclick: () => show(other, kin) };
  const cells = [el("span.note", `Reply ${other.attempt}`), badge(other.outcome), el("b", foreign(other.tool))];
  return el("li", el("button", properties, cells, el("span.story", foreign(story(other)))));
}

function source(call) {
  return facts({
    Time: moment(call.at, { dateStyle: "medium", timeStyle: "medium" }),
    Took: call.seconds < 1 ? `${Math.ceil(call.seconds * 1000)} ms` : `${call.seconds.toFixed(1)} s`,
    Model: call.model,
    API: call.api,
    Caller: call.caller,
    User: call.user,
    Attributes: Object.keys(call.attributes).length > 0 && oneLine(call.attributes),
    Request: el("code", call.request),
  });
}
