// Web Worker entry point: evaluates console input, with the console's functions as globals.

import { runCommand } from "./commands.js";
import { evaluateOrContinue, isIncomplete } from "./continuation.js";
import { fs } from "./files.js";
import { graph } from "./graph.js";
import { ConsoleError, beginEvaluation, showText, postToPage } from "./blocking-calls.js";
import { formatForDisplay, inspectValue } from "./inspect.js";
import { pig, runJs } from "./jobs.js";
import { parse } from "./parse.js";
import { splitSegments } from "./segments.js";

function print(...values) {
  showText(values.map(formatForDisplay).join(" "));
}

function reportError(error) {
  const text = error instanceof ConsoleError ? error.message : inspectValue(error);
  postToPage({ kind: "error", text });
}

Object.assign(globalThis, { fs, graph, parse, pig, print, runJs });
Object.assign(console, { log: print, info: print, warn: print, error: print });

addEventListener("message", ({ data }) => {
  if (isIncomplete(data.source)) return postToPage({ kind: "done", isIncomplete: true });
  beginEvaluation(data);
  try {
    for (const segment of splitSegments(data.source)) {
      const value = segment.startsWith("#") ? runCommand(segment) : evaluateOrContinue(segment);
      if (value !== undefined) print(value);
    }
  } catch (error) {
    reportError(error);
  } finally {
    postToPage({ kind: "done" });
  }
});

// Errors from timers and promises that outlive the input that created them.
for (const type of ["error", "unhandledrejection"]) {
  addEventListener(type, (event) => {
    event.preventDefault();
    reportError(event.error ?? event.reason);
  });
}
