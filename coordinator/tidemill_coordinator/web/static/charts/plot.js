// Bar and line charts. They are drawn at their actual width, so text is never scaled.

import { h } from "../dom.js";
import { formatPoint, formatTick } from "./numbers.js";
import { computeTicksForValues, getAxisFraction } from "./ticks.js";
import { XLabels, measureTextWidth } from "./x-labels.js";

const [TOP, BOTTOM] = [10, 230];
const PADDING = 8;
const MAX_BAR_WIDTH = 64;

/** Return an SVG element of `availableWidth` pixels, or wider if its labels need that. */
export function drawPlot({ kind, orientation }, xScale, caption, availableWidth) {
  const ticks = computeTicksForValues([0, ...xScale.points.map(({ value }) => value)]);
  const yAxisWidth = Math.max(...ticks.map(formatTick).map(measureTextWidth)) + PADDING + 2;
  const preferredAxisWidth = Math.max(availableWidth - yAxisWidth - PADDING, 100);
  const labels = new XLabels(xScale, orientation, preferredAxisWidth);
  // The overhangs themselves narrow the axis, so they are computed for its minimum width.
  const minAxisWidth = Math.max(labels.minAxisWidth, preferredAxisWidth / 3);
  const [leftOverhang, rightOverhang] = labels.computeOverhangs(minAxisWidth);
  const left = Math.max(yAxisWidth, leftOverhang + PADDING);
  const rightMargin = Math.max(rightOverhang, 0) + PADDING;
  const axisWidth = Math.max(availableWidth - left - rightMargin, minAxisWidth);

  const scaleX = (fraction) => left + fraction * axisWidth;
  const scaleY = (value) => BOTTOM - getAxisFraction(value, ticks) * (BOTTOM - TOP);
  const drawGridLine = (tick) => [
    h("line", { x1: scaleX(0), x2: scaleX(1), y1: scaleY(tick), y2: scaleY(tick) }),
    h(
      "text.y-label",
      { x: left - PADDING, y: scaleY(tick) + 4, "text-anchor": "end" },
      formatTick(tick),
    ),
  ];
  const points = xScale.points.map((point) => ({
    x: scaleX(point.fraction),
    y: scaleY(point.value),
    tooltip: h("title", null, formatPoint(point)),
  }));
  const size = { width: left + axisWidth + rightMargin, height: BOTTOM + labels.height };
  return h(
    "svg",
    { ...size, role: "img", "aria-label": caption },
    ticks.map(drawGridLine),
    labels.draw(scaleX, BOTTOM),
    kind === "bar" ? drawBars(points, axisWidth, scaleY(0)) : drawLine(points),
  );
}

function drawBars(points, axisWidth, baseline) {
  const width = Math.min((axisWidth / points.length) * 0.72, MAX_BAR_WIDTH);
  return points.map(({ x, y, tooltip }) => {
    const box = { x: x - width / 2, y: Math.min(y, baseline), height: Math.abs(baseline - y) };
    return h("rect", { ...box, width, rx: 2, "data-color": 0 }, tooltip);
  });
}

function drawLine(points) {
  const d = `M${points.map(({ x, y }) => `${x},${y}`).join("L")}`;
  const r = points.length > 100 ? 1 : 3.5;
  const drawDot = ({ x, y, tooltip }) => h("circle", { cx: x, cy: y, r, "data-color": 0 }, tooltip);
  return [h("path.curve", { d, "data-color": 0 }), points.map(drawDot)];
}
