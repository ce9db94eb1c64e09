// The console's # commands.

import { formatCount, formatTimestamp, formatSize } from "../format.js";
import { ConsoleError, sendRequest, showOutput, showText } from "./blocking-calls.js";
import { fs } from "./files.js";

const MAX_LISTED_ENTRIES = 1000;

// `flags` are a command's one-letter options. Those of ls and mkdir only name its default behavior.
const COMMANDS = new Map([
  ["ls", { flags: "alh", run: (paths) => (paths.length ? paths : ["/"]).forEach(listPath) }],
  ["mkdir", { flags: "p", run: (paths) => requirePaths(paths).forEach(makeDirectory) }],
  ["cat", { flags: "", run: (paths) => requirePaths(paths).forEach(printFile) }],
  ["rm", { flags: "rRf", run: removePaths }],
  ["clear", { flags: "", run: () => showOutput({ kind: "clear" }) }],
  ["help", { flags: "", run: () => showOutput({ kind: "help" }) }],
]);

export function runCommand(line) {
  // The name follows # directly, so a pasted shell comment such as "# rm old" removes nothing.
  const [prefix, name] = line.match(/^#(\S*)/);
  const command = COMMANDS.get(name);
  if (!command) throw new ConsoleError(`#${name} is not a command. #help lists them.`);
  const paths = [];
  let flags = "";
  for (const token of line.slice(prefix.length).matchAll(/"([^"]*)"|'([^']*)'|(\S+)/g)) {
    const [text, doubleQuoted, singleQuoted] = token;
    if (!/^-./.test(text)) paths.push(doubleQuoted ?? singleQuoted ?? text);
    else if ([...text.slice(1)].every((flag) => command.flags.includes(flag))) flags += text;
    else throw new ConsoleError(`#${name} has no option ${text}. If it is a path, quote it.`);
  }
  command.run(paths, flags);
}

function requirePaths(paths) {
  if (!paths.length) throw new ConsoleError("Expected a path. Quote it if it contains spaces.");
  return paths;
}

const makeDirectory = (path) => sendRequest("POST", "folders", { path });
const printFile = (path) => showText(fs.read(path).data);

function removePaths(paths, flags) {
  const { removed } = sendRequest("DELETE", "files", {
    path: requirePaths(paths),
    recursive: /r/i.test(flags),
    force: flags.includes("f"),
    glob: true,
  });
  showText(removed.map((path) => `Removed ${path}`).join("\n") || "Nothing was removed.");
}

function listPath(path) {
  const { writers } = sendRequest("GET", "writers", { path });
  for (const { name, output } of writers)
    showText(`The job ${name} is writing ${output}. Its files appear when it commits them.`);
  let listing;
  try {
    listing = sendRequest("GET", "files", { path, glob: true, limit: MAX_LISTED_ENTRIES });
  } catch (error) {
    // An output does not exist until its job commits.
    if (error.status === 404 && writers.length) return;
    throw error;
  }
  const formatEntry = (entry) => {
    const [size, slash] = entry.is_folder ? ["", "/"] : [formatSize(entry.size), ""];
    const name = listing.is_pattern ? entry.path : entry.name;
    return `${size.padStart(9)}  ${formatTimestamp(entry.modified_at).padEnd(22)}  ${name}${slash}`;
  };
  const lines = (listing.entries ?? [listing]).map(formatEntry);
  if (listing.total > MAX_LISTED_ENTRIES)
    lines.push(`… and ${formatCount(listing.total - MAX_LISTED_ENTRIES)} more`);
  if (lines.length || !writers.length) showText(lines.join("\n") || `${listing.path} is empty.`);
}
