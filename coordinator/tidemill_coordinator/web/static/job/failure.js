// Renders the failure of a job or an attempt.

import { h } from "../dom.js";
import { toSentenceCase } from "../format.js";
import { createDefinitionList } from "../components.js";
import { renderTerminalText } from "./terminal-text.js";

export function createFailureDetails({ kind, message, traceback, place: location }) {
  const createCode = (text) => text && h("code", null, text);
  return h(
    "div.failure",
    null,
    h("p.message", null, renderTerminalText(message)),
    createDefinitionList([
      ["Cause", toSentenceCase(kind)],
      ["File", createCode(location?.input_file)],
      ["Position", createCode(location?.position)],
      ["Record", createCode(location?.record)],
      ["Key", createCode(location?.key)],
    ]),
    traceback &&
      h("pre", { tabindex: 0, "aria-label": "Traceback" }, renderTerminalText(traceback.trimEnd())),
  );
}
