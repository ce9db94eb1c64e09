// The footer of a table that shows one page of a longer list.

import { h } from "./dom.js";
import { formatCount } from "./format.js";

/** `makeLink` returns the URL of the page that starts at a given offset. */
export function createPagination({ offset, pageSize, total, makeLink }) {
  if (!offset && total <= pageSize) return null;
  const end = Math.min(offset + pageSize, total);
  const range = `${formatCount(offset + 1)}–${formatCount(end)} of ${formatCount(total)}`;
  return h(
    "footer",
    null,
    h("span.muted", null, range),
    offset > 0 && h("a", { href: makeLink(Math.max(offset - pageSize, 0)) }, "Previous"),
    end < total && h("a", { href: makeLink(end) }, "Next"),
  );
}

/** If the list has shrunk to end before `offset`, open its last page and return true. */
export function redirectIfPastEnd({ offset, pageSize, total, makeLink }) {
  if (!offset || offset < total) return false;
  location.replace(makeLink(Math.max(Math.ceil(total / pageSize) - 1, 0) * pageSize));
  return true;
}
