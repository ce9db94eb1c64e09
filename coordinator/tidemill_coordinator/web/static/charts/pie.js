// Pie charts, with a table as their legend.

import { createTable } from "../components.js";
import { h } from "../dom.js";
import { formatCount } from "../format.js";
import { formatPoint, formatShare, formatValue } from "./numbers.js";

const MAX_SLICES = 10;
const [CENTER, RADIUS] = [112, 110];

export function drawPie({ x, y, points }, caption) {
  const total = sumValues(points);
  const slices = mergeSmallSlices(points).map((point, index, merged) => ({
    ...point,
    color: index,
    start: sumValues(merged.slice(0, index)) / total,
    share: point.value / total,
  }));
  const createKey = ({ color, label }) => [h("span.swatch", { "data-color": color }), label];
  const legendColumns = [
    [x, createKey, "grow"],
    [y, ({ value }) => formatValue(value), "number"],
    ["Share", ({ share }) => formatShare(share), "number"],
  ];
  const attributes = { width: 2 * CENTER, height: 2 * CENTER, role: "img", "aria-label": caption };
  return h(
    "div.pie",
    null,
    h("svg", attributes, slices.map(drawSlice)),
    createTable(legendColumns, slices),
  );
}

const sumValues = (points) => points.reduce((sum, { value }) => sum + value, 0);

function drawSlice(slice) {
  const getArcPoint = (fraction) => {
    const angle = (slice.start + slice.share * fraction) * 2 * Math.PI;
    return `${CENTER + RADIUS * Math.sin(angle)},${CENTER - RADIUS * Math.cos(angle)}`;
  };
  // Two arcs, because a single SVG arc cannot draw a full circle.
  const arcs = [0.5, 1].map((fraction) => `A${RADIUS},${RADIUS} 0 0 1 ${getArcPoint(fraction)}`);
  const d = `M${CENTER},${CENTER}L${getArcPoint(0)}${arcs.join("")}Z`;
  return h("path.slice", { d, "data-color": slice.color }, h("title", null, formatPoint(slice)));
}

function mergeSmallSlices(points) {
  if (points.length <= MAX_SLICES) return points;
  const sorted = points.toSorted((left, right) => right.value - left.value);
  const rest = sorted.splice(MAX_SLICES - 1);
  return [...sorted, { label: `${formatCount(rest.length)} others`, value: sumValues(rest) }];
}
