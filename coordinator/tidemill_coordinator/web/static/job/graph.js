// Draws a job's stages as a list, with their edges in lanes beside it, as in a commit graph.
// A list stays readable at any width, and a screen reader gets the edges from each row's text.

import { createCard } from "../components.js";
import { h } from "../dom.js";
import { formatCount, formatJobProgress, formatPercent, pluralize } from "../format.js";
import { makeJobLink } from "../urls.js";

const LANE_WIDTH = 16;
const MAX_GUTTER_WIDTH = 80;
const DOT_Y = 19;
const DOT_RADIUS = 5;
const EDGE_LABELS = {
  shuffle: "Shuffled from",
  broadcast: "Broadcast from",
  local: "Not shuffled, from",
  result: "Uses the result of",
};

export function createGraphCard(job) {
  const nodes = job.graph;
  if (!nodes.length) return null;
  const rows = assignLanes(nodes);
  const laneCount = Math.max(...rows.map(({ lane }) => lane)) + 1;
  const laneWidth = Math.min(LANE_WIDTH, MAX_GUTTER_WIDTH / laneCount);
  const createRow = (node, index) =>
    h(
      "li",
      {
        id: getRowId(index),
        tabindex: -1,
        class: [node.label?.purpose && "internal", node.loop && "loop"].filter(Boolean).join(" "),
      },
      createGutter(node, rows[index], laneCount, laneWidth),
      createDescription(node, job),
    );
  return createCard(
    "Graph",
    job.stream ? "Latest batch" : "Counts cover the finished tasks",
    h("ol.graph", null, nodes.map(createRow)),
  );
}

const getRowId = (index) => `graph-node-${index}`;

/** A node's output occupies a lane from its own row down to the row of its last reader. */
function assignLanes(nodes) {
  const lastReaders = new Map();
  nodes.forEach(({ inputs }, index) => inputs.forEach(({ node }) => lastReaders.set(node, index)));
  // The index of the node that occupies each lane.
  const owners = [];
  return nodes.map(({ inputs }, index) => {
    const inputLanes = inputs.map(({ node, kind }) => ({ lane: owners.indexOf(node), kind }));
    const passingLanes = [...owners.keys()].filter((lane) => lastReaders.get(owners[lane]) > index);
    const isFree = (lane) => !passingLanes.includes(lane);
    const lane = [...owners.keys(), owners.length].find(isFree);
    owners[lane] = index;
    return { lane, inputLanes, passingLanes, hasReader: lastReaders.has(index) };
  });
}

function createGutter(node, { lane, inputLanes, passingLanes, hasReader }, laneCount, laneWidth) {
  const getX = (index) => DOT_RADIUS + 2 + index * laneWidth;
  const createLine = (index, top) =>
    h("line", { x1: getX(index), x2: getX(index), y1: top, y2: "100%" });
  const createEdge = ({ lane: from, kind }) =>
    h("path", {
      d: `M${getX(from)} 0 Q${getX(from)} ${DOT_Y} ${getX(lane)} ${DOT_Y}`,
      "data-kind": kind,
    });
  const isDone = node.stages_done === node.stage_names.length;
  return h(
    "div.gutter",
    { "aria-hidden": "true" },
    h(
      "svg",
      { width: 2 * getX(0) + (laneCount - 1) * laneWidth, height: "100%" },
      passingLanes.map((index) => createLine(index, 0)),
      inputLanes.map(createEdge),
      hasReader && createLine(lane, DOT_Y),
      h(isDone ? "circle.done" : "circle", {
        cx: getX(lane),
        cy: DOT_Y,
        r: DOT_RADIUS,
        "data-color": node.cache_job_id ? 9 : node.first_stage % 6,
      }),
    ),
  );
}

function createDescription(node, job) {
  if (node.cache_job_id) {
    const link = h("a", { href: makeJobLink(node.cache_job_id) }, `job ${node.cache_job_id}`);
    return h("div.node", null, h("h3", null, h("strong", null, "Cache"), " computed by ", link));
  }
  const { functions, combiner, sources, purpose } = node.label;
  const [title = "Copy the records", ...otherInputs] = purpose ? [purpose] : functions;
  return h(
    "div.node",
    null,
    h(
      "h3",
      null,
      h("strong", null, title),
      otherInputs.map((chain) => [h("br"), "and ", h("strong", null, chain)]),
      " ",
      h("span", null, describeStages(node, job)),
    ),
    h(
      "p.detail",
      null,
      sources.length > 0 && h("span", null, `Reads ${sources.join(", ")}`),
      node.inputs.map((edge) => createEdgeText(edge, job.graph)),
      combiner && h("span", null, `Combined by ${combiner}`),
    ),
    node.input_records !== null &&
      h(
        "p.records",
        null,
        `${pluralize(node.input_records, "record")} in, ${formatCount(node.output_records)} out`,
      ),
    node.vectorization.map(createVectorizationText),
  );
}

function formatStageNames({ stage_names: names, cache_job_id: cacheJobId }) {
  if (cacheJobId) return "cache";
  return names.length > 1 ? `${names[0]} … ${names.at(-1)}` : names[0];
}

function describeStages(node, job) {
  const stageCount = node.stage_names.length;
  const unfinishedState = job.ended_at ? "not finished" : node.is_running ? "running" : "waiting";
  const parts = [formatStageNames(node)];
  const isUnfinished = node.stages_done < stageCount;
  const isInProgress = isUnfinished && (node.is_running || node.stages_done > 0);
  if (node.loop && isInProgress && job.loop_round) parts.push(formatJobProgress(job).toLowerCase());
  else if (stageCount > 1) parts.push(`repeated: ${node.stages_done} of ${stageCount} done`);
  if (isUnfinished) parts.push(unfinishedState);
  return parts.join(" · ");
}

function createEdgeText({ node: index, kind }, nodes) {
  const focusSource = () => document.getElementById(getRowId(index)).focus();
  const button = h("button.link", { onclick: focusSource }, formatStageNames(nodes[index]));
  return h("span", null, `${EDGE_LABELS[kind]} `, button);
}

function createVectorizationText({ function: name, input_records, vectorized_records, reason }) {
  const label = vectorized_records
    ? `${formatPercent(vectorized_records / input_records)} vectorized`
    : "Interpreted";
  return h(
    "p.vectorization",
    null,
    h("span.badge", { "data-state": vectorized_records ? "succeeded" : "interpreted" }, label),
    " ",
    h("code", null, name),
    reason && h("span.detail", null, ` ${vectorized_records ? "(the rest: " : "("}${reason})`),
  );
}
