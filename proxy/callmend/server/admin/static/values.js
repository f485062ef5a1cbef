// Arguments as a person reads them: text as lines, a patch or an edit as a diff, and what is long folded.

import { lineDiff } from "./diff.js";
import { el, foreign } from "./dom.js";
import { isContainer, oneLine } from "./json.js";
import { number, several } from "./words.js";

const FOLDED_LINES = 10;
const FOLDED_CHARACTERS = 900;
const FOLDED_ROWS = 12;
const INLINE_CHARACTERS = 100;
const PATCH = /^(\*\*\* Begin Patch|diff --git |@@ -\d+(,\d+)? \+\d+(,\d+)? @@|--- .*\n\+\+\+ )/m;
const PATCH_HEADING = /^(\*\*\* |@@|diff --git |--- [ab/]|\+\+\+ [ab/])/;

/** One row for each argument. A nested value that is not short gets a row for each of its parts. */
export function values(object) {
  const rows = members(object, "");
  if (!rows.length) return el("p.note", "No arguments.");
  const list = (shown) => el("dl.values", shown.map(([name, draw]) => el("div", el("dt", foreign(name)), el("dd", draw()))));
  if (rows.length <= FOLDED_ROWS) return list(rows);
  return folded(() => list(rows.slice(0, FOLDED_ROWS)), () => list(rows), `Show all ${several(rows.length, "value")}`);
}

/** A line for telling calls apart. It is never all that an approver is shown. */
export function summary(object) {
  const edit = editIn(object);
  function brief([name, value]) {
    if (name === edit?.after) return "";
    if (name === edit?.before) return changedLines(lineDiff(value, object[edit.after]));
    if (typeof value === "string") return briefText(value);
    return `${name}: ${oneLine(value).slice(0, 200)}`;
  }
  return Object.entries(object).slice(0, 8).map(brief).filter(Boolean).join(" · ");
}

function changedLines(all) {
  const count = (kind) => all.filter((line) => line.kind === kind).length;
  return count("added") || count("removed") ? `${number(count("added"))} added, ${number(count("removed"))} removed` : "";
}

function briefText(text) {
  if (!text.trim().includes("\n")) return text.trim().slice(0, 200);
  const count = several(text.replace(/\n$/, "").split("\n").length, "line");
  const file = PATCH.test(text) && text.match(/^(?:\*\*\* \w+ File:|\+\+\+) (.*)/m);
  if (file) return `patch of ${file[1].slice(0, 100)} (${count})`;
  return `${text.trim().split(/\r?\n/, 1)[0].slice(0, 60)} … (${count})`;
}

/** Each row is a name and a function that draws the value, so that folded rows cost nothing. */
function members(container, path) {
  const edit = editIn(container);
  return Object.entries(container).flatMap(([key, value]) => {
    const name = pathTo(container, key, path);
    if (key === edit?.after) return [];
    if (key === edit?.before) return [[`${name} → ${edit.after}`, () => block(lineDiff(value, container[edit.after]))]];
    if (typeof value === "string") return [[name, () => string(value)]];
    const written = oneLine(value);
    const isShort = written.length <= INLINE_CHARACTERS && !written.includes("\\");
    if (isShort || !isContainer(value)) return [[name, () => el("code.literal", written)]];
    return members(value, name);
  });
}

function pathTo(container, key, path) {
  if (Array.isArray(container)) return `${path}[${key}]`;
  const name = /^[\p{L}\p{N}_$-]+$/u.test(key) ? key : JSON.stringify(key);
  return path ? `${path}.${name}` : name;
}

/** The keys of a text and of its replacement, such as `old_string` and `new_string`, or `search` and `replace`. */
function editIn(container) {
  for (const before of Object.keys(container)) {
    const after = before === "search" ? "replace" : before.replace(/^old(?=$|_?(str|text|content|code|source))/i, "new");
    const areTexts = typeof container[before] === "string" && typeof container[after] === "string";
    if (after !== before && areTexts) return { before, after };
  }
  return null;
}

function string(text) {
  if (text.includes("\n") || text.length > FOLDED_CHARACTERS) return lines(text);
  return needsQuotes(text) ? el("code.literal", JSON.stringify(text)) : el("code", foreign(text));
}

/** Without them, "12" would look like 12, and a blank at either end would not show. */
function needsQuotes(text) {
  if (text === "" || text !== text.trim()) return true;
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Any text, line by line. */
export function lines(text) {
  const isCrlf = text.includes("\r\n") && !/(?<!\r)\n/.test(text);
  const texts = text.split(isCrlf ? "\r\n" : "\n");
  const kindOf = PATCH.test(text) ? kindInPatch : () => "plain";
  const all = texts.map((line, index) => ({ text: line, kind: kindOf(line), label: String(index + 1) }));
  if (text.endsWith("\n")) {
    all.pop();
    all.at(-1).endsText = true;
  }
  const shown = block(all);
  return isCrlf ? el("div", shown, el("p.note", "Its lines end in CRLF.")) : shown;
}

function kindInPatch(line) {
  if (PATCH_HEADING.test(line)) return "heading";
  return { "+": "added", "-": "removed" }[line[0]] ?? "plain";
}

/** `all` has a `text`, a `kind` and a `label` for each line. The label is drawn by the style, and so is not copied. */
function block(all) {
  const draw = (shown) => el("div.lines", shown.map(drawLine));
  const start = firstLines(all);
  if (start.length === all.length && !start.at(-1).isCut) return draw(all);
  const characters = all.reduce((total, line) => total + line.text.length, 0);
  let size = all.length > FOLDED_LINES ? several(all.length, "line") : several(characters, "character");
  if (changedLines(all)) size += `: ${changedLines(all)}`;
  return folded(() => draw(start), () => draw(all), `Show all ${size}`);
}

function drawLine({ text, kind, label, endsText }) {
  const line = el(`div.${kind}`, foreign(text));
  if (endsText) line.classList.add("ended");
  line.dataset.label = label;
  return line;
}

function firstLines(all) {
  const start = [];
  let room = FOLDED_CHARACTERS;
  for (const line of all.slice(0, FOLDED_LINES)) {
    if (line.text.length > room) return [...start, { ...line, text: `${line.text.slice(0, room).toWellFormed()}…`, isCut: true }];
    start.push(line);
    room -= line.text.length;
  }
  return start;
}

/** The start of something, over a button that says how much there is. */
function folded(drawStart, drawWhole, words) {
  const button = el("button.unfold", { type: "button", ariaExpanded: "false", onclick: toggle }, words);
  const node = el("div.fold", drawStart(), button);
  function toggle() {
    const opens = button.ariaExpanded === "false";
    node.firstChild.replaceWith(opens ? drawWhole() : drawStart());
    button.ariaExpanded = String(opens);
    button.textContent = opens ? "Show less" : words;
    if (!opens) button.scrollIntoView({ block: "nearest" });
  }
  return node;
}
