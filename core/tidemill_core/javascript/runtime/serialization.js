// Encodes and decodes values and columns, matching conversion.py.

function createSerializer() {
  const { parse, stringify } = JSON;
  const MAX_DEPTH = 100;

  // An object serialized when it was written, so that later mutation has no effect.
  class Snapshot {
    constructor(text) {
      this.text = text;
    }
  }

  function encodeValue(item, depth = 0) {
    switch (typeof item) {
      case "string":
        return stringify(item);
      case "boolean":
      case "bigint":
        return `${item}`;
      case "undefined":
        return "null";
      // Exponent notation keeps Python from parsing a large float as an int.
      case "number":
        return Math.abs(item) > Number.MAX_SAFE_INTEGER ? item.toExponential() : `${item}`;
    }
    if (item === null) return "null";
    if (item instanceof Snapshot) return item.text;
    if (depth > MAX_DEPTH) {
      throw new TypeError(
        `context.write received a cycle, or a value nested over ${MAX_DEPTH} levels deep.`,
      );
    }
    if (Array.isArray(item))
      return `[${Array.from(item, (element) => encodeValue(element, depth + 1))}]`;
    const typeName = Object.prototype.toString.call(item).slice(8, -1);
    if (typeName === "Values")
      throw new TypeError("To write all of a key's values, use [...values].");
    if (typeName !== "Object") {
      throw new TypeError(
        `context.write cannot take a ${typeName}. Write a string, number, boolean, null, array or plain object.`,
      );
    }
    return `{${Object.keys(item).map((name) => `${stringify(name)}:${encodeValue(item[name], depth + 1)}`)}}`;
  }

  function encodeColumn(items) {
    if (items.every((item) => typeof item === "string")) return `s${stringify(items)}`;
    if (items.every((item) => Number.isSafeInteger(item))) return `i${stringify(items)}`;
    const names = getFieldNames(items[0]);
    if (names.length && items.every((item) => areNamesEqual(getFieldNames(item), names))) {
      const columns = names.map((name) => encodeColumn(items.map((item) => item[name])));
      return `o${stringify(names)}\t${columns.join("\t")}`;
    }
    return `a[${items.map((item) => encodeValue(item))}]`;
  }

  function getFieldNames(item) {
    return typeof item === "object" && item !== null && !(item instanceof Snapshot)
      ? Object.keys(item)
      : [];
  }

  function areNamesEqual(names, others) {
    return names.length === others.length && names.every((name, index) => name === others[index]);
  }

  function reviveNumber(_, item, { source }) {
    if (typeof item !== "number" || Number.isSafeInteger(item))
      return source === "0e999" ? NaN : item;
    return /^-?\d+$/.test(source) ? BigInt(source) : item;
  }

  function decodeColumn(text) {
    return text[0] === "n" ? parse(text.slice(1), reviveNumber) : parse(text);
  }

  function formatForDisplay(item) {
    try {
      return typeof item === "object" ? encodeValue(item) : String(item);
    } catch {
      return String(item);
    }
  }

  return { Snapshot, encodeValue, encodeColumn, decodeColumn, formatForDisplay };
}
