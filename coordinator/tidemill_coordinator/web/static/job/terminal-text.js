// Renders text that a task wrote for a terminal. Its color codes select CSS classes, and other
// control characters are shown as escapes, as in `tidemill logs`.

import { h } from "../dom.js";

// Select Graphic Rendition. grep and GCC follow each one with Erase in Line.
const SGR_SEQUENCE = /\x1b\[([\d;:]*)m(?:\x1b\[K)?/;
// Includes bidirectional overrides, which could reorder the text around them.
const CONTROL_CHARACTERS = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
// The 256-color and RGB forms have arguments, which must not be read as codes.
const SGR_CODE = /[345]8;(?:5;\d*|2;\d*;\d*;\d*)|[^;]+|(?<=^|;)(?=;|$)/g;
const COLORS = [null, "red", "green", "yellow", "blue", "magenta", "cyan", null];

/** Returns the strings and elements that display `text`. */
export function renderTerminalText(text) {
  let style = {};
  // `split` alternates between text and the codes of a sequence.
  return text.split(SGR_SEQUENCE).map((part, index) => {
    if (index % 2) {
      style = part.match(SGR_CODE).reduce(applyCode, style);
      return null;
    }
    const escaped = part.replace(/\r\n?/g, "\n").replace(CONTROL_CHARACTERS, escapeCharacter);
    if (!escaped || !(style.color || style.isBold)) return escaped;
    return h("span", { "data-ansi-color": style.color, "data-ansi-bold": style.isBold }, escaped);
  });
}

export const removeColorCodes = (text) =>
  text
    .split(SGR_SEQUENCE)
    .filter((part, index) => index % 2 === 0)
    .join("");

function applyCode(style, code) {
  if (Number(code) === 0) return {};
  if (code === "1" || code === "22") return { ...style, isBold: code === "1" };
  // 38 (extended color) and 39 (default color) select the page's text color.
  const [, colorIndex] = code.match(/^[39](\d)\b/) ?? [];
  return colorIndex ? { ...style, color: COLORS[colorIndex] } : style;
}

function escapeCharacter(character) {
  const hex = character.charCodeAt(0).toString(16);
  return hex.length > 2 ? `\\u${hex}` : `\\x${hex.padStart(2, "0")}`;
}
