// Client for the coordinator's JSON API, and storage of the session token.

import { makeApiUrl, makeServerUrl } from "./urls.js";
import { Watchdog } from "./watchdog.js";

// Unlike a cookie, localStorage is scoped to the port and is not sent with cross-site requests.
const SESSION_KEY = "tidemill.session";
const SESSION_END_KEY = "tidemill.session-end";
const SIGN_OUT_RETRY_MS = 2000;
const UNCONFIRMED_SIGN_OUT =
  "Sign-out is incomplete: the coordinator is not responding. This browser has deleted its " +
  "session, but the coordinator may still accept it. The tab retries until it is closed or reloaded.";

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  get isTransient() {
    return this.status === 0 || this.status >= 500;
  }
}

export const getSession = () => localStorage.getItem(SESSION_KEY);

/** Returns the `reason` why the last session ended and the `link` to return to, where known. */
export const getSessionEnd = () => JSON.parse(localStorage.getItem(SESSION_END_KEY)) ?? {};

export async function signIn(code) {
  const response = await callApi("POST", "sign-in", { body: { code } });
  localStorage.removeItem(SESSION_END_KEY);
  localStorage.setItem(SESSION_KEY, response.session);
}

export async function signOut() {
  const bearer = getSession();
  // Any other error is HTTP 401, for a session that has already ended.
  const tryRevoke = () =>
    callApi("POST", "sign-out", { bearer }).then(
      () => true,
      (error) => !error.isTransient,
    );
  if (await tryRevoke()) return deleteSession({});
  deleteSession({ reason: UNCONFIRMED_SIGN_OUT });
  do await new Promise((resolve) => setTimeout(resolve, SIGN_OUT_RETRY_MS));
  while (!(await tryRevoke()));
  if (!getSession()) deleteSession({});
}

/** Delete a session that the coordinator has rejected for `reason`. */
export function endSession(reason = "Your session has ended.") {
  deleteSession({ reason, link: location.hash });
}

function deleteSession(sessionEnd) {
  localStorage.setItem(SESSION_END_KEY, JSON.stringify(sessionEnd));
  localStorage.removeItem(SESSION_KEY);
  dispatchEvent(new Event("signedout"));
}

export const getJson = (path, query, signal) => callApi("GET", path, { query, signal });

export async function callApi(method, path, { query, body, signal, bearer = getSession() } = {}) {
  const watchdog = new Watchdog();
  let response, text;
  try {
    response = await fetch(makeApiUrl(path, query), {
      method,
      signal: AbortSignal.any([watchdog.signal, signal].filter(Boolean)),
      headers: { Authorization: `Bearer ${bearer}` },
      body: body && JSON.stringify(body),
    });
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw makeUnreachableError({ mayTakeEffect: method !== "GET" && watchdog.signal.aborted });
  } finally {
    watchdog.stop();
  }
  signal?.throwIfAborted();
  return parseResponse(response.status, text, bearer);
}

/** Uses XMLHttpRequest, because fetch does not report upload progress. */
export async function uploadFile(file, query, onProgress, signal) {
  signal.throwIfAborted();
  const bearer = getSession();
  const watchdog = new Watchdog();
  const request = new XMLHttpRequest();
  request.open("PUT", makeApiUrl("files", query));
  request.setRequestHeader("Authorization", `Bearer ${bearer}`);
  request.upload.onprogress = (event) => {
    watchdog.reset();
    onProgress(event.loaded);
  };
  for (const source of [signal, watchdog.signal]) {
    source.addEventListener("abort", () => request.abort());
  }
  await new Promise((resolve) => {
    request.onloadend = resolve;
    request.send(file);
  });
  watchdog.stop();
  if (request.status) return parseResponse(request.status, request.responseText, bearer);
  signal.throwIfAborted();
  throw makeUnreachableError({ mayTakeEffect: watchdog.signal.aborted });
}

/** A link cannot send an Authorization header, so this requests a single-use URL for `path`. */
export async function downloadFile(path) {
  const { url } = await callApi("POST", "downloads", { query: { path } });
  Object.assign(document.createElement("a"), { href: makeServerUrl(url), download: "" }).click();
}

function makeUnreachableError({ mayTakeEffect }) {
  // A suspended coordinator handles the requests in its socket buffers when it resumes.
  const caveat = mayTakeEffect ? " The request may still take effect." : "";
  return new ApiError(`The coordinator is not responding.${caveat}`, 0);
}

function parseResponse(status, text, bearer) {
  if (status < 300) return JSON.parse(text);
  const message = text.startsWith("{")
    ? JSON.parse(text).error
    : `The server returned HTTP ${status}.`;
  // Another tab may have signed in or out since the request was sent.
  if (status === 401 && bearer && bearer === getSession()) endSession(message);
  throw new ApiError(message, status);
}
