// The page's client for the Web Worker that evaluates console input. A worker may block, so user
// code needs no `await`, and an infinite loop does not freeze the page.

import { callApi } from "../api.js";
import { showUploadDialog } from "../upload-dialog.js";
import {
  CELL_COUNT,
  INTERRUPTED,
  RESPONSE_ID,
  RESPONSE_LENGTH,
  UPLOADED,
  WAKE,
} from "./shared-memory.js";

// The worker is terminated if user code ignores an interrupt for this long.
const INTERRUPT_TIMEOUT_MS = 1500;
// Fits the 32 MB of `fs.read`, even if JSON escapes every character.
const MAX_RESPONSE_BYTES = 256 * 1024 * 1024;
const WORKER_URL = new URL("worker.js", import.meta.url).href;
// The CSP requires Trusted Types for script URLs. Older browsers lack that API.
const policy = globalThis.trustedTypes?.createPolicy("console-worker", {
  createScriptURL: () => WORKER_URL,
});

export class WorkerClient {
  #showOutput;
  #worker = null;
  #cells;
  #responseBuffer;
  #latestRequest;
  #onDone = null;
  #interruptTimer;

  constructor(showOutput) {
    this.#showOutput = showOutput;
  }

  get isBusy() {
    return this.#onDone !== null;
  }

  /** Resolves to {isIncomplete}. Incomplete input is not evaluated. */
  run(source) {
    this.#worker ??= this.#startWorker();
    Atomics.store(this.#cells, INTERRUPTED, 0);
    this.#worker.postMessage({ source, cells: this.#cells, responseBuffer: this.#responseBuffer });
    return new Promise((resolve) => (this.#onDone = resolve));
  }

  interrupt() {
    this.#setCellAndNotify(INTERRUPTED, 1);
    this.#interruptTimer ??= setTimeout(
      () =>
        this.#fail("The code did not stop, so the console was restarted without its variables."),
      INTERRUPT_TIMEOUT_MS,
    );
  }

  terminate() {
    this.#worker?.terminate();
    this.#worker = this.#latestRequest = null;
    this.#finish();
  }

  #startWorker() {
    this.#cells = new Int32Array(new SharedArrayBuffer(CELL_COUNT * Int32Array.BYTES_PER_ELEMENT));
    this.#responseBuffer = new SharedArrayBuffer(0, { maxByteLength: MAX_RESPONSE_BYTES });
    const worker = new Worker(policy?.createScriptURL("") ?? WORKER_URL, { type: "module" });
    worker.onmessage = ({ data }) => worker === this.#worker && this.#handleMessage(data);
    worker.onerror = () => this.#fail("The console could not start. Is the coordinator running?");
    return worker;
  }

  async #handleMessage(message) {
    if (message.kind === "done") this.#finish(message);
    else if (message.kind === "request") await this.#forwardRequest(message);
    else if (message.kind !== "upload") this.#showOutput(message);
    else {
      const paths = await showUploadDialog(message.directory);
      if (paths.length) this.#showOutput({ kind: "text", text: paths.join("\n") });
      this.#setCellAndNotify(UPLOADED, paths.length);
    }
  }

  async #forwardRequest(request) {
    this.#latestRequest = request;
    const { id, method, path, query, body } = request;
    const response = await callApi(method, path, { query, body }).then(
      (result) => ({ result }),
      (error) => ({ error: error.message, status: error.status }),
    );
    // After an interrupt, the worker may be waiting for a later request's response.
    if (request !== this.#latestRequest) return;
    const bytes = new TextEncoder().encode(JSON.stringify(response));
    this.#responseBuffer.grow(Math.max(bytes.length, this.#responseBuffer.byteLength));
    new Uint8Array(this.#responseBuffer).set(bytes);
    Atomics.store(this.#cells, RESPONSE_LENGTH, bytes.length);
    this.#setCellAndNotify(RESPONSE_ID, id);
  }

  #setCellAndNotify(cell, value) {
    Atomics.store(this.#cells, cell, value);
    Atomics.add(this.#cells, WAKE, 1);
    Atomics.notify(this.#cells, WAKE);
  }

  #fail(text) {
    this.#showOutput({ kind: "error", text });
    this.terminate();
  }

  #finish({ isIncomplete = false } = {}) {
    clearTimeout(this.#interruptTimer);
    this.#onDone?.({ isIncomplete });
    this.#onDone = this.#interruptTimer = null;
  }
}
