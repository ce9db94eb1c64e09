// Formats numbers, sizes, durations and timestamps.

const NUMBER_FORMAT = new Intl.NumberFormat("en-US");
const TIMESTAMP_FORMAT = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
});
const SIZE_UNITS = ["B", "KB", "MB", "GB", "TB", "PB"];

export const formatCount = (number) => NUMBER_FORMAT.format(number);
export const pluralize = (number, noun) =>
  `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;
export const formatPercent = (fraction) => `${Math.floor(fraction * 100)}%`;
export const formatJobProgress = ({ progress, loop_round: round, loop_round_limit: limit }) =>
  round ? `Round ${formatCount(round)} of at most ${formatCount(limit)}` : formatPercent(progress);
export const formatTimestamp = (seconds) =>
  seconds ? TIMESTAMP_FORMAT.format(seconds * 1000) : "";

export function formatSize(bytes) {
  let unit = 0;
  for (; bytes >= 1024 && unit < SIZE_UNITS.length - 1; unit++) bytes /= 1024;
  return `${Number(bytes.toFixed(unit ? 1 : 0))} ${SIZE_UNITS[unit]}`;
}

export function formatDuration(seconds) {
  seconds = Math.max(seconds, 0);
  if (seconds > 0 && seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  const roundedSeconds = Math.round(seconds);
  const formatTwoUnits = (large, largeUnit, small, smallUnit) =>
    `${Math.floor(large)} ${largeUnit}${small >= 1 ? ` ${Math.floor(small)} ${smallUnit}` : ""}`;
  if (roundedSeconds < 60) return `${roundedSeconds} s`;
  if (roundedSeconds < 3600)
    return formatTwoUnits(roundedSeconds / 60, "min", roundedSeconds % 60, "s");
  return formatTwoUnits(roundedSeconds / 3600, "h", (roundedSeconds % 3600) / 60, "min");
}

export function formatAge(seconds) {
  if (seconds < 2) return "just now";
  for (const [unit, length] of [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
    ["s", 1],
  ]) {
    if (seconds >= length) return `${Math.floor(seconds / length)} ${unit} ago`;
  }
}

/** Converts "map_input_records" to "Map input records". */
export const toSentenceCase = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export const truncateText = (text, length) =>
  text.length > length ? `${[...text].slice(0, length - 1).join("")}…` : text;
