// The console's `fs` object, which uploads and reads files in the store.

import { ConsoleError, waitForUpload, requireString, sendRequest } from "./blocking-calls.js";
import { explainDecodingError, parseDecodingOptions } from "./decoding.js";
import { TO_DISPLAY_TEXT } from "./inspect.js";

export class TextFile {
  constructor({ path, data }) {
    Object.assign(this, { path, data });
  }

  [TO_DISPLAY_TEXT]() {
    return this.data || `${this.path} is empty.`;
  }
}

export const fs = {
  put(directory = "/") {
    if (!waitForUpload(requireString(directory, "fs.put() or fs.put(directory)"))) {
      throw new ConsoleError("Nothing was uploaded.");
    }
  },

  read(path, options) {
    const query = { path: requireString(path, "fs.read(path)"), ...parseDecodingOptions(options) };
    try {
      return new TextFile(sendRequest("GET", "text", query));
    } catch (error) {
      throw new ConsoleError(explainDecodingError(error.message));
    }
  },
};
