// The console's `graph` object: validates rows and options, and sends the chart to the page.

import { ConsoleError, showOutput } from "./blocking-calls.js";
import { inspectValue } from "./inspect.js";

const MAX_POINTS = 5000;
const OPTIONS = ["title", "x", "y", "orientation"];

export const graph = {
  bar: (rows, options) => showChart("bar", rows, options),
  line: (rows, options) => showChart("line", rows, options),
  pie: (rows, options) => showChart("pie", rows, options),
};

function showChart(kind, rows, options = {}) {
  if (!Array.isArray(rows) || !rows.length || !rows.every((row) => row instanceof Object)) {
    throw new ConsoleError(
      `graph.${kind} takes an array of one or more objects, such as parse returns.`,
    );
  }
  if (rows.length > MAX_POINTS) {
    throw new ConsoleError(
      `A chart takes ${MAX_POINTS} rows at most. Use rows.slice(0, ${MAX_POINTS}).`,
    );
  }
  const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name));
  if (unknown)
    throw new ConsoleError(`${unknown} is not an option. Valid options: ${OPTIONS.join(", ")}.`);
  const names = Object.keys(rows[0]);
  const { title = "", x = names[0], y = names.at(-1), orientation } = options;
  for (const name of [x, y]) {
    if (!(name in rows[0]))
      throw new ConsoleError(`The rows have no ${name}, only ${names.join(", ")}.`);
  }
  if (
    orientation !== undefined &&
    !(typeof orientation === "number" && Math.abs(orientation) <= 90)
  ) {
    throw new ConsoleError("orientation is the labels' angle in degrees, from -90 to 90.");
  }
  const points = rows.map((row, index) => makePoint(row[x], row[y], `In row ${index + 1}, ${y}`));
  const values = points.map(({ value }) => value);
  if (kind === "pie" && (Math.min(...values) < 0 || Math.max(...values) === 0)) {
    throw new ConsoleError("A pie needs a value above zero, and none below. Use graph.bar.");
  }
  const labels = { title: String(title), x: String(x), y: String(y) };
  showOutput({ kind: "chart", chart: { kind, ...labels, orientation, points } });
}

function makePoint(label, rawValue, location) {
  const value = typeof rawValue === "bigint" ? Number(rawValue) : rawValue;
  if (!Number.isFinite(value)) {
    throw new ConsoleError(
      `${location} is ${inspectValue(rawValue)}, not a number. Give it a type, as in count:long.`,
    );
  }
  return { label: label instanceof Date ? formatDate(label) : String(label), value };
}

const formatDate = (date) => inspectValue(date).replace("T00:00:00.000Z", "");
