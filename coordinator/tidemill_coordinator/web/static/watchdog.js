// Times out requests to a coordinator that has stopped responding. One fixed timeout would either
// hide an outage for minutes, or abort a long upload or the listing of a large directory.

import { makeServerUrl } from "./urls.js";

const HEALTH_CHECK_DELAY_MS = 2000;
const HEALTH_CHECK_TIMEOUT_MS = 5000;
// Ends a request whose own connection has hung.
const IDLE_TIMEOUT_MS = 120_000;

/** Aborts `signal` when a request makes no progress, and the coordinator fails a health check. */
export class Watchdog {
  #controller = new AbortController();
  #timer;
  #deadline;
  signal = this.#controller.signal;

  constructor() {
    this.reset();
  }

  /** Record that the request has made progress. */
  reset() {
    this.#deadline = performance.now() + IDLE_TIMEOUT_MS;
    this.#scheduleCheck();
  }

  stop() {
    clearTimeout(this.#timer);
    this.#timer = null;
  }

  #scheduleCheck() {
    this.stop();
    const timer = setTimeout(async () => {
      const isAlive = performance.now() < this.#deadline && (await checkHealth());
      if (timer !== this.#timer) return;
      if (isAlive) this.#scheduleCheck();
      else this.#controller.abort();
    }, HEALTH_CHECK_DELAY_MS);
    this.#timer = timer;
  }
}

function checkHealth() {
  const signal = AbortSignal.timeout(HEALTH_CHECK_TIMEOUT_MS);
  return fetch(makeServerUrl("health"), { signal, cache: "no-store" }).then(
    (response) => response.ok,
    () => false,
  );
}
