// UI components shared by the pages.

import { h } from "./dom.js";
import { formatAge, formatPercent, toSentenceCase } from "./format.js";

export const createBadge = (state) =>
  h("span.badge", { "data-state": state }, toSentenceCase(state));
export const createEmptyState = (...children) => h("p.empty", null, children);
export const createNotice = (severity, ...children) => h(`p.notice.${severity}`, null, children);

/** An age in `seconds` that `updateAges` can advance while the page cannot be refreshed. */
export const createAge = (seconds, title) =>
  h("span", { title, "data-since": Date.now() - seconds * 1000 }, formatAge(seconds));

export function updateAges() {
  for (const element of document.querySelectorAll("[data-since]")) {
    element.textContent = formatAge((Date.now() - element.dataset.since) / 1000);
  }
}

export function createCard(title, aside, ...body) {
  const heading = h("header", null, h("h2", null, title), h("div.aside", null, aside));
  return h("section.card", { "aria-label": title }, heading, body);
}

export const createTile = (name, ...value) =>
  h("div.card", null, h("dt", null, name), h("dd", null, value));

export function createProgressBar(fraction, label, state = "running") {
  const attributes = { value: fraction.toFixed(3), "aria-label": label, "data-state": state };
  return h("div.bar", null, h("progress", attributes), h("span", null, formatPercent(fraction)));
}

/**
 * Each of `columns` is [heading, function from a row to its cell, optional CSS class].
 * With the `tableClass` "stacked", rows wrap on a narrow screen.
 */
export function createTable(columns, rows, tableClass) {
  const addClass = (tag, className) => (className ? `${tag}.${className}` : tag);
  const headings = columns.map(([name, , className]) =>
    h(addClass("th", className), { scope: "col" }, name),
  );
  const createRow = (row) =>
    h(
      "tr",
      null,
      columns.map(([name, renderCell, className]) =>
        h(addClass("td", className), { "data-label": tableClass && name }, renderCell(row)),
      ),
    );
  const head = h("thead", null, h("tr", null, headings));
  const body = h("tbody", null, rows.map(createRow));
  return h("div.table-scroll", null, h(addClass("table", tableClass), null, head, body));
}

/** `pairs` are [name, value]. Pairs with an empty value are omitted. */
export function createDefinitionList(pairs, className = "wide") {
  const rows = pairs.filter(([, value]) => value || value === 0);
  const createRow = ([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value));
  return h(`dl.definitions.${className}`, null, rows.map(createRow));
}

export function setTitle(title) {
  document.title = `${title} · Tidemill`;
}
