// The figure for a console chart. A chart is {kind, title, x, y, orientation, points}.

import { createTable } from "../components.js";
import { h, render } from "../dom.js";
import { formatValue } from "./numbers.js";
import { drawPie } from "./pie.js";
import { drawPlot } from "./plot.js";
import { createXScale } from "./x-scales.js";

export function drawChart(chart) {
  const caption = chart.title || `${chart.y} by ${chart.x}`;
  const body = chart.kind === "pie" ? drawPie(chart, caption) : createPlotView(chart, caption);
  return h("figure.chart", { "aria-label": caption }, h("figcaption", null, caption), body);
}

function createPlotView(chart, caption) {
  const xScale = createXScale(chart.kind, chart.points);
  const viewport = h("div.plot");
  let drawnWidth;
  const redraw = () => {
    // The width is 0 while another page is shown.
    const width = Math.floor(viewport.getBoundingClientRect().width);
    if (!width || width === drawnWidth) return;
    drawnWidth = width;
    render(viewport, drawPlot(chart, xScale, caption, width));
  };
  // Runs once the caller has attached the figure.
  queueMicrotask(redraw);
  // Drawing changes the height, which is an error inside the observer's own callback.
  new ResizeObserver(() => requestAnimationFrame(redraw)).observe(viewport);
  return [viewport, createValueTable(chart, xScale.points)];
}

/** Shows the values without a mouse, which tooltips need. The rows are created when it opens. */
function createValueTable({ x, y }, points) {
  const columns = [
    [x, ({ label }) => label, "grow"],
    [y, ({ value }) => formatValue(value), "number"],
  ];
  const details = h("details", null, h("summary", null, "Values"));
  details.addEventListener("toggle", () => details.append(createTable(columns, points)), {
    once: true,
  });
  return details;
}
