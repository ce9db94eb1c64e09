// Parses Pig schemas, such as "word, count:long".

import { ConsoleError, requireString } from "./blocking-calls.js";

const TYPES_BY_NAME = new Map(
  Object.entries({
    chararray: "text",
    string: "text",
    int: "integer",
    long: "integer",
    float: "number",
    double: "number",
  }),
);

/** Return the columns of `schema` as an array of {name, type}. */
export function parseSchema(schema) {
  const columns = requireString(schema, '"word, count:long"')
    .split(",")
    .map((column) => {
      const [, name, typeName = "chararray"] =
        column.match(/^\s*([^\s:]+)\s*(?::\s*(\w+)\s*)?$/) ?? [];
      const type = TYPES_BY_NAME.get(typeName.toLowerCase());
      if (name && type) return { name, type };
      const types = [...TYPES_BY_NAME.keys()].join(", ");
      throw new ConsoleError(
        `"${column.trim()}" is not a column. Write NAME or NAME:TYPE, with one of ${types}.`,
      );
    });
  if (new Set(columns.map(({ name }) => name)).size < columns.length) {
    throw new ConsoleError(`"${schema}" names a column twice.`);
  }
  return columns;
}
