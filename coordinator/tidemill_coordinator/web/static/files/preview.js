// The preview of a file: the start of its text, or its first rows as a table.

import { createEmptyState, createTable } from "../components.js";
import { h } from "../dom.js";
import { formatCount, pluralize } from "../format.js";

export function createPreview({ table, text, is_binary, is_cut }) {
  if (table) return createRowPreview(table);
  if (is_binary) return createEmptyState("This file is not text. Download it to open it.");
  if (!text) return createEmptyState("This file is empty.");
  return [
    h("pre.preview", { tabindex: 0, "aria-label": "Text of the file" }, text),
    is_cut && h("footer.muted", null, "This is the start of the file. Download it for the rest."),
  ];
}

function createRowPreview(table) {
  const columns = table.column_names.map((name, index) => [
    [h("div.column-name", null, name), table.column_types[index]],
    (row) => row[index] ?? h("i.muted", null, "null"),
  ]);
  const attributes = { tabindex: 0, role: "region", "aria-label": "Rows of the file" };
  return [
    h("div.row-preview", attributes, createTable(columns, table.rows)),
    h("footer.muted", null, describeExtent(table)),
  ];
}

function describeExtent({ rows, row_count, column_names, column_count }) {
  const describeCount = (shownCount, total, noun) => {
    if (shownCount === total) return pluralize(total, noun);
    if (total === null) return `the first ${pluralize(shownCount, noun)}`;
    return `the first ${formatCount(shownCount)} of ${pluralize(total, noun)}`;
  };
  const rowText = describeCount(rows.length, row_count, "row");
  return `Showing ${rowText} and ${describeCount(column_names.length, column_count, "column")}.`;
}
