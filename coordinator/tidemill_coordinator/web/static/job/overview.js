// The job page's overview tab: error, stages, timeline, partitions, counters and settings.

import { makeFileLink, makeJobLink, makeJobPath } from "../urls.js";
import { getJson } from "../api.js";
import { h, render } from "../dom.js";
import { formatCount, formatDuration, pluralize, toSentenceCase, formatSize } from "../format.js";
import {
  createProgressBar,
  createCard,
  createDefinitionList,
  createNotice,
  createTable,
} from "../components.js";
import { createFailureDetails } from "./failure.js";
import { createGraphCard } from "./graph.js";
import { createPartitionsCard } from "./partitions.js";
import { createProfileList, createStacksCard } from "./stacks.js";
import { createStreamTiles } from "./stream.js";
import { removeColorCodes } from "./terminal-text.js";
import { createTimelineCard } from "./timeline.js";

// The timeline is expensive to render, so it is refreshed only when the job's elapsed time has
// grown by this fraction, or after MAX_TIMELINE_AGE_SECONDS.
const TIMELINE_GROWTH = 0.5;
const MAX_TIMELINE_AGE_SECONDS = 15;

export function createOverviewTab(root, { signal }) {
  const [top, middle, bottom] = [h("div.stack"), h("div.stack"), h("div.columns")];
  const [stacks, graph] = [h("div"), h("div")];
  root.append(top, stacks, graph, middle, bottom);
  const updateStacksCard = createStacksCard(stacks, signal);
  const selectedBars = new Map();
  let version;
  let redrawAt = 0;

  return async (job) => {
    const notes = job.notes.map((note) => createNotice("warning", removeColorCodes(note)));
    render(
      top,
      job.failure && createErrorCard(job),
      job.stream && createStreamTiles(job),
      createCard("Steps", job.stream && "Latest batch", createStageTable(job)),
      notes,
    );
    updateStacksCard(job);
    render(graph, createGraphCard(job));
    render(
      bottom,
      h(
        "div.stack",
        null,
        createPartitionsCard(job, selectedBars),
        createSettingsCard(job),
        createProfileCard(job),
      ),
      h("div.stack", null, createReuseCard(job), createCountersCard(job)),
    );
    if (!job.ended_at && job.now < redrawAt) return;
    redrawAt =
      job.now + Math.min((job.now - job.submitted_at) * TIMELINE_GROWTH, MAX_TIMELINE_AGE_SECONDS);
    const timeline = await getJson(makeJobPath(job.id, "timeline"), { unless: version }, signal);
    if (timeline.version !== version) render(middle, createTimelineCard(job, timeline));
    version = timeline.version;
  };
}

function createErrorCard({ id, failure, failed_attempt_id: task }) {
  const log =
    task && h("a", { href: makeJobLink(id, "log", { task }) }, "Log of the failed attempt");
  return createCard("Error", log, createFailureDetails(failure));
}

function createStageTable(job) {
  const getSeconds = (stage) => (stage.ended_at || job.ended_at || job.now) - stage.started_at;
  const getState = (stage) => (stage.progress === 1 ? "succeeded" : job.state);
  const renderName = (stage) => [h("i.swatch", { "data-color": stage.index % 6 }), stage.name];
  const renderProgress = (stage) => [
    createProgressBar(stage.progress, stage.name, getState(stage)),
    h("div.detail", null, !job.ended_at && describeActivity(stage)),
  ];
  function renderRetries({ retries, index }) {
    const href = makeJobLink(job.id, "attempts", { show: "retries", stage: index });
    return retries ? h("a", { href }, formatCount(retries)) : "–";
  }
  const showIfStarted = (cell) => (stage) => (stage.started_at ? cell(stage) : "–");
  return createTable(
    [
      ["Step", renderName, "name"],
      ["Progress", renderProgress, "grow"],
      [
        "Tasks",
        (stage) => `${formatCount(stage.tasks_done)} / ${formatCount(stage.tasks)}`,
        "number.fixed",
      ],
      [
        "Input",
        (stage) => (stage.bytes_total ? formatSize(stage.bytes_total) : "–"),
        "number.fixed",
      ],
      [
        "Rate",
        showIfStarted((stage) => `${formatSize(stage.bytes_done / (getSeconds(stage) || 1))}/s`),
        "number.fixed",
      ],
      ["Time", showIfStarted((stage) => formatDuration(getSeconds(stage))), "number.fixed"],
      ["Retries", renderRetries, "number"],
    ],
    job.stages.map((stage, index) => ({ ...stage, index })).filter((stage) => !stage.dropped),
    "stacked",
  );
}

function describeActivity(stage) {
  const { attempts_running, tasks_recomputing, bytes_fetched, bytes_to_fetch, seconds_left } =
    stage;
  const isFetching = attempts_running && bytes_fetched < bytes_to_fetch;
  const parts = [
    tasks_recomputing && `recomputing ${pluralize(tasks_recomputing, "lost task")}`,
    attempts_running && `${pluralize(attempts_running, "attempt")} running`,
    isFetching && `shuffled ${formatSize(bytes_fetched)} of ${formatSize(bytes_to_fetch)}`,
    seconds_left && `about ${formatDuration(seconds_left)} left`,
  ];
  return parts.filter(Boolean).join(" · ");
}

function createReuseCard({ reuse }) {
  if (!reuse) return null;
  const listSplitCounts = (label, countsByReason) =>
    Object.keys(countsByReason)
      .sort()
      .map((reason) => [label, `${pluralize(countsByReason[reason], "split")}: ${reason}`]);
  return createCard(
    "Incremental run",
    null,
    createDefinitionList([
      ["Reused splits", `${formatCount(reuse.reused_splits)} of ${formatCount(reuse.splits)}`],
      [
        "Reused input",
        `${formatSize(reuse.reused_input_bytes)} of ${formatSize(reuse.input_bytes)}`,
      ],
      ...reuse.full_run_reasons.map((reason) => ["Read in full", reason]),
      ...listSplitCounts("Mapped", reuse.miss_reasons),
      ...listSplitCounts("Not saved", reuse.save_errors),
    ]),
  );
}

function createCountersCard({ counters, built_in_counters: builtIn }) {
  const userCounters = Object.keys(counters).filter((name) => !builtIn.includes(name));
  const formatValue = (name) => (name.includes("bytes") ? formatSize : formatCount)(counters[name]);
  const pairs = [
    ...userCounters.sort().map((name) => [h("code", null, name), formatCount(counters[name])]),
    ...builtIn.map((name) => [toSentenceCase(name), formatValue(name)]),
  ];
  return pairs.length > 0 && createCard("Counters", null, createDefinitionList(pairs, "numbers"));
}

function createSettingsCard({ state, settings, output, priority, conf }) {
  const renderPath = (path, isLinked) =>
    isLinked && path.startsWith("store:") && !/[*?[{]/.test(path)
      ? h("a", { href: makeFileLink(path.slice("store:".length)) }, path)
      : path;
  const inputs = (settings?.inputs ?? []).map((path) => h("div", null, renderPath(path, true)));
  return createCard(
    "Settings",
    null,
    createDefinitionList([
      ["Input", inputs.length > 0 && inputs],
      ["Output", renderPath(settings?.output || output.url, state === "succeeded")],
      ["Overwrite", output.overwrite && "Yes"],
      ["Reducers", settings?.reducers],
      ["Priority", priority],
      ...Object.keys(conf)
        .sort()
        .map((name) => [h("code", null, name), conf[name] || "(empty)"]),
    ]),
  );
}

function createProfileCard({ profile, ended_at }) {
  const list = createProfileList(profile);
  return list && createCard("Profile", !ended_at && "Finished tasks only", list);
}
