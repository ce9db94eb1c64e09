// The Files page's dialogs that create a directory and delete an entry.

import { joinPath } from "../urls.js";
import { callApi } from "../api.js";
import { showDialog, createField } from "../dialogs.js";
import { h } from "../dom.js";
import { createDeletionWarning, fetchWriters } from "./writers.js";

export function showNewDirectoryDialog(parent) {
  function createDirectory(form) {
    const name = form.elements.directory.value.trim();
    if (!name) throw new Error("The name is blank. Enter a name.");
    return callApi("POST", "folders", { query: { path: joinPath(parent, name), exclusive: true } });
  }
  return showDialog({
    title: "New directory",
    body: createField("Name", { name: "directory", required: true, spellcheck: "false" }),
    submitLabel: "Create",
    onSubmit: createDirectory,
  });
}

export async function showDeleteDialog({ path, is_folder }, signal) {
  const writers = await fetchWriters(path, signal);
  const consequence = is_folder
    ? " and its contents will be permanently deleted."
    : " will be permanently deleted.";
  // Without `force`, the coordinator refuses if a job has started since the dialog opened.
  const query = { path, recursive: is_folder, force: writers.length > 0 };
  return showDialog({
    title: is_folder ? "Delete this directory?" : "Delete this file?",
    body: [h("p", null, h("strong", null, path), consequence), createDeletionWarning(writers)],
    submitLabel: writers.length ? "Delete anyway" : "Delete",
    isDangerous: true,
    onSubmit: () => callApi("DELETE", "files", { query }),
  });
}
