// Rejects results that would be silently dropped: promises, generators and returned pairs.

function createReturnValueChecker({ formatForDisplay }) {
  // Excludes incidental return values of arrow functions, as in `ok && write()` or `words.map(write)`.
  function isResult(item) {
    if (Array.isArray(item)) return item.some(isResult);
    if (typeof item === "object") return item?.constructor === Object;
    return Boolean(item) && item !== true;
  }

  return function checkReturnValue(returned, role, hasWritten) {
    if (/Promise|Generator/.test(returned?.[Symbol.toStringTag])) {
      throw new TypeError(
        `${role} must be an ordinary function that calls context.write, ` +
          "not an async function or a generator.",
      );
    }
    if (!hasWritten && isResult(returned)) {
      throw new TypeError(
        `${role} returned ${formatForDisplay(returned).slice(0, 100)} and wrote nothing. ` +
          "The return value is ignored: call context.write(key, value).",
      );
    }
  };
}
