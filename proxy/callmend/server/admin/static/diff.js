// What two texts do not share: the tokens of two spellings of a call, or the lines of an edit.

const TOKEN = /"(?:[^"\\]+|\\.)*"?|'[^'\n]{0,200}'|[ \t\n]+|[\p{L}\p{N}_.+-]+|./gsu;
const MOST_PAIRS = 4_000_000; // past this, all between the first and the last change counts as changed

const tokens = (text) => (text.match(TOKEN) ?? []).map((token) => ({ text: token, changed: false }));

/** One line of something like JSON, broken and indented as `write` would do it. Only blanks outside strings change. */
export function laidOut(line) {
  let depth = 0;
  const broken = (step) => `\n${"  ".repeat(Math.min((depth = Math.max(0, depth + step)), 20))}`;
  const around = (part, index, parts) => {
    const [before, after] = [parts[index - 1] ?? "", parts[index + 1] ?? ""];
    if (/^[[{]$/.test(part)) return /^[\]}]$/.test(after) ? part : part + broken(1);
    if (/^[\]}]$/.test(part)) return /^[[{]$/.test(before) ? part : broken(-1) + part;
    if (/^[ \t]+$/.test(part) && (/^[[{,:]$/.test(before) || /^[\]}]$/.test(after))) return "";
    return part === "," ? part + broken(0) : part === ":" ? ": " : part;
  };
  return (line.match(TOKEN) ?? []).map(around).join("").replace(/\n *\n/g, "\n");
}

/** The tokens of each text. The first need not be JSON, and layout does not count. */
export function diff(before, after) {
  const sides = [tokens(before), tokens(after)];
  const [a, b] = sides.map((side) => side.filter((token) => /[^ \t\n]/.test(token.text)));
  for (const token of [...a, ...b]) token.key = meaning(token.text);
  markChanged(a, b);
  return sides;
}

/** The lines of both texts in one list, each `removed`, `added` or `plain`. */
export function lineDiff(before, after) {
  const split = (text) => (text === "" ? [] : text.split("\n").map((key) => ({ key, changed: false })));
  const [a, b] = [split(before), split(after)];
  markChanged(a, b);
  const merged = [];
  let [i, j] = [0, 0];
  while (i < a.length || j < b.length) {
    if (a[i]?.changed) merged.push({ text: a[i++].key, kind: "removed", label: "−" });
    else if (b[j]?.changed) merged.push({ text: b[j++].key, kind: "added", label: "+" });
    else {
      merged.push({ text: a[i++].key, kind: "plain", label: "" });
      j++;
    }
  }
  return merged.length ? merged : [{ text: "", kind: "plain", label: "" }];
}

/** A common start and end are left out of the search, which makes most changes cheap. */
function markChanged(a, b) {
  const shortest = Math.min(a.length, b.length);
  let start = 0;
  while (start < shortest && a[start].key === b[start].key) start++;
  let end = 0;
  while (start + end < shortest && a.at(-1 - end).key === b.at(-1 - end).key) end++;
  mark(a.slice(start, a.length - end), b.slice(start, b.length - end));
}

/** "\u00e9" and "é" are one string. */
function meaning(text) {
  try {
    return text.startsWith('"') ? JSON.stringify(JSON.parse(text)) : text;
  } catch {
    return text;
  }
}

/** Marks what is outside a longest common subsequence. */
function mark(a, b) {
  for (const token of [...a, ...b]) token.changed = true;
  if (a.length * b.length > MOST_PAIRS) return;
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = a[i].key === b[j].key ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    if (a[i].key === b[j].key) a[i++].changed = b[j++].changed = false;
    else if (common[i + 1][j] >= common[i][j + 1]) i++;
    else j++;
  }
}
