// Supports statements that are entered one line at a time.

import { ConsoleError } from "./blocking-calls.js";
import { evaluate, isValidSyntax } from "./evaluate.js";
import { Pipeline } from "./jobs.js";
import { splitSegments } from "./segments.js";

const STRING_OR_COMMENT = /"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`|\/\/.*|\/\*[^]*?\*\//g;
const LEADING_METHOD = /^\.\s*\p{ID_Start}/u;
const PIPELINE_GLOBAL = "__tidemillPipeline";

/** Return whether `source` ends in a dot or inside brackets. A blank last line forces evaluation. */
export function isIncomplete(source) {
  if (/(^|\n)\s*(#.*)?$/.test(source)) return false;
  const code = attachPipeline(splitSegments(source).at(-1));
  if (isValidSyntax(code)) return false;
  const tokens = code.replace(STRING_OR_COMMENT, "").trimEnd();
  return tokens.endsWith(".") || tokens.split(/[([{]/).length > tokens.split(/[)\]}]/).length;
}

/** Evaluate `code`. If it starts with a method, it continues the pipeline that was just printed. */
export function evaluateOrContinue(code) {
  if (!LEADING_METHOD.test(code)) delete globalThis[PIPELINE_GLOBAL];
  else if (!globalThis[PIPELINE_GLOBAL]) {
    throw new ConsoleError(
      "Input that starts with a dot continues a pipeline, but the previous input did not print " +
        "one. Start with the pipeline's variable, or use Shift+Enter between lines.",
    );
  }
  const value = evaluate(attachPipeline(code));
  if (value instanceof Pipeline) globalThis[PIPELINE_GLOBAL] = value;
  return value;
}

const attachPipeline = (code) => (LEADING_METHOD.test(code) ? PIPELINE_GLOBAL + code : code);
