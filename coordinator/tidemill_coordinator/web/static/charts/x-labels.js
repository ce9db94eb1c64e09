// Lays out and draws the labels of an x axis, so that none overlaps another or is clipped.

import { h } from "../dom.js";
import { truncateText } from "../format.js";

const MAX_LABEL_LENGTH = 26;
// Up to this many categories all get a label, even if the chart must then scroll.
const MAX_CATEGORY_LABELS = 50;
const MAX_STAGGERED_ROWS = 3;
const LINE_HEIGHT = 14;
const LABEL_GAP = 10;
const SLANTED_ANGLE = 40;

const canvasContext = new OffscreenCanvas(1, 1).getContext("2d");

export function measureTextWidth(text) {
  canvasContext.font = `12px ${getComputedStyle(document.body).fontFamily}`;
  return canvasContext.measureText(text).width;
}

export class XLabels {
  #labels;
  #angle;
  // The minimum distance between two labels in one row.
  #spacing;
  #rowCount = 1;
  height;
  minAxisWidth = 0;

  /** `orientation` is an angle in degrees, or undefined to choose one that fits `axisWidth`. */
  constructor({ labels, isCategorical }, orientation, axisWidth) {
    this.#labels = labels.map(({ label, fraction }) => {
      const text = truncateText(label, MAX_LABEL_LENGTH);
      return { text, fraction, width: measureTextWidth(text) };
    });
    const longest = Math.max(...this.#labels.map(({ width }) => width));
    const computeSine = (angle) => Math.abs(Math.sin((angle * Math.PI) / 180));
    const computeSpacing = (angle) =>
      Math.min(longest + LABEL_GAP, LINE_HEIGHT / computeSine(angle));
    const bandWidth = axisWidth / labels.length;
    const fitsBand = (angle) => !isCategorical || computeSpacing(angle) <= bandWidth;
    this.#angle = orientation ?? [0, SLANTED_ANGLE].find(fitsBand) ?? 90;
    this.#spacing = computeSpacing(this.#angle);
    if (isCategorical && labels.length <= MAX_CATEGORY_LABELS) {
      if (this.#angle === 0)
        this.#rowCount = Math.min(Math.ceil(this.#spacing / bandWidth), MAX_STAGGERED_ROWS);
      this.minAxisWidth = Math.floor((this.#spacing * labels.length) / this.#rowCount) + 1;
    }
    this.height = 12 + this.#rowCount * LINE_HEIGHT + longest * computeSine(this.#angle);
  }

  /** Return how far the labels extend beyond the left and right ends of an axis. */
  computeOverhangs(axisWidth) {
    const cosine = Math.cos((this.#angle * Math.PI) / 180);
    const leftShare = (Math.sign(this.#angle) + 1) / 2;
    const computeOverhang = (share, end) =>
      Math.max(
        ...this.#labels.map(
          ({ width, fraction }) => width * cosine * share - Math.abs(end - fraction) * axisWidth,
        ),
      );
    return [computeOverhang(leftShare, 0), computeOverhang(1 - leftShare, 1)];
  }

  draw(scaleX, top) {
    const anchor = ["start", "middle", "end"][Math.sign(this.#angle) + 1];
    const nextXByRow = Array(this.#rowCount).fill(-Infinity);
    return this.#labels.map(({ text, fraction }, index) => {
      const [x, row] = [scaleX(fraction), index % this.#rowCount];
      if (x < nextXByRow[row]) return null;
      nextXByRow[row] = x + this.#spacing;
      const y = top + 12 + row * LINE_HEIGHT;
      const transform = `translate(${x} ${y}) rotate(${-this.#angle})`;
      return [
        h("line", { x1: x, x2: x, y1: top, y2: y - 7 }),
        h("text.x-label", { transform, y: 4, "text-anchor": anchor }, text),
      ];
    });
  }
}
