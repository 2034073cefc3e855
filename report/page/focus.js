// What the pictures of the step share: the time axis, and what the reader is pointing at.

import { Axis, timeTicks } from "./axis.js";
import { stepEnd } from "./data.js";
import { paint } from "./dom.js";
import { drawLine, Plot } from "./plot.js";

/**
 * @import {Stall, Tensor} from "./data.js"
 * @import {Picture} from "./plot.js"
 * @typedef {{tensor?: Tensor, stall?: Stall}} Subject
 */

export const timeAxis = new Axis(0, stepEnd, timeTicks, 0.1);

/** @type {Plot[]} */
const stepPlots = [];
/** @type {number | undefined} */
let cursorTime;
/** @type {Subject} */
let pointedAt = {};
/** @type {Subject} */
let kept = {};

/** What is marked in every picture. @returns {Subject} */
export function subject() {
  return { tensor: kept.tensor ?? pointedAt.tensor, stall: pointedAt.stall ?? kept.stall };
}

/** @param {Subject} chosen */
export function pointAt(chosen) {
  pointedAt = chosen;
}

/** Marks this until something else is clicked. @param {Subject} chosen */
export function keep(chosen) {
  kept = chosen;
  for (const plot of stepPlots) plot.remark();
}

export function resetStepPlots() {
  for (const plot of stepPlots) plot.reset();
}

/**
 * Adds a picture on the time axis, with a cursor that all such pictures show.
 * @param {HTMLElement} host
 * @param {Omit<Picture, "x">} picture
 */
export function addStepPlot(host, picture) {
  const added = new Plot(host, {
    ...picture,
    x: timeAxis,
    mark(pen, plot) {
      picture.mark(pen, plot);
      if (cursorTime === undefined) return;
      const x = Math.floor(plot.xOf(cursorTime)) + 0.5;
      /** @type {[number, number][]} */
      const ends = [0, plot.height].map((y) => [x, plot.top + y]);
      drawLine(pen, ends, "ink", 1, [2, 3]);
    },
    hover(at, plot) {
      cursorTime = at && plot.valueAtX(at.x);
      pointedAt = {};
      for (const other of stepPlots) other.remark();
      return picture.hover(at, plot);
    },
    click: () => keep(pointedAt),
  });
  stepPlots.push(added);
  return added;
}

/**
 * Outlines a box, visibly even if it is thinner than a pixel.
 * @param {CanvasRenderingContext2D} pen
 * @param {[x: number, y: number, width: number, height: number]} box
 */
export function outline(pen, box) {
  if (box[2] === 0 || box[3] === 0) return;
  pen.lineWidth = 1.5;
  pen.strokeStyle = paint("ink");
  pen.strokeRect(...box);
}
