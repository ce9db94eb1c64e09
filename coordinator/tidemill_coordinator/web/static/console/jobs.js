// The console's `runJs` and `pig`. They submit a job description; scripts run on the workers.

import { makeJobPath } from "../urls.js";
import {
  ConsoleError,
  requireString,
  sleepSync,
  sendRequest,
  postToPage,
} from "./blocking-calls.js";
import { explainDecodingError, parseDecodingOptions } from "./decoding.js";
import { TO_DISPLAY_TEXT } from "./inspect.js";
import { parseSchema } from "./schema.js";

const INITIAL_POLL_INTERVAL_MS = 100;
const MAX_POLL_INTERVAL_MS = 2000;

export function runJs(script, input, output, options) {
  const usage = "runJs(script, input, output), with three paths in the store";
  const steps = [{ kind: "map_reduce", script: requireString(script, usage) }];
  const source = { inputs: toPathList(input, usage), ...parseDecodingOptions(options) };
  submitAndWait({ ...source, steps, output: requireString(output, usage) });
}

export const pig = {
  from(input, schema, options) {
    if (schema instanceof Object) [schema, options] = [undefined, schema];
    const columns = schema && parseSchema(schema);
    const inputs = toPathList(input, "pig.from(input)");
    const source = { inputs, input_columns: columns, ...parseDecodingOptions(options) };
    return new Pipeline(source, [], columns);
  },
};

export class Pipeline {
  #source;
  #steps;
  #columns;

  constructor(source, steps, columns) {
    this.#source = source;
    this.#steps = steps;
    this.#columns = columns;
  }

  mapReduce(script, schema) {
    script = requireString(script, 'mapReduce(script, "word, count:long")');
    return this.#appendStep({ kind: "map_reduce", script }, schema && parseSchema(schema));
  }

  orderBy(order) {
    const columns = this.#columns;
    if (!columns)
      throw new ConsoleError("orderBy needs a schema. Pass one to mapReduce, or to pig.from.");
    const names = columns.map(({ name }) => name);
    const by = requireString(order, 'orderBy("count DESC, word")')
      .split(",")
      .map((term) => {
        const [, name, direction = ""] = term.match(/^\s*(\S+)(?:\s+(ASC|DESC))?\s*$/i) ?? [];
        if (names.includes(name)) return { name, descending: direction.toUpperCase() === "DESC" };
        throw new ConsoleError(
          `Cannot order by "${term.trim()}". Name one of ${names.join(", ")}, then ASC or DESC.`,
        );
      });
    return this.#appendStep({ kind: "order_by", columns, by }, columns);
  }

  take(count) {
    if (!Number.isSafeInteger(count) || count < 1)
      throw new ConsoleError("Usage: take(count), with a positive integer.");
    return this.#appendStep({ kind: "take", count }, this.#columns);
  }

  to(output) {
    submitAndWait({
      ...this.#source,
      steps: this.#steps,
      columns: this.#columns,
      output: requireString(output, "to(output)"),
    });
  }

  [TO_DISPLAY_TEXT]() {
    return (
      `A pipeline on ${this.#source.inputs.join(", ")}, not yet run. ` +
      "Continue it with .mapReduce, .orderBy or .take, and run it with .to(output)."
    );
  }

  #appendStep(step, columns) {
    return new Pipeline(this.#source, [...this.#steps, step], columns);
  }
}

const toPathList = (input, usage) => [input].flat().map((path) => requireString(path, usage));

// Blocks until the job ends, so that the next statement can read its output.
function submitAndWait(description) {
  let job = sendRequest("POST", "jobs", {}, description);
  postToPage({ kind: "job", job });
  try {
    for (
      let intervalMs = INITIAL_POLL_INTERVAL_MS;
      !job.ended_at;
      intervalMs = Math.min(intervalMs * 1.2, MAX_POLL_INTERVAL_MS)
    ) {
      sleepSync(intervalMs);
      job = sendRequest("GET", makeJobPath(job.id));
      postToPage({ kind: "job", job });
    }
  } catch (error) {
    throw new ConsoleError(
      `${error.message} The job was not killed: its page has a button for that.`,
    );
  }
  if (job.state === "killed") throw new ConsoleError("The job was killed.");
  if (job.state === "failed")
    throw new ConsoleError(`The job failed: ${explainDecodingError(job.failure.message)}`);
}
