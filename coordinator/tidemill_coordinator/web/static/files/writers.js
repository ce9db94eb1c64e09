// Notices about writers: unfinished jobs whose output contains a path, or is below it.

import { makeJobLink } from "../urls.js";
import { getJson } from "../api.js";
import { createNotice } from "../components.js";
import { h } from "../dom.js";
import { pluralize } from "../format.js";

const MAX_LISTED_WRITERS = 3;

export const fetchWriters = async (path, signal) =>
  (await getJson("writers", { path }, signal)).writers;

export const createWritersNotice = (writers) =>
  createWarning(writers, "A job's files appear when it commits them.");

export const createDeletionWarning = (writers) =>
  createWarning(writers, "Deleting this can make a job fail.");

function createWarning(writers, explanation) {
  if (!writers.length) return null;
  const describeWriter = ({ id, name, output }) => [
    "The job ",
    h("a.name", { href: makeJobLink(id) }, name),
    " is writing ",
    h("code", null, output),
    ". ",
  ];
  const omittedCount = writers.length - MAX_LISTED_WRITERS;
  return createNotice(
    "warning",
    writers.slice(0, MAX_LISTED_WRITERS).map(describeWriter),
    omittedCount > 0 && `This list omits ${pluralize(omittedCount, "other job")}. `,
    explanation,
  );
}
