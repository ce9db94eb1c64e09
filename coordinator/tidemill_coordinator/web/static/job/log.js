// The job page's live log of task output.

import { makeJobLink, makeJobPath } from "../urls.js";
import { getJson } from "../api.js";
import { h, render } from "../dom.js";
import { createCard, createEmptyState, createNotice } from "../components.js";
import { renderTerminalText } from "./terminal-text.js";

// While the view follows the end of the log, older text beyond this length is removed.
const MAX_FOLLOWED_CHARACTERS = 1_000_000;

export function createLogTab(root, { signal, query }) {
  const task = query.get("task") ?? "";
  const filter = h("input", {
    type: "search",
    value: task,
    placeholder: "Only this task, like map-0.2",
    "aria-label": "Task",
  });
  const form = h("form", { onsubmit: applyFilter }, filter);
  const errorNotice = h("div", { role: "alert" });
  const emptyState = h("div");
  const view = new LogView(loadEarlier);
  root.append(errorNotice, createCard("Log", form, emptyState, view.element));
  let jobId, cursor;

  const fetchLog = (range) => getJson(makeJobPath(jobId, "log"), { task, ...range }, signal);
  const showError = (error) => render(errorNotice, createNotice("danger", error.message));

  function applyFilter(event) {
    event.preventDefault();
    if (jobId) location.assign(makeJobLink(jobId, "log", { task: filter.value.trim() }));
  }

  function loadEarlier(before) {
    render(errorNotice);
    fetchLog({ before }).then((response) => view.prepend(response), showError);
  }

  return async (job) => {
    jobId = job.id;
    try {
      const response = await fetchLog({ cursor });
      if (cursor === undefined) render(errorNotice);
      cursor = response.cursor;
      view.append(response);
    } catch (error) {
      // The filter names no task of the job.
      if (error.status !== 404) throw error;
      return showError(error);
    }
    const emptyText = job.ended_at ? "Nothing was printed." : "Nothing has been printed yet.";
    render(emptyState, view.element.hidden && createEmptyState(emptyText));
  };
}

/** Shows a contiguous range of the log, as one block for each response. */
class LogView {
  #blocks = [];
  #lines = h("div", { role: "log", "aria-label": "Log lines" });
  #earlierButton;
  element;

  constructor(onLoadEarlier) {
    const handleClick = () => onLoadEarlier(this.#blocks[0].start);
    this.#earlierButton = h("button", { onclick: handleClick }, "Load earlier lines");
    this.element = h("div.log", { tabindex: 0, hidden: true }, this.#earlierButton, this.#lines);
  }

  append(response) {
    if (!response.entries.length) return;
    const { element } = this;
    const isAtEnd = element.scrollTop + element.clientHeight >= element.scrollHeight - 8;
    // A response that is cut does not continue the blocks before it.
    if (response.is_cut) this.#removeBlocks(this.#blocks.length);
    const block = createBlock(response, this.#blocks.length > 0);
    this.#blocks.push(block);
    this.#lines.append(block.element);
    while (isAtEnd && this.#countCharacters() > MAX_FOLLOWED_CHARACTERS) this.#removeBlocks(1);
    this.#earlierButton.hidden = !this.#blocks[0].hasEarlier;
    element.hidden = false;
    if (isAtEnd) element.scrollTop = element.scrollHeight;
  }

  prepend(response) {
    // The first block may have changed during the request, such as after a double click.
    if (response.cursor !== this.#blocks[0].start) return;
    const { element } = this;
    const distanceFromEnd = element.scrollHeight - element.scrollTop;
    const block = createBlock(response, false);
    this.#blocks.unshift(block);
    this.#lines.prepend(block.element);
    this.#earlierButton.hidden = !block.hasEarlier;
    element.scrollTop = element.scrollHeight - distanceFromEnd;
    element.focus({ preventScroll: true });
  }

  #countCharacters() {
    return this.#blocks.reduce((total, block) => total + block.characterCount, 0);
  }

  #removeBlocks(count) {
    for (const block of this.#blocks.splice(0, count)) block.element.remove();
  }
}

function createBlock({ entries, start, is_cut }, followsBlock) {
  function createEntry({ task_name, attempt_number, text }) {
    const label = attempt_number > 1 ? `${task_name}.${attempt_number}` : task_name;
    const body = h("span", null, renderTerminalText(text));
    return h("div.log-entry", null, h("span.muted", null, label), body);
  }
  return {
    start,
    hasEarlier: is_cut || followsBlock,
    characterCount: entries.reduce((total, entry) => total + entry.text.length, 0),
    element: h("div", null, entries.map(createEntry)),
  };
}
