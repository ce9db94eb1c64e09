// Formats a value for display, with limits on depth and length.

const MAX_DEPTH = 4;
const MAX_ITEMS = 100;
const MAX_STRING_LENGTH = 500;
const MAX_LINE_LENGTH = 90;

/** The key of a method that returns the text to print for its object. */
export const TO_DISPLAY_TEXT = Symbol("toDisplayText");

/** Return the text for a value that is printed on its own: a string is not quoted or truncated. */
export const formatForDisplay = (value) =>
  typeof value === "string" ? value : (value?.[TO_DISPLAY_TEXT]?.() ?? inspectValue(value));

export function inspectValue(value, parents = []) {
  if (typeof value === "string") {
    const ellipsis = value.length > MAX_STRING_LENGTH ? "…" : "";
    return JSON.stringify(value.slice(0, MAX_STRING_LENGTH)) + ellipsis;
  }
  if (typeof value === "function") return `[function ${value.name || "(anonymous)"}]`;
  if (typeof value !== "object" || value === null) return String(value);
  if (value instanceof Error || value instanceof RegExp) return String(value);
  if (value instanceof Date) return value.toJSON() ?? "Invalid Date";
  if (parents.includes(value)) return "[circular]";
  if (parents.length >= MAX_DEPTH) return "…";

  const inspectChild = (item) => inspectValue(item, [...parents, value]);
  if (value instanceof Map) {
    return formatItems(
      "Map {",
      [...value],
      ([key, item]) => `${inspectChild(key)} => ${inspectChild(item)}`,
      "}",
    );
  }
  if (value instanceof Set) return formatItems("Set {", [...value], inspectChild, "}");
  if (Array.isArray(value)) return formatItems("[", value, inspectChild, "]");
  const formatKey = (key) => (/^[\w$]+$/.test(key) ? key : JSON.stringify(key));
  return formatItems(
    "{",
    Object.keys(value),
    (key) => `${formatKey(key)}: ${inspectChild(value[key])}`,
    "}",
  );
}

function formatItems(opening, items, formatItem, closing) {
  const texts = Array.from(items.slice(0, MAX_ITEMS), (item) => formatItem(item));
  if (items.length > MAX_ITEMS) texts.push(`… ${items.length - MAX_ITEMS} more`);
  const line = opening + texts.join(", ") + closing;
  if (line.length <= MAX_LINE_LENGTH && !line.includes("\n")) return line;
  return `${opening}\n  ${texts.join(",\n").replaceAll("\n", "\n  ")}\n${closing}`;
}
