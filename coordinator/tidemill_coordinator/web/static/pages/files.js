// The store browser: a directory listing or a file preview.

import { makeFileLink } from "../urls.js";
import { downloadFile, getJson } from "../api.js";
import { h, render } from "../dom.js";
import { showDeleteDialog, showNewDirectoryDialog } from "../files/dialogs.js";
import { createPreview } from "../files/preview.js";
import { createWritersNotice, fetchWriters } from "../files/writers.js";
import { formatTimestamp, pluralize, formatSize } from "../format.js";
import {
  createCard,
  createEmptyState,
  createNotice,
  setTitle,
  createTable,
} from "../components.js";
import { createPagination, redirectIfPastEnd } from "../pagination.js";
import { requestRefresh, startPolling } from "../polling.js";
import { showUploadDialog } from "../upload-dialog.js";

const PAGE_SIZE = 200;

export function showFilesPage({ root, signal, query }) {
  const path = query.get("path") ?? "/";
  const offset = Number(query.get("offset") ?? 0);
  const errorNotice = h("div.sticky", { role: "alert" });
  const content = h("div.stack");
  root.append(errorNotice, content);
  // A listing can be slow, so it is repeated only after an edit, or when the writers change.
  let editCount = 0;
  let renderedVersion;

  function createButton(tag, text, action, label) {
    function handleClick() {
      render(errorNotice);
      action().catch((error) => render(errorNotice, createNotice("danger", error.message)));
    }
    return h(tag, { "aria-label": label, onclick: handleClick }, text);
  }

  function reloadEntry() {
    editCount++;
    requestRefresh();
  }

  const getPageRange = ({ path, total }) => ({
    offset,
    total,
    pageSize: PAGE_SIZE,
    makeLink: (start) => `${makeFileLink(path)}&offset=${start}`,
  });

  function createDirectoryView(directory, writers) {
    const createRowActions = (entry) => [
      createButton(
        "button.quiet",
        "Download",
        () => downloadFile(entry.path),
        `Download ${entry.name}`,
      ),
      createButton(
        "button.quiet",
        "Delete",
        () => showDeleteDialog(entry, signal).then(reloadEntry),
        `Delete ${entry.name}`,
      ),
    ];
    const actions = [
      directory.total > 0 &&
        createButton("button", "Download ZIP", () => downloadFile(directory.path)),
      createButton("button", "New directory", () =>
        showNewDirectoryDialog(directory.path).then(reloadEntry),
      ),
      createButton("button.primary", "Upload", () =>
        showUploadDialog(directory.path).then(reloadEntry),
      ),
    ];
    const entries = directory.total
      ? createEntryTable(directory.entries, createRowActions)
      : createEmptyState(writers.length ? "No files yet." : "This directory is empty.");
    return [
      createHeading(directory, actions),
      createWritersNotice(writers),
      createCard(
        "Contents",
        pluralize(directory.total, "item"),
        entries,
        createPagination(getPageRange(directory)),
      ),
    ];
  }

  async function createFileView(file, writers) {
    const actions = createButton("button.primary", "Download", () => downloadFile(file.path));
    const metadata = `${formatSize(file.size)} · ${formatTimestamp(file.modified_at)}`;
    const body = await getJson("preview", { path: file.path }, signal).then(
      createPreview,
      (error) => {
        if (signal.aborted || error.status === 0) throw error;
        return createEmptyState(error.message);
      },
    );
    return [
      createHeading(file, actions),
      createWritersNotice(writers),
      createCard("Preview", metadata, body),
    ];
  }

  async function createView(writers) {
    let entry;
    try {
      entry = await getJson("files", { path, offset, limit: PAGE_SIZE }, signal);
    } catch (error) {
      // An output does not exist until its job commits.
      if (error.status !== 404 || !writers.length) throw error;
      return [createHeading({ path: path.replace(/^store:/, "") }), createWritersNotice(writers)];
    }
    setTitle(entry.name || "Files");
    if (!entry.is_folder) return createFileView(entry, writers);
    return !redirectIfPastEnd(getPageRange(entry)) && createDirectoryView(entry, writers);
  }

  async function refresh() {
    const writers = await fetchWriters(path, signal);
    const version = JSON.stringify([editCount, writers]);
    if (version !== renderedVersion) render(content, await createView(writers));
    renderedVersion = version;
  }

  setTitle("Files");
  return startPolling(signal, refresh);
}

function createHeading({ path }, actions) {
  const names = path.split("/").filter(Boolean);
  const breadcrumbs = ["Store", ...names].map((name, depth) =>
    depth === names.length
      ? name
      : [
          h("a", { href: makeFileLink(names.slice(0, depth).join("/")) }, name),
          h("span.muted", null, " / "),
        ],
  );
  return h("header.heading", null, h("h1", null, breadcrumbs), h("div.actions", null, actions));
}

function createEntryTable(entries, actions) {
  const renderName = ({ name, path, is_folder }) =>
    h(is_folder ? "a.entry.directory" : "a.entry", { href: makeFileLink(path) }, name);
  return createTable(
    [
      ["Name", renderName, "grow"],
      ["Size", (entry) => (entry.is_folder ? "–" : formatSize(entry.size)), "number"],
      ["Modified", (entry) => formatTimestamp(entry.modified_at), "number"],
      ["Actions", actions, "number"],
    ],
    entries,
  );
}
