// The console page. Its prompt, transcript and variables persist across page navigation.

import { makeJobLink } from "../urls.js";
import { drawChart } from "../charts/charts.js";
import { WorkerClient } from "../console/worker-client.js";
import { CommandHistory } from "../console/history.js";
import { h, render } from "../dom.js";
import { formatDuration } from "../format.js";
import { createBadge, createProgressBar, setTitle } from "../components.js";

const MAX_BLOCKS = 3000;
const REFERENCE = [
  ["#ls, #mkdir, #cat, #rm [-rf]", "Files in the store"],
  ["fs.put()", "Upload files"],
  ["fs.read(path).data", "The text of a file or an output directory"],
  ["runJs(script, input, output)", "Run a JavaScript job"],
  [
    'pig.from(input).mapReduce(script, "word, count:long").orderBy("count DESC").take(15).to(output)',
    "Run a pipeline",
  ],
  ['fs.read(path, {encoding: "cp1252"})', "Decode other text; also runJs and pig.from"],
  ['parse(text, "word, count:long")', "Turn tab-separated lines into objects"],
  ["graph.bar(rows, {title, x, y, orientation})", "Draw a chart; also graph.line and graph.pie"],
  ["print(…), #clear, #help", "Print, clear the screen, show this"],
];

let view;

export function showConsolePage({ root }) {
  setTitle("Console");
  view ??= new ConsoleView();
  root.append(view.element);
  view.input.focus();
  view.input.scrollIntoView({ block: "nearest" });
}

addEventListener("signedout", () => {
  view?.worker.terminate();
  view = undefined;
});

class ConsoleView {
  history = new CommandHistory();
  worker = new WorkerClient((output) => this.showOutput(output));
  transcript = h("div.transcript", { role: "log" }, createReference());
  input = h("textarea", {
    rows: 1,
    spellcheck: "false",
    autocapitalize: "off",
    "aria-label": "JavaScript",
    onkeydown: (event) => this.handleKey(event),
    oninput: () => this.setInput(this.input.value),
  });
  stopButton = h("button", { hidden: true, onclick: () => this.worker.interrupt() }, "Stop");
  hint = "Enter runs · Shift+Enter adds a line · ↑ ↓ history · Esc stops";
  element = h(
    "div.stack",
    null,
    h("header.heading", null, h("h1", null, "Console"), h("span.muted", null, this.hint)),
    h(
      "div.card.console",
      null,
      this.transcript,
      h("div.prompt", null, this.input, this.stopButton),
    ),
  );
  jobBlocks = new Map();

  handleKey(event) {
    const { value, selectionStart, selectionEnd } = this.input;
    const isInterrupt = event.key === "c" && event.ctrlKey && selectionStart === selectionEnd;
    if (event.isComposing) return;
    if (event.key === "Enter" && !event.shiftKey) this.run(value);
    else if (this.worker.isBusy && (event.key === "Escape" || isInterrupt)) this.worker.interrupt();
    else if (event.key === "ArrowUp" && !value.slice(0, selectionStart).includes("\n")) {
      this.setInput(this.history.getPrevious(value));
    } else if (event.key === "ArrowDown" && !value.slice(selectionEnd).includes("\n")) {
      this.setInput(this.history.getNext(value));
    } else return;
    event.preventDefault();
  }

  setInput(text) {
    if (this.input.value !== text) this.input.value = text;
    this.input.rows = Math.min(text.split("\n").length, 16);
  }

  async run(source) {
    if (this.worker.isBusy || !source.trim()) return;
    this.history.add(source);
    this.setInput("");
    const command = this.append(h("pre.command", null, source));
    this.stopButton.hidden = false;
    const { isIncomplete } = await this.worker.run(source);
    if (isIncomplete) {
      command.remove();
      this.setInput(`${source}\n${this.input.value}`);
    }
    if (document.activeElement === this.stopButton) this.input.focus();
    this.stopButton.hidden = true;
    this.jobBlocks.clear();
  }

  showOutput(output) {
    if (output.kind === "chart") this.append(drawChart(output.chart));
    else if (output.kind === "clear") this.transcript.replaceChildren();
    else if (output.kind === "help") this.append(createReference());
    else if (output.kind === "job") this.showJob(output.job);
    else this.append(h(output.kind === "error" ? "pre.error" : "pre.result", null, output.text));
  }

  showJob(job) {
    if (!this.jobBlocks.has(job.id)) this.jobBlocks.set(job.id, this.append(h("div.job-line")));
    render(
      this.jobBlocks.get(job.id),
      h("a.name", { href: makeJobLink(job.id) }, job.name),
      createBadge(job.state),
      createProgressBar(job.progress, "Progress", job.state),
      h("span.muted", null, formatDuration((job.ended_at || job.now) - job.submitted_at)),
      h("a", { href: makeJobLink(job.id, "log") }, "Log"),
      h("span.muted", null, job.waiting_for && `Waiting for ${job.waiting_for}`),
    );
  }

  append(block) {
    this.transcript.append(block);
    if (this.transcript.childElementCount > MAX_BLOCKS) this.transcript.firstChild.remove();
    cancelAnimationFrame(this.scrollFrame);
    this.scrollFrame = requestAnimationFrame(() => this.input.scrollIntoView({ block: "nearest" }));
    return block;
  }
}

function createReference() {
  const createRow = ([code, description]) => [h("dt", null, description), h("dd", null, code)];
  return h("dl.reference", null, REFERENCE.map(createRow));
}
