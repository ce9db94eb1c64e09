// The job page's paginated list of attempts.

import { makeJobLink, makeJobPath } from "../urls.js";
import { getJson } from "../api.js";
import { h, render } from "../dom.js";
import { formatDuration, formatPercent, toSentenceCase } from "../format.js";
import { createBadge, createCard, createEmptyState, createTable } from "../components.js";
import { createPagination, redirectIfPastEnd } from "../pagination.js";
import { createFailureDetails } from "./failure.js";
import { removeColorCodes } from "./terminal-text.js";

const PAGE_SIZE = 50;
const FILTERS = ["all", "running", "failed", "retries", "backup", "slowest"];

export function createAttemptsTab(root, { signal, query }) {
  const show = query.get("show") ?? "all";
  const offset = Number(query.get("offset") ?? 0);
  const stage = query.get("stage") ?? undefined;
  const attempt = query.get("attempt") ?? undefined;

  return async (job) => {
    const parameters = { show, stage, offset, attempt, limit: PAGE_SIZE };
    const { attempts, total } = await getJson(makeJobPath(job.id, "attempts"), parameters, signal);
    const createLink = (text, linkQuery, isCurrent) =>
      h(
        "a",
        { href: makeJobLink(job.id, "attempts", linkQuery), "aria-current": isCurrent && "true" },
        text,
      );
    const filters = FILTERS.map((name) =>
      createLink(toSentenceCase(name), { show: name, stage }, !attempt && name === show),
    );
    const stageFilter =
      stage in job.stages &&
      h("span", null, `Only ${job.stages[stage].name} · `, createLink("All steps", { show }));
    const makeLink = (start) => makeJobLink(job.id, "attempts", { show, stage, offset: start });
    const pageRange = { offset, total, pageSize: PAGE_SIZE, makeLink };
    if (redirectIfPastEnd(pageRange)) return;
    const failure = attempt && attempts[0]?.failure;
    render(
      root,
      createCard(
        "Attempts",
        [stageFilter, h("nav.filters", { "aria-label": "Filter" }, filters)],
        attempts.length
          ? [createAttemptTable(job, attempts), !attempt && createPagination(pageRange)]
          : createEmptyState("No matching attempts."),
      ),
      failure && createCard("Error", null, createFailureDetails(failure)),
    );
  };
}

function createAttemptTable(job, attempts) {
  function linkToAttempt(id, message) {
    const text = removeColorCodes(message);
    return id ? h("a", { href: makeJobLink(job.id, "attempts", { attempt: id }) }, text) : text;
  }
  function describeAttempt({ id, state, failure, progress }) {
    if (failure) return linkToAttempt(id, failure.message.split("\n")[0]);
    if (state !== "running" || !progress) return "";
    return `${formatPercent(progress.bytes_done / (progress.bytes_total || 1))} ${progress.status}`;
  }
  function renderDetails(attempt) {
    const cause = attempt.retry_cause;
    return [
      describeAttempt(attempt),
      cause && h("div.detail", null, "Retry. ", linkToAttempt(cause.attempt_id, cause.reason)),
    ];
  }
  const getElapsedSeconds = (attempt) =>
    (attempt.ended_at || job.ended_at || job.now) - attempt.started_at;
  return createTable(
    [
      ["Task", (attempt) => attempt.task_name, "name"],
      ["Attempt", (attempt) => attempt.number, "number"],
      [
        "State",
        (attempt) => [createBadge(attempt.state), " ", attempt.backup && createBadge("backup")],
      ],
      ["Worker", (attempt) => [attempt.worker_host, h("code.muted", null, attempt.worker_id)]],
      ["Start", (attempt) => `+${formatDuration(attempt.started_at - job.submitted_at)}`, "number"],
      ["Time", (attempt) => formatDuration(getElapsedSeconds(attempt)), "number"],
      ["Details", renderDetails, "grow"],
      [
        "Log",
        (attempt) => h("a", { href: makeJobLink(job.id, "log", { task: attempt.id }) }, "Log"),
      ],
    ],
    attempts,
  );
}
