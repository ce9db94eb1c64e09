// The {encoding, errors} options of `fs.read`, `runJs` and `pig.from`.

import { ConsoleError } from "./blocking-calls.js";

const OPTIONS = ["encoding", "errors"];

export function parseDecodingOptions(options = {}) {
  const isValid = ([name, value]) => OPTIONS.includes(name) && typeof value === "string";
  if (options instanceof Object && Object.entries(options).every(isValid)) return options;
  throw new ConsoleError(
    'The options are encoding and errors, as in {encoding: "cp1252", errors: "replace"}.',
  );
}

/** The text readers name these options as Python keywords, so this adds the console's syntax. */
export function explainDecodingError(message) {
  if (!message.includes("encoding=")) return message;
  const [, encoding = "cp1252"] = message.match(/encoding="([\w-]+)"/) ?? [];
  return `${message}\nHere, pass {encoding: "${encoding}"} last to runJs, pig.from or fs.read.`;
}
