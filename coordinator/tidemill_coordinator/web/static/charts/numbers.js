// Formats a chart's numbers by significant digits, so that small values stay distinct.

const createFormat = (options) => new Intl.NumberFormat("en-US", options);
// Twelve digits hide floating-point error, as in 0.1 + 0.2. Integer digits are never rounded.
const DECIMAL_FORMAT = createFormat({
  maximumSignificantDigits: 12,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});
const SCIENTIFIC_FORMAT = createFormat({ notation: "scientific", maximumSignificantDigits: 12 });
const COMPACT_FORMAT = createFormat({ notation: "compact", maximumSignificantDigits: 4 });

const isOutsideRange = (value, minimum, maximum) =>
  value !== 0 && (Math.abs(value) < minimum || Math.abs(value) >= maximum);

export const formatValue = (value) =>
  (isOutsideRange(value, 1e-6, 1e18) ? SCIENTIFIC_FORMAT : DECIMAL_FORMAT).format(value);

export const formatTick = (value) =>
  (isOutsideRange(value, 1e-6, 1e15) ? SCIENTIFIC_FORMAT : COMPACT_FORMAT).format(value);

export function formatShare(fraction) {
  if (fraction > 0 && fraction < 0.001) return "<0.1%";
  if (fraction > 0.999 && fraction < 1) return ">99.9%";
  return `${(fraction * 100).toFixed(1)}%`;
}

export const formatPoint = ({ label, value }) => `${label}: ${formatValue(value)}`;
