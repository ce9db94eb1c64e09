// The cluster page: jobs and workers.

import { makeJobLink } from "../urls.js";
import { getJson } from "../api.js";
import { h, render } from "../dom.js";
import {
  formatCount,
  formatDuration,
  formatJobProgress,
  formatTimestamp,
  formatSize,
} from "../format.js";
import {
  createAge,
  createBadge,
  createProgressBar,
  createCard,
  createEmptyState,
  setTitle,
  createTable,
  createTile,
} from "../components.js";
import { formatBacklog } from "../job/stream.js";
import { removeColorCodes } from "../job/terminal-text.js";
import { requestRefresh, startPolling } from "../polling.js";

const INITIAL_HISTORY_LIMIT = 20;

export function showClusterPage({ root, signal }) {
  setTitle("Cluster");
  let historyLimit = INITIAL_HISTORY_LIMIT;

  function showMore() {
    historyLimit *= 5;
    requestRefresh();
  }

  async function refresh() {
    const { now, workers, jobs, has_more } = await getJson(
      "cluster",
      { past: historyLimit },
      signal,
    );
    const activeJobs = jobs.filter((job) => !job.ended_at);
    const endedJobs = jobs.filter((job) => job.ended_at);
    const hint = [
      "No job is running. Start one with ",
      h("code", null, "tidemill run"),
      " or in the ",
    ];
    render(
      root,
      h("h1", null, "Cluster"),
      createTiles(workers, activeJobs),
      createCard(
        "Running and queued",
        null,
        activeJobs.length
          ? createJobTable(activeJobs, now)
          : createEmptyState(hint, h("a", { href: "#/console" }, "console"), "."),
      ),
      createCard(
        "Workers",
        null,
        workers.length
          ? createWorkerTable(workers, now)
          : createEmptyState(
              "No worker is connected. Start one with ",
              h("code", null, "tidemill worker"),
              ".",
            ),
      ),
      createCard(
        "Past jobs",
        has_more && h("button", { onclick: showMore }, "Show more"),
        endedJobs.length
          ? createJobTable(endedJobs, now)
          : createEmptyState("No job has ended yet."),
      ),
    );
  }

  return startPolling(signal, refresh);
}

function createTiles(workers, jobs) {
  const formatTotal = (field) =>
    formatCount(workers.reduce((sum, worker) => sum + worker[field], 0));
  const queued = jobs.filter((job) => job.state === "queued").length;
  return h(
    "dl.tiles",
    null,
    createTile("Workers", formatCount(workers.length)),
    createTile(
      "Slots in use",
      formatTotal("slots_busy"),
      h("small", null, ` of ${formatTotal("slots")}`),
    ),
    createTile("Running jobs", formatCount(jobs.length - queued)),
    createTile("Queued jobs", formatCount(queued)),
  );
}

function createJobTable(jobs, now) {
  const describeJob = ({ waiting_for, error }) =>
    waiting_for ? `Waiting for ${waiting_for}` : removeColorCodes(error);
  const renderName = (job) => [
    h("a.name", { href: makeJobLink(job.id) }, job.name),
    h("code.muted", null, job.id),
    h("div.detail", null, describeJob(job)),
  ];
  const renderProgress = (job) => {
    const { stream } = job;
    if (stream) return `Batch ${formatCount(stream.batch_count)}, backlog ${formatBacklog(stream)}`;
    // A loop that may stop early has no known end.
    if (job.loop_round) return formatJobProgress(job);
    return createProgressBar(job.progress, "Progress", job.state);
  };
  const renderSubmitted = ({ submitted_at }) =>
    createAge(now - submitted_at, formatTimestamp(submitted_at));
  return createTable(
    [
      ["Job", renderName, "grow"],
      ["State", (job) => createBadge(job.state), "fixed"],
      ["Progress", renderProgress, "progress-cell"],
      [
        "Tasks",
        (job) => `${formatCount(job.tasks_done)} / ${formatCount(job.tasks)}`,
        "number.fixed",
      ],
      ["Time", (job) => formatDuration((job.ended_at || now) - job.submitted_at), "number.fixed"],
      ["Submitted", renderSubmitted, "number.fixed"],
    ],
    jobs,
  );
}

function createWorkerTable(workers, now) {
  const renderName = (worker) => [
    h("span.name", null, worker.host),
    h("code.muted", null, worker.id),
    h("div.detail", null, worker.set_aside),
  ];
  const renderSlots = ({ slots, slots_busy }) =>
    h(
      "div.bar",
      null,
      h("progress", { value: slots_busy, max: slots, "aria-label": "Slots in use" }),
      h("span", null, `${slots_busy} / ${slots}`),
    );
  return createTable(
    [
      ["Worker", renderName, "grow"],
      ["Slots in use", renderSlots, "progress-cell"],
      ["Memory per slot", (worker) => formatSize(worker.slot_memory_bytes), "number.fixed"],
      ["Disk free", (worker) => formatSize(worker.disk_free_bytes), "number.fixed"],
      ["Last heartbeat", (worker) => createAge(now - worker.last_heartbeat_at), "number.fixed"],
    ],
    workers,
    "stacked",
  );
}
