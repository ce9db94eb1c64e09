// The progress of a continuous job, which has a backlog instead of an end.

import { h } from "../dom.js";
import { formatAge, formatCount, formatDuration, formatSize, pluralize } from "../format.js";
import { createTile } from "../components.js";

const createNote = (text) => h("small", null, text);

export const formatBacklog = ({ backlog, backlog_unit: unit }) =>
  backlog ? pluralize(backlog, unit.replace(/s$/, "")) : "none";

export function createStreamTiles({ stream, now }) {
  const rate = stream.records_per_second;
  const lastBatch = stream.committed_at
    ? [
        formatDuration(stream.batch_seconds),
        createNote(
          `${pluralize(stream.batch_records, "record")}, ${formatAge(now - stream.committed_at)}`,
        ),
      ]
    : "–";
  return h(
    "dl.tiles.compact",
    { role: "group", "aria-label": "Stream" },
    createTile("Backlog", formatBacklog(stream)),
    createTile(
      "Rate",
      formatCount(Number(rate.toFixed(rate < 10 ? 1 : 0))),
      createNote("records per second"),
    ),
    createTile("Batch time", lastBatch),
    createTile(
      "Batches",
      formatCount(stream.batch_count),
      createNote(pluralize(stream.input_records, "record")),
    ),
    stream.watermark !== null && [
      createTile("Watermark", formatWatermark(stream.watermark)),
      createTile("Late records", formatCount(stream.late_records)),
      createTile(
        "State",
        formatSize(stream.state_bytes),
        createNote(pluralize(stream.state_file_count, "file")),
      ),
    ],
  );
}

function formatWatermark(seconds) {
  // A large lateness can put it before the year 0.
  const match = new Date(seconds * 1000).toJSON()?.match(/^(\d{4}-\d\d-\d\d)T([\d:]{8})/);
  return match ? [match[2], createNote(`${match[1]} UTC`)] : String(seconds);
}
