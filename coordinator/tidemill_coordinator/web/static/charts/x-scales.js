// Orders a chart's points and positions them on the x axis.
// A scale is {points, labels}. Each of those has a `fraction` of the axis, from 0 to 1.

import { computeTicksForValues, getAxisFraction } from "./ticks.js";

const DECIMAL_NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const ISO_DATE = /^(\d{4}-\d\d(?:-\d\d)?)(?:[T ](\d\d)(:\d\d(?::[\d.]+)?)?(Z|[+-]\d\d:?\d\d)?)?$/;
// Such as 2024-W05, 2024Q1 or 2024/1/31.
const YEAR_PREFIX = /^\d{4}\D/;
const NATURAL_ORDER = new Intl.Collator("en", { numeric: true });

/** Bars keep the order of their rows. A line is sorted by x, if that is a number or a date. */
export function createXScale(kind, points) {
  if (kind === "bar") return createBandScale(points);
  const labels = points.map(({ label }) => label);
  if (labels.map(parseNumber).every(Number.isFinite)) return createNumberScale(points);
  if (labels.map(parseTimestamp).every(Number.isFinite)) return createTimeScale(points);
  if (!labels.every((label) => YEAR_PREFIX.test(label))) return createBandScale(points);
  return createBandScale(
    points.toSorted((left, right) => NATURAL_ORDER.compare(left.label, right.label)),
  );
}

const parseNumber = (label) => (DECIMAL_NUMBER.test(label) ? Number(label) : NaN);

/** A time with no zone is taken as UTC, so that the browser's zone does not move it. */
function parseTimestamp(label) {
  const [, date, hour = "00", rest = ":00", zone = "Z"] = label.match(ISO_DATE) ?? [];
  return date ? Date.parse(`${date}T${hour}${rest}${zone}`) : NaN;
}

function createBandScale(points) {
  const positioned = points.map((point, index) => ({
    ...point,
    fraction: (index + 0.5) / points.length,
  }));
  return { points: positioned, labels: positioned, isCategorical: true };
}

function createNumberScale(points) {
  const ticks = computeTicksForValues(points.map(({ label }) => parseNumber(label)));
  return {
    points: sortAlongAxis(points, parseNumber, ticks),
    labels: ticks.map((tick) => ({ label: String(tick), fraction: getAxisFraction(tick, ticks) })),
  };
}

function createTimeScale(points) {
  const timestamps = points.map(({ label }) => parseTimestamp(label));
  const range = [Math.min(...timestamps), Math.max(...timestamps)];
  const positioned = sortAlongAxis(points, parseTimestamp, range);
  return { points: positioned, labels: positioned };
}

function sortAlongAxis(points, parseLabel, ticks) {
  return points
    .map((point) => ({ ...point, fraction: getAxisFraction(parseLabel(point.label), ticks) }))
    .sort((left, right) => left.fraction - right.fraction);
}
