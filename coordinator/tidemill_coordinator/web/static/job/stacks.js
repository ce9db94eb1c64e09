// Shows what a job's running tasks are executing, and a short profile, on request.

import { ApiError, callApi } from "../api.js";
import { createCard, createDefinitionList, createEmptyState, createNotice } from "../components.js";
import { h, render } from "../dom.js";
import { formatDuration, pluralize } from "../format.js";
import { makeJobPath } from "../urls.js";

const PROFILE_SECONDS = 3;
const MAX_PROFILE_LINES = 15;

/** Returns a function that updates the card in `root` for a job. */
export function createStacksCard(root, signal) {
  let job, result, error;
  let pendingMessage = "";

  async function requestStacks(profileSeconds) {
    if (pendingMessage) return;
    pendingMessage = profileSeconds ? `Sampling for ${profileSeconds} s…` : "Asking the workers…";
    draw();
    try {
      const query = { profile_seconds: profileSeconds };
      const stacks = await callApi("POST", makeJobPath(job.id, "stacks"), { query, signal });
      [result, error] = [{ ...stacks, takenAt: new Date() }, null];
    } catch (caught) {
      if (signal.aborted) return;
      if (!(caught instanceof ApiError)) throw caught;
      error = caught;
    }
    pendingMessage = "";
    draw();
  }

  // A disabled button would lose the keyboard focus.
  const createButton = (label, profileSeconds) =>
    h(
      "button",
      { onclick: () => requestStacks(profileSeconds), "aria-disabled": pendingMessage && "true" },
      label,
    );

  function draw() {
    root.hidden = Boolean(job.ended_at) && !result;
    const buttons = !job.ended_at && [
      createButton("Show stacks", 0),
      createButton(`Profile for ${PROFILE_SECONDS} s`, PROFILE_SECONDS),
    ];
    const takenAt = result && `Taken at ${result.takenAt.toLocaleTimeString()}`;
    render(
      root,
      createCard(
        "Running tasks",
        [
          h("span.stacks-status", { role: "status" }, pendingMessage || takenAt),
          h("div.actions", null, buttons),
        ],
        error && h("div.task-stack", null, createNotice("danger", error.message)),
        result && createResult(result),
      ),
    );
  }

  return (updatedJob) => {
    job = updatedJob;
    draw();
  };
}

/** `profile` maps a line of code to its seconds. Returns false if it is empty. */
export function createProfileList(profile) {
  const entries = Object.entries(profile).sort(([, left], [, right]) => right - left);
  const totalSeconds = entries.reduce((sum, [, seconds]) => sum + seconds, 0);
  const pairs = entries
    .slice(0, MAX_PROFILE_LINES)
    .map(([location, seconds]) => [
      h("code", null, location),
      `${formatDuration(seconds)} · ${Math.round((100 * seconds) / totalSeconds)}%`,
    ]);
  return totalSeconds > 0 && createDefinitionList(pairs, "numbers");
}

function createResult({ attempts, omitted_attempts: omittedCount, profile }) {
  const profileList = createProfileList(profile);
  return [
    profileList &&
      h("div.task-stack", null, h("h3", null, "Profile, summed over the tasks"), profileList),
    attempts.length ? attempts.map(createAttemptStack) : createEmptyState("No task is running."),
    omittedCount > 0 && h("footer.muted", null, `And ${pluralize(omittedCount, "other task")}.`),
  ];
}

function createAttemptStack({ task_name: task, number, worker_id, seconds, status, stack }) {
  const createCode = (text) => text && h("code", null, text);
  const location = stack.place ?? {};
  const batch = pluralize(stack.batch_records, location.key ? "key" : "record");
  const libraryFrames = stack.library_frames.map((frame) => h("div", null, formatFrame(frame)));
  return h(
    "article.task-stack",
    { "aria-label": `${task}.${number}` },
    h(
      "h3",
      null,
      h("strong", null, `${task}.${number}: ${stack.activity}`),
      ` on ${worker_id}, for ${formatDuration(seconds)}`,
    ),
    stack.user_frames.length > 0 && h("ol.frames", null, stack.user_frames.map(createUserFrame)),
    createDefinitionList([
      ["Batch", stack.batch_records > 0 && `${batch}, beginning at`],
      ["File", createCode(location.input_file)],
      ["Position", createCode(location.position)],
      ["Record", createCode(location.record)],
      ["Key", createCode(location.key)],
      ["Argument", createCode(stack.argument)],
      ["Status", status],
      ["Note", stack.note],
      ["Inside", libraryFrames.length > 0 && h("code.muted", null, libraryFrames)],
    ]),
  );
}

const formatFrame = ({ file, line, function: name }) =>
  `${line ? `${file}:${line}` : file} ${name}`.trimStart();

const createUserFrame = (frame) =>
  h(
    "li",
    null,
    h("code", null, formatFrame(frame)),
    frame.source && h("code.source", null, frame.source),
  );
