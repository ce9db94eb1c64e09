// The job page: a heading and the overview, attempts and log tabs.

import { makeJobLink, makeJobPath } from "../urls.js";
import { callApi, getJson } from "../api.js";
import { closeDialogs, showDialog } from "../dialogs.js";
import { h, render } from "../dom.js";
import { formatDuration, formatTimestamp, formatJobProgress } from "../format.js";
import { createAttemptsTab } from "../job/attempts.js";
import { createLogTab } from "../job/log.js";
import { createOverviewTab } from "../job/overview.js";
import { createBadge, createNotice, setTitle } from "../components.js";
import { requestRefresh, startPolling } from "../polling.js";

// Each factory takes the tab's root element and the page, and returns its refresh function.
const TABS = new Map([
  ["", ["Overview", createOverviewTab]],
  ["attempts", ["Attempts", createAttemptsTab]],
  ["log", ["Log", createLogTab]],
]);

export function showJobPage(page, id, tab = "") {
  if (!TABS.has(tab)) throw new Error("There is no such page.");
  const head = h("div.stack");
  const body = h("div.stack");
  page.root.append(head, body);
  const refreshTab = TABS.get(tab)[1](body, page);
  // "confirming" while the dialog is open, then "sent" or "too late". Undefined after Cancel.
  let killState;

  async function handleKillClick(job) {
    killState = "confirming";
    await confirmKill(job, () => (killState = "sent"));
    if (killState === "confirming") killState = undefined;
    requestRefresh();
  }

  async function refresh() {
    const job = await getJson(makeJobPath(id), {}, page.signal);
    // Pin the id, so that "latest" cannot resolve to another job before the user clicks Kill.
    id = job.id;
    setTitle(job.ended_at || job.stream ? job.name : `${formatJobProgress(job)} · ${job.name}`);
    if (killState === "confirming" && !isKillable(job)) killState = "too late";
    if (killState && !isKillable(job)) closeDialogs();
    render(
      head,
      createHeading(job, () => handleKillClick(job)),
      createTabs(job, tab),
      killState && createNotKilledNotice(job),
      createWaitingNotice(job),
    );
    await refreshTab(job);
    return Boolean(job.ended_at);
  }

  return startPolling(page.signal, refresh);
}

const isKillable = (job) => !job.ended_at && job.state !== "committing";

function createHeading(job, onKillClick) {
  const elapsed = formatDuration((job.ended_at || job.now) - job.submitted_at);
  const progress = job.stream ? "continuous, for" : `${formatJobProgress(job)} after`;
  const time = job.ended_at ? `took ${elapsed}` : `${progress} ${elapsed}`;
  return h(
    "header.heading",
    null,
    h(
      "div",
      null,
      h(
        "div.title",
        null,
        h("h1", null, job.name),
        h("span", { role: "status" }, createBadge(job.state)),
      ),
      h(
        "p.muted",
        null,
        h("code", null, job.id),
        ` · submitted ${formatTimestamp(job.submitted_at)} · ${time}`,
      ),
    ),
    !job.ended_at &&
      h("button.danger", { onclick: onKillClick, disabled: !isKillable(job) }, "Kill job"),
  );
}

function confirmKill(job, onSend) {
  const effect = job.stream ? "keeps its committed batches" : "writes no output";
  return showDialog({
    title: "Kill this job?",
    body: h("p", null, h("strong", null, job.name), ` stops at once, and ${effect}.`),
    submitLabel: "Kill",
    isDangerous: true,
    onSubmit() {
      onSend();
      return callApi("POST", makeJobPath(job.id, "kill"));
    },
  });
}

function createNotKilledNotice(job) {
  if (isKillable(job) || job.state === "killed") return null;
  const outcome = job.ended_at ? `has already ${job.state}` : "is already committing its output";
  return h("p.notice.warning", { role: "alert" }, `The job was not killed: it ${outcome}.`);
}

function createTabs(job, current) {
  const createLink = ([tab, [name]]) =>
    h("a", { href: makeJobLink(job.id, tab), "aria-current": tab === current && "page" }, name);
  return h("nav.tabs", { "aria-label": "Job" }, [...TABS].map(createLink));
}

const createWaitingNotice = (job) =>
  job.waiting_for && createNotice("warning", `Waiting for ${job.waiting_for}`);
