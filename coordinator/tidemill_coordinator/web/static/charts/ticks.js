// Axis tick computation.

/** Return about five evenly spaced round values that cover `minimum` to `maximum`. */
export function computeTicks(minimum, maximum, minimumStep = 0) {
  const rawStep = Math.max((maximum - minimum || 1) / 5, minimumStep);
  const power = 10 ** Math.floor(Math.log10(rawStep));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rawStep * 0.8);
  const first = Math.floor(minimum / step);
  const last = Math.max(Math.ceil(maximum / step), first + 1);
  return Array.from({ length: last - first + 1 }, (_, index) =>
    Number(((first + index) * step).toPrecision(15)),
  );
}

/** Return ticks that cover `values`. They are integers if all of `values` are. */
export function computeTicksForValues(values) {
  const minimumStep = values.every(Number.isInteger) ? 1 : 0;
  return computeTicks(Math.min(...values), Math.max(...values), minimumStep);
}

/** Return the position of `value` from 0, at the first of `ticks`, to 1, at the last. */
export const getAxisFraction = (value, ticks) =>
  (value - ticks[0]) / (ticks.at(-1) - ticks[0] || 1);
