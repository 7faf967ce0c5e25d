// Which part of the graph is in view, and at what scale.
//
// The scale is a property of the document's root, where bringing the page up to date leaves it alone.

import { el } from "./dom.js";

const ZOOM = { least: 0.1, most: 2, factor: 1.4 };

/** The scale that the user has chosen. Without one the graph is fitted. */
let chosen = null;
let scale = 1;

export function zoomButtons() {
  const button = (zoom, text, title, isPressed) =>
    el("button", { type: "button", "data-zoom": zoom, title, "aria-label": title, "aria-pressed": isPressed }, text);
  return el(
    "span.zoom",
    button("out", "−", "Zoom out"),
    button("in", "+", "Zoom in"),
    button("fit", "Fit", "Fit the whole graph", String(chosen === null)),
    button("full", "100%", "Zoom to 100%", String(chosen === 1)),
  );
}

/** Takes the `data-zoom` of a button. It has its effect at the next `rescale`. */
export function zoom(how) {
  const [smaller, larger] = [Math.max(scale / ZOOM.factor, Math.min(scale, ZOOM.least)), scale * ZOOM.factor];
  chosen = { out: smaller, in: Math.min(larger, ZOOM.most), fit: null, full: 1 }[how];
}

function fittingScale(board, canvas) {
  const style = getComputedStyle(board);
  // A pixel to spare keeps rounding from bringing up a scroll bar.
  const margin = 2 * parseFloat(style.paddingTop) + 1;
  const [width, height] = [board.offsetWidth - margin, parseFloat(style.maxHeight) - margin];
  return Math.min(width / canvas.offsetWidth, height / canvas.offsetHeight, 1);
}

/** Scales the graph as the user or the window's size demands. What is in the middle stays there. */
export function rescale() {
  const board = document.querySelector(".board");
  const wanted = board && (chosen ?? fittingScale(board, board.querySelector(".canvas")));
  if (!board || wanted === scale) return;
  const x = (board.scrollLeft + board.clientWidth / 2) / board.scrollWidth;
  const y = (board.scrollTop + board.clientHeight / 2) / board.scrollHeight;
  scale = wanted;
  document.documentElement.style.setProperty("--scale", scale);
  board.scrollTo(x * board.scrollWidth - board.clientWidth / 2, y * board.scrollHeight - board.clientHeight / 2);
}

/** Scrolls no further than it takes to see the chosen step, and then its subtasks. */
export function revealStep() {
  for (const selector of [".step[aria-current]", "#subtasks"]) {
    document.querySelector(selector)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
}
