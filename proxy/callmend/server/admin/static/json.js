// JSON that keeps every digit. A JavaScript number would show 9007199254740993 as 9007199254740992.

class Digits extends Number {
  constructor(source) {
    super(source);
    this.source = source;
  }
}

export function parse(text) {
  return JSON.parse(text, (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? new Digits(source) : value,
  );
}

export const isContainer = (value) => value !== null && typeof value === "object" && !(value instanceof Digits);

/** One member a line, indented from `margin`. */
export function write(value, margin = "\n") {
  if (value instanceof Digits) return value.source;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const inner = `${margin}  `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const members = Object.entries(value).map(
    ([key, item]) => (Array.isArray(value) ? "" : `${JSON.stringify(key)}: `) + write(item, inner),
  );
  return members.length ? open + inner + members.join(`,${inner}`) + margin + close : open + close;
}

export const oneLine = (value) => write(value).replace(/(,?)\n */g, (_, comma) => comma && ", ");
