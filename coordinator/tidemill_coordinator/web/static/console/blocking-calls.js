// Blocking calls from the Web Worker to the page and to the coordinator.

import { INTERRUPTED, RESPONSE_ID, RESPONSE_LENGTH, UPLOADED, WAKE } from "./shared-memory.js";

const MAX_OUTPUTS = 1000;
const MAX_OUTPUT_LENGTH = 200_000;

// Bound at load time, because user code may redefine `postMessage` or `self`.
export const postToPage = postMessage.bind(globalThis);
let cells, responseBuffer, outputCount;
let requestCount = 0;

/** An error that is displayed as its message alone, without the class name. */
export class ConsoleError extends Error {}

export function beginEvaluation(message) {
  ({ cells, responseBuffer } = message);
  outputCount = 0;
}

export function showOutput(output) {
  throwIfInterrupted();
  if (++outputCount < MAX_OUTPUTS) postToPage(output);
  else if (outputCount === MAX_OUTPUTS)
    postToPage({ kind: "error", text: "Further output is truncated." });
}

export function showText(text) {
  const omittedCount = text.length - MAX_OUTPUT_LENGTH;
  if (omittedCount > 0)
    text = `${text.slice(0, MAX_OUTPUT_LENGTH)}\n… and ${omittedCount} more characters`;
  showOutput({ kind: "text", text });
}

/** The page sends the request, because a watchdog cannot abort a synchronous one. */
export function sendRequest(method, path, query, body) {
  throwIfInterrupted();
  const id = ++requestCount;
  postToPage({ kind: "request", id, method, path, query, body });
  waitUntil(() => Atomics.load(cells, RESPONSE_ID) === id);
  // TextDecoder rejects shared memory, so this decodes a copy.
  const bytes = new Uint8Array(responseBuffer, 0, Atomics.load(cells, RESPONSE_LENGTH)).slice();
  const { result, error, status } = JSON.parse(new TextDecoder().decode(bytes));
  if (error !== undefined) throw Object.assign(new ConsoleError(error), { status });
  return result;
}

export function sleepSync(milliseconds, isDone = () => false) {
  const wakeCount = Atomics.load(cells, WAKE);
  throwIfInterrupted();
  if (!isDone()) Atomics.wait(cells, WAKE, wakeCount, milliseconds);
}

/** Open the upload dialog and block until it closes. Returns the number of uploaded files. */
export function waitForUpload(directory) {
  Atomics.store(cells, UPLOADED, -1);
  postToPage({ kind: "upload", directory });
  waitUntil(() => Atomics.load(cells, UPLOADED) >= 0);
  return Atomics.load(cells, UPLOADED);
}

export function requireString(value, usage) {
  if (typeof value !== "string" || !value.trim()) throw new ConsoleError(`Usage: ${usage}.`);
  return value;
}

function waitUntil(isDone) {
  while (!isDone()) sleepSync(Infinity, isDone);
}

function throwIfInterrupted() {
  if (Atomics.load(cells, INTERRUPTED)) throw new ConsoleError("Stopped.");
}
