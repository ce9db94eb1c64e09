// Gantt chart of attempts, one row per worker. The coordinator merges attempts too short to draw.

import { makeJobLink } from "../urls.js";
import { computeTicks } from "../charts/ticks.js";
import { h } from "../dom.js";
import { formatCount, formatDuration, pluralize } from "../format.js";
import { createCard, createEmptyState } from "../components.js";

const LEGEND_LABELS = { failed: "Failed", lost: "Lost", cancelled: "Cancelled", backup: "Backup" };
const MAX_LANE_HEIGHT = 22;
const MIN_LANE_HEIGHT = 5;
const TARGET_HEIGHT = 360;

export function createTimelineCard(job, { seconds, attempts, workers, hosts }) {
  if (!attempts) return createCard("Timeline", null, createEmptyState("No attempt has started."));
  const lanes = workers.reduce((total, worker) => total + worker.lanes, 0);
  const laneHeight = Math.max(MIN_LANE_HEIGHT, Math.min(MAX_LANE_HEIGHT, TARGET_HEIGHT / lanes));
  const scaleX = (time) => `${((time / seconds) * 100).toFixed(2)}%`;
  const ticks = computeTimeTicks(seconds);

  function drawSpan(span) {
    const extent = {
      x: scaleX(span.start),
      width: scaleX(Math.max(span.end - span.start, seconds / 400)),
    };
    const query = span.attempts === 1 ? { attempt: span.first.id } : { stage: span.stage };
    return h(
      "rect",
      {
        ...extent,
        y: span.lane * laneHeight + 1,
        height: laneHeight - 2,
        rx: 2,
        "data-color": span.stage % 6,
        "data-state": span.state,
        "data-backup": span.backup,
        onclick: () => location.assign(makeJobLink(job.id, "attempts", query)),
      },
      h("title", null, describeSpan(span, job.stages[span.stage].name)),
    );
  }

  const drawGrid = () =>
    ticks.map((tick) => h("line", { x1: scaleX(tick), x2: scaleX(tick), y2: "100%" }));
  const drawWorkerRow = (worker) => [
    h("div.worker", null, hosts[worker.id], " ", h("code.muted", null, worker.id)),
    h(
      "svg",
      { height: worker.lanes * laneHeight, role: "img", "aria-label": `Attempts on ${worker.id}` },
      drawGrid(),
      worker.spans.map(drawSpan),
    ),
  ];
  const getSortName = (worker) => `${hosts[worker.id] ?? ""} ${worker.id}`;
  const rows = workers
    .toSorted((left, right) =>
      getSortName(left).localeCompare(getSortName(right), "en", { numeric: true }),
    )
    .map(drawWorkerRow);
  const drawTickLabel = (tick) => h("text", { x: scaleX(tick), y: 14 }, formatDuration(tick));
  const axis = [
    h("div"),
    h("svg", { height: 18, "aria-hidden": "true" }, ticks.map(drawTickLabel)),
  ];
  return createCard(
    "Timeline",
    createLegend(attempts, workers),
    h("div.timeline", null, rows, axis),
  );
}

function describeSpan({ attempts, first, state, backup, start, end }, stageName) {
  const subject =
    attempts === 1
      ? `${stageName}-${first.task}, attempt ${first.number}`
      : `${formatCount(attempts)} attempts of ${stageName}`;
  return `${subject}${backup ? " (backup)" : ""}: ${state}, ${formatDuration(end - start)}`;
}

function createLegend(attempts, workers) {
  const spans = workers.flatMap((worker) => worker.spans);
  const isUsed = (style) =>
    spans.some((span) => span.state === style || (style === "backup" && span.backup));
  const createEntry = (style) =>
    h("span", null, h("i.swatch", { "data-legend": style }), LEGEND_LABELS[style]);
  return [
    Object.keys(LEGEND_LABELS).filter(isUsed).map(createEntry),
    h("span", null, pluralize(attempts, "attempt")),
  ];
}

function computeTimeTicks(seconds) {
  const unit = seconds > 3 * 3600 ? 3600 : seconds > 180 ? 60 : 1;
  const ticks = computeTicks(0, seconds / unit).map((tick) => tick * unit);
  // The last label needs space to its right.
  return ticks.filter((tick) => tick < seconds * 0.97);
}
