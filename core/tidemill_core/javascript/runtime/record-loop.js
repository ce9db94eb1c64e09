// Calls the script's function on each record of a batch, and buffers what it writes, so that Python
// is not called per record. Returns the functions that engine.py calls.

function createRecordLoop() {
  const { parse, stringify } = JSON;
  const { memory, callPython, setRecordIndex } = createChannel();
  const serializer = createSerializer();
  const { Snapshot, encodeValue, encodeColumn, decodeColumn, formatForDisplay } = serializer;
  const findScriptJob = createJobFinder(serializer);
  const checkReturnValue = createReturnValueChecker(serializer);
  const Values = createValuesClass(() =>
    decodeColumn(callPython(flushReport({ needsValues: true }))),
  );

  const PAIR_BYTES = 64;
  const FIELD_BYTES = 64;
  const REPORT_INTERVAL_MS = 1000;

  let job, role, userFunction, batchBytes, canSkipRecords;
  let keys, values, bufferedBytes, counts, status, consoleLines, reportedAt;
  let input, nextIndex, nextValueIndex, recordOutputStart, currentKey, hasWritten;

  // Serializes and clears the buffered pairs, counters, status and console lines.
  function flushReport(flags) {
    const metadata = stringify({
      ...flags,
      counts: [...counts],
      status,
      consoleLines,
      pairCount: keys.length,
    });
    const text = `${metadata}\n${encodeColumn(keys)}\n${encodeColumn(values)}`;
    resetBuffers();
    return text;
  }

  function resetBuffers() {
    [keys, values, consoleLines] = [[], [], []];
    bufferedBytes = recordOutputStart = 0;
    counts = new Map();
    status = null;
    reportedAt = Date.now();
  }

  function reportProgress() {
    if (userFunction && Date.now() - reportedAt > REPORT_INTERVAL_MS) {
      // Keep the pairs buffered, because their record may still be skipped.
      const pending = [keys, values, bufferedBytes, recordOutputStart];
      [keys, values] = [[], []];
      callPython(flushReport({}));
      [keys, values, bufferedBytes, recordOutputStart] = pending;
    }
  }

  // ---- The API passed to the script

  function snapshotItem(item) {
    if (typeof item === "string") {
      bufferedBytes += item.length;
      return item;
    }
    if (typeof item === "number" || item === null) return item;
    const copy = copyFlatObject(item);
    if (copy) return copy;
    const text = encodeValue(item);
    bufferedBytes += 4 * text.length;
    return new Snapshot(text);
  }

  // Returns a copy of a plain object whose fields are all primitives, otherwise null.
  function copyFlatObject(item) {
    if (typeof item !== "object" || Object.getPrototypeOf(item) !== Object.prototype) return null;
    const copy = { ...item };
    for (const name in copy) {
      const field = copy[name];
      if (typeof field === "string") bufferedBytes += field.length;
      else if (typeof field !== "number" && typeof field !== "boolean" && field !== null)
        return null;
      bufferedBytes += FIELD_BYTES + name.length;
    }
    return copy;
  }

  const context = {
    write(key, value) {
      if (role === "combine") {
        if (key !== currentKey && encodeValue(key) !== encodeValue(currentKey)) {
          throw new Error(
            `The combiner was given the key ${encodeValue(currentKey)} and wrote ${encodeValue(key)}. ` +
              "A combiner may not change keys: do that in map or reduce.",
          );
        }
        key = nextIndex - 1;
      } else if (typeof key === "object" && key !== null && !Array.isArray(key)) {
        throw new TypeError(
          "A key cannot be an object. Use a string, number, boolean, null or array.",
        );
      }
      value = snapshotItem(value);
      keys.push(snapshotItem(key));
      values.push(value);
      hasWritten = true;
      bufferedBytes += PAIR_BYTES;
      if (bufferedBytes > 4 * batchBytes && !canSkipRecords) callPython(flushReport({}));
    },
    count(name, n = 1) {
      if (typeof name !== "string" || !Number.isSafeInteger(n)) {
        throw new TypeError("context.count takes a name and an integer.");
      }
      counts.set(name, (counts.get(name) ?? 0) + n);
      reportProgress();
    },
    status(text) {
      status = String(text);
      reportProgress();
    },
    conf: {},
    inputFile: "",
  };

  for (const level of ["log", "info", "warn", "error", "debug"]) {
    console[level] = (...items) => {
      consoleLines.push(items.map(formatForDisplay).join(" "));
      bufferedBytes += consoleLines.at(-1).length + PAIR_BYTES;
      reportProgress();
    };
  }

  // ---- The functions that engine.py calls

  function findJob() {
    job = findScriptJob();
    return stringify({
      name: job.name,
      roles: ["map", "combine", "reduce"].filter((name) => job[name]),
    });
  }

  // Without a reducer, pairs pass through sorted, as in Hadoop.
  function writeAllValues(key, values) {
    for (const value of values) context.write(key, value);
  }

  function configure(settings) {
    ({ role, batchBytes, canSkipRecords, conf: context.conf } = parse(settings));
    userFunction = job[role] || writeAllValues;
  }

  function loadBatch(inputFile, keysText, valuesText, countsText) {
    context.inputFile = inputFile;
    input = {
      keys: decodeColumn(keysText),
      values: decodeColumn(valuesText),
      counts: parse(countsText),
    };
    nextIndex = nextValueIndex = 0;
  }

  function runBatch() {
    const { keys: inputKeys, values: inputValues, counts: inputCounts } = input;
    while (nextIndex < inputKeys.length && bufferedBytes < batchBytes) {
      const index = nextIndex++;
      setRecordIndex(index);
      let argument = inputValues[index];
      recordOutputStart = keys.length;
      if (inputCounts) {
        const start = nextValueIndex;
        nextValueIndex = Math.min(start + inputCounts[index], inputValues.length);
        argument = new Values(inputValues, start, nextValueIndex, inputCounts[index]);
        currentKey = Array.isArray(inputKeys[index])
          ? new Snapshot(encodeValue(inputKeys[index]))
          : inputKeys[index];
      }
      hasWritten = false;
      const returned = userFunction(inputKeys[index], argument, context);
      if (returned !== undefined) checkReturnValue(returned, role, hasWritten);
    }
    setRecordIndex(-1);
    return flushReport({ isDone: nextIndex === inputKeys.length });
  }

  function discardRecordOutput() {
    keys.length = values.length = recordOutputStart;
  }

  const drainConsole = () => stringify(consoleLines.splice(0));

  resetBuffers();
  return { memory, findJob, configure, loadBatch, runBatch, discardRecordOutput, drainConsole };
}
