// Polls the coordinator to keep a page up to date, and shows a banner while that fails.

import { ApiError } from "./api.js";
import { updateAges } from "./components.js";
import { h, render } from "./dom.js";
import { formatAge } from "./format.js";

// The first polls are more frequent, because the job may be short.
const INITIAL_POLLING = { intervalMs: 700, pollCount: 5 };
const POLL_INTERVAL_MS = 2000;
const UNFOCUSED_POLL_INTERVAL_MS = 5000;

const banner = document.getElementById("offline");
let bannerTimer;
let wakePollLoop = () => {};

/** Refresh the current page as soon as any refresh in progress has ended. */
export const requestRefresh = () => wakePollLoop();

/**
 * Call `refresh` now, then repeatedly until `signal` aborts. After it returns true, only
 * `requestRefresh` calls it again. Polling pauses while the tab is hidden. A transient error is
 * retried, and any other error rejects the promise.
 */
export async function startPolling(signal, refresh) {
  let updatedAt;
  for (let pollCount = 0; !signal.aborted; pollCount++) {
    const { promise: wakeUp, resolve } = Promise.withResolvers();
    wakePollLoop = resolve;
    let isFinal = false;
    try {
      isFinal = await refresh();
      updatedAt = Date.now();
      hideOfflineBanner();
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof ApiError && error.isTransient)) throw error;
      showOfflineBanner(error.message, updatedAt);
    }
    if (!isFinal) setTimeout(resolve, getPollIntervalMs(pollCount));
    await wakeUp;
    while (document.hidden) await waitForEvent(document, "visibilitychange");
  }
}

export function hideOfflineBanner() {
  clearInterval(bannerTimer);
  banner.hidden = true;
}

/** `updatedAt` is the time of the last successful refresh in milliseconds, if there was one. */
function showOfflineBanner(message, updatedAt) {
  function update() {
    const age = updatedAt && `This page was updated ${formatAge((Date.now() - updatedAt) / 1000)}.`;
    render(banner, `${message} Retrying… `, h("span", { "aria-live": "off" }, age));
    updateAges();
  }
  clearInterval(bannerTimer);
  bannerTimer = setInterval(update, 1000);
  update();
  banner.hidden = false;
}

function getPollIntervalMs(pollCount) {
  if (!document.hasFocus()) return UNFOCUSED_POLL_INTERVAL_MS;
  return pollCount < INITIAL_POLLING.pollCount ? INITIAL_POLLING.intervalMs : POLL_INTERVAL_MS;
}

const waitForEvent = (target, type) =>
  new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));
