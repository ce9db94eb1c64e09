// The console's `parse`: converts tab-separated lines, or TSV or CSV with a header, to objects.

import { ConsoleError } from "./blocking-calls.js";
import { TextFile } from "./files.js";
import { parseSchema } from "./schema.js";

// The header of a job that has no schema. This and FORMULA_ESCAPE must match the CSV writer.
const DEFAULT_COLUMN_NAME = /^(key|value)(_\d+)?$/;
const FORMULA_ESCAPE = /^'(?='*[ \t\r\n]*[=+\-@])/;

// Each parser returns undefined if `field` is not valid for its type.
const PARSERS_BY_TYPE = {
  text: (field) => field,
  integer(field) {
    if (!/^\s*[+-]?\d+\s*$/.test(field)) return undefined;
    return Number.isSafeInteger(Number(field)) ? Number(field) : BigInt(field);
  },
  number(field) {
    const number = Number(field.replace(/^([+-]?)inf$/, "$1Infinity"));
    return Number.isNaN(number) && !/^nan$/i.test(field) ? undefined : number;
  },
};

export function parse(source, schema) {
  const text = source instanceof TextFile ? source.data : source;
  if (typeof text !== "string") {
    throw new ConsoleError('Usage: parse(fs.read(path).data, "word, count:long").');
  }
  const columns = parseSchema(schema);
  const [firstLine] = text.match(/^[^\r\n]*/);
  const delimiter = ["\t", ","].find((candidate) => isHeader(firstLine.split(candidate), columns));
  const rows = delimiter ? splitQuotedRows(text, delimiter, firstLine) : splitPlainRows(text);
  return rows.map((row) => parseRow(row, columns));
}

function isHeader(fields, columns) {
  return (
    fields.length === columns.length &&
    (fields.every((field, index) => field === columns[index].name) ||
      (fields.length > 1 && fields.every((field) => DEFAULT_COLUMN_NAME.test(field))))
  );
}

function splitPlainRows(text) {
  return text
    .split(/\r?\n/)
    .flatMap((line, index) => (line ? [{ lineNumber: index + 1, fields: line.split("\t") }] : []));
}

/** Omits every line that equals `header`, since each part of an output starts with one. */
function splitQuotedRows(text, delimiter, header) {
  const fieldPattern = new RegExp(
    `(?:"([^"]*(?:""[^"]*)*)"|([^${delimiter}\\n]*?))(${delimiter}|\\r?\\n|$)`,
    "y",
  );
  const rows = [];
  for (let lineNumber = 1; fieldPattern.lastIndex < text.length; ) {
    const [start, fields] = [fieldPattern.lastIndex, []];
    let quoted, unquoted, terminator;
    do {
      [, quoted, unquoted, terminator] = fieldPattern.exec(text);
      fields.push((unquoted ?? quoted.replaceAll('""', '"')).replace(FORMULA_ESCAPE, ""));
    } while (terminator === delimiter);
    const rowText = text.slice(start, fieldPattern.lastIndex - terminator.length);
    if (rowText && rowText !== header) rows.push({ lineNumber, fields });
    lineNumber += rowText.split("\n").length;
  }
  return rows;
}

function parseRow({ lineNumber, fields }, columns) {
  const headerAdvice =
    lineNumber === 1 ? " If that line is a header, use its names in the schema." : "";
  if (fields.length !== columns.length) {
    throw new ConsoleError(
      `The schema has ${columns.length} columns, but line ${lineNumber} has ${fields.length}. ` +
        `Tabs separate them.${headerAdvice}`,
    );
  }
  const parseField = ({ name, type }, index) => {
    const field = fields[index];
    const value = type !== "text" && !field.trim() ? null : PARSERS_BY_TYPE[type](field);
    if (value !== undefined) return [name, value];
    const expected = type === "integer" ? "an integer" : "a number";
    throw new ConsoleError(
      `On line ${lineNumber}, ${name} is ${JSON.stringify(field)}, which is not ${expected}.` +
        headerAdvice,
    );
  };
  return Object.fromEntries(columns.map(parseField));
}
