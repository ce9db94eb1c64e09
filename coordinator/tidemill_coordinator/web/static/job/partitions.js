// Charts the partition sizes of each shuffle, to show skew.

import { h, render } from "../dom.js";
import { formatCount, pluralize, formatSize } from "../format.js";
import { createCard, createDefinitionList } from "../components.js";

const HEIGHT = 72;
// An iterative job can have hundreds of similar shuffles.
const MAX_SHUFFLES = 4;
const MAX_KEYS = 5;
const MAX_LABELLED_BARS = 12;
const STEPS_BY_KEY = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -10,
  PageUp: 10,
  Home: -Infinity,
  End: Infinity,
};

/** `selections` maps a stage's name to the index of its selected bar, and outlives the card. */
export function createPartitionsCard({ stages }, selections) {
  const shuffled = stages
    .filter((stage) => stage.partitions?.largest)
    // A single partition cannot be skewed, but its keys can.
    .filter((stage) => stage.partitions.count > 1 || stage.heavy_keys.length > 0)
    .sort((left, right) => right.partitions.largest - left.partitions.largest);
  const aside =
    shuffled.length > MAX_SHUFFLES && `The ${MAX_SHUFFLES} steps with the largest partitions`;
  const charts = shuffled
    .slice(0, MAX_SHUFFLES)
    .map((stage) => h("div.shuffle", null, drawShuffle(stage, selections)));
  return charts.length > 0 && createCard("Partition sizes", aside, charts);
}

function drawShuffle(stage, selections) {
  const { count, median, largest, bars } = stage.partitions;
  const summary = `${pluralize(count, "partition")}, median ${formatSize(median)}, largest ${formatSize(largest)}`;
  const selected = selections.get(stage.name) ?? bars.indexOf(largest);
  const selectBar = (event, index) => {
    event.preventDefault();
    selections.set(stage.name, Math.min(Math.max(index, 0), bars.length - 1));
    render(event.currentTarget.closest(".shuffle"), drawShuffle(stage, selections));
  };
  return [
    h("p", null, h("span.name", null, stage.name), h("span.muted", null, summary)),
    h(
      "div.plot",
      null,
      h("div.size-axis", null, h("span", null, formatSize(largest)), h("span", null, "0")),
      drawBars(stage, selected, selectBar),
      h("span", null, "Partition"),
      drawPartitionAxis(count),
    ),
    h("p.selection", null, describeBar(stage.partitions, selected)),
    createKeyList(stage),
  ];
}

function drawPartitionAxis(count) {
  const labelsEachBar = count <= MAX_LABELLED_BARS;
  const indexes = labelsEachBar ? [...Array(count).keys()] : [0, count - 1];
  const labels = indexes.map((index) => h("span", null, String(index)));
  return h(labelsEachBar ? "div.partition-axis.centered" : "div.partition-axis", null, labels);
}

/** The chart is one slider, so it is one tab stop, and a tap need not hit a thin bar. */
function drawBars({ name, partitions }, selected, selectBar) {
  const { largest, bars } = partitions;
  const width = 100 / bars.length;
  const drawBar = (bytes, index) => {
    const height = Math.max((bytes / largest) * HEIGHT, 2);
    const x = `${(index + 0.075) * width}%`;
    return h(
      index === selected ? "rect.selected" : "rect",
      { x, width: `${width * 0.85}%`, y: HEIGHT - height, height, rx: 2 },
      h("title", null, describeBar(partitions, index)),
    );
  };
  const attributes = {
    height: HEIGHT,
    role: "slider",
    tabindex: 0,
    "aria-label": `Partitions of ${name}`,
    "aria-valuemin": 0,
    "aria-valuemax": bars.length - 1,
    "aria-valuenow": selected,
    "aria-valuetext": describeBar(partitions, selected),
    onkeydown(event) {
      if (event.key in STEPS_BY_KEY) selectBar(event, selected + STEPS_BY_KEY[event.key]);
    },
    onclick(event) {
      const box = event.currentTarget.getBoundingClientRect();
      selectBar(event, Math.floor(((event.clientX - box.left) / box.width) * bars.length));
    },
  };
  return h("svg", attributes, bars.map(drawBar));
}

function describeBar({ count, per_bar: perBar, bars, bar_partitions: barPartitions }, index) {
  const first = index * perBar;
  const last = Math.min(first + perBar, count) - 1;
  const range = first < last ? `, the largest of ${first} to ${last}` : "";
  return `Partition ${barPartitions[index]}${range}: ${formatSize(bars[index])}`;
}

function createKeyList({ heavy_keys: heavyKeys, progress }) {
  const pairs = heavyKeys
    .slice(0, MAX_KEYS)
    .map(({ key, records, partition }) => [
      [h("code", null, key), partition !== null && ` in partition ${partition}`],
      `${formatCount(records)} records`,
    ]);
  const heading = h("h3", null, progress < 1 ? "Heaviest keys so far" : "Heaviest keys");
  return pairs.length > 0 && [heading, createDefinitionList(pairs, "numbers")];
}
