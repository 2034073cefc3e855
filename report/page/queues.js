// The queues on a timeline, with the compute queue's stalls. Where a column of pixels covers many
// tasks, each colour takes the share of the lane's height that it has of the column's time.

import { Axis } from "./axis.js";
import { countStarted, data, kinds, stalls, tasks } from "./data.js";
import { stallDetail, taskDetail } from "./details.js";
import { find, legendEntry, paint } from "./dom.js";
import { addStepPlot, outline, pointAt, subject } from "./focus.js";
import { drawNameIn } from "./plot.js";

/**
 * @import {Stall, Task} from "./data.js"
 * @import {Plot} from "./plot.js"
 * @typedef {{start: number, end: number, color: string, name: string, task?: Task, stall?: Stall}}
 *   Slice
 */

const LANE_PIXELS = 34;
const LANE_GAP = 0.1;
// The compute queue and the two directions of the link are shown even when they are idle.
const STANDING_QUEUES = 3;
const COMPUTE_COLORS = ["op", "recomputed", "move", "stall"];

/** @param {number} queue @returns {Slice[]} */
function slicesOf(queue) {
  /** @type {Slice[]} */
  const slices = tasks
    .filter((task) => task.queue === queue)
    .map((task) => ({
      start: task.start,
      end: task.end,
      color: queue > 0 && task.tensor ? task.tensor.kind : task.action,
      name: (task.op ?? task.tensor)?.name ?? "",
      task,
    }));
  for (const stall of queue === 0 ? stalls : []) {
    slices.push({ start: stall.start, end: stall.end, color: "stall", name: "stall", stall });
  }
  return slices.sort((first, second) => first.start - second.start || first.end - second.end);
}

// A lane covers one unit of the vertical axis, from `floor` up.
const lanes = data.queues
  .map((name, queue) => ({ name, queue, slices: slicesOf(queue) }))
  .filter(({ queue, slices }) => queue < STANDING_QUEUES || slices.length > 0)
  .map((lane, index, all) => ({ ...lane, floor: all.length - 1 - index }));

/** @param {Plot} plot @param {number} queue @param {{start: number, end: number}} item */
function boxInLane(plot, queue, { start, end }) {
  const floor = lanes.find((lane) => lane.queue === queue)?.floor ?? 0;
  return plot.box(start, end, floor + LANE_GAP, floor + 1 - LANE_GAP);
}

/** @param {Slice[]} slices @param {number} from @param {number} to */
function slicesBetween(slices, from, to) {
  const first = Math.max(countStarted(slices, from) - 1, 0);
  return slices.slice(first, countStarted(slices, to)).filter((slice) => slice.end >= from);
}

/** How much of each column of pixels the slices cover. @param {Plot} plot @param {Slice[]} slices */
function coverage(plot, slices) {
  const shares = new Float32Array(plot.width);
  for (const { start, end } of slices) {
    const from = Math.max(plot.xOf(start) - plot.left, 0);
    const to = Math.min(plot.xOf(end) - plot.left, plot.width);
    for (let column = Math.floor(from); column < to; column++) {
      shares[column] += Math.min(to, column + 1) - Math.max(from, column);
    }
  }
  return shares;
}

/** @param {CanvasRenderingContext2D} pen @param {Plot} plot @param {(typeof lanes)[number]} lane */
function drawLane(pen, plot, { queue, slices }) {
  const { from, to } = plot.picture.x;
  const visible = slicesBetween(slices, from, to);
  const [, top, , height] = boxInLane(plot, queue, { start: from, end: to });
  const filled = new Float32Array(plot.width);
  for (const color of queue === 0 ? COMPUTE_COLORS : kinds) {
    const ofColor = visible.filter((slice) => slice.color === color);
    pen.beginPath();
    coverage(plot, ofColor).forEach((share, column) => {
      if (share === 0) return;
      filled[column] += share;
      pen.rect(plot.left + column, top + height * (1 - filled[column]), 1, height * share);
    });
    pen.fillStyle = paint(color);
    pen.fill();
  }
  const card = paint("card");
  for (const slice of visible) {
    if ((slice.end - slice.start) * plot.width < 10 * (to - from)) continue;
    const box = boxInLane(plot, queue, slice);
    pen.fillStyle = card;
    pen.fillRect(Math.floor(box[0]), top, 0.6, height);
    pen.fillStyle = slice.color === "op" || slice.color === "stall" ? "#fff" : "#0b1220";
    drawNameIn(pen, slice.name, box);
  }
}

/** @param {CanvasRenderingContext2D} pen @param {Plot} plot */
function markQueues(pen, plot) {
  const { tensor, stall } = subject();
  if (stall) outline(pen, boxInLane(plot, 0, stall));
  const copies = tensor ? tasks.filter((task) => task.tensor === tensor) : [];
  for (const task of [...copies, ...(stall?.awaited ?? [])]) {
    outline(pen, boxInLane(plot, task.queue, task));
  }
}

/** The slice that has most of the column under the pointer. @type {Plot["picture"]["hover"]} */
function hoverQueues(at, plot) {
  const lane = at && lanes.find(({ floor }) => floor === Math.floor(plot.valueAtY(at.y)));
  if (!at || !lane) return undefined;
  const [from, to] = [plot.valueAtX(at.x - 1), plot.valueAtX(at.x + 1)];
  /** @param {Slice} slice */
  const overlap = (slice) => Math.min(slice.end, to) - Math.max(slice.start, from);
  const [slice] = slicesBetween(lane.slices, from, to).sort((a, b) => overlap(b) - overlap(a));
  pointAt({ tensor: slice?.task?.tensor, stall: slice?.stall });
  return slice?.stall ? stallDetail(slice.stall) : slice?.task && taskDetail(slice.task);
}

export function addQueues() {
  const host = find("#queues .plot");
  host.style.height = `${lanes.length * LANE_PIXELS + 30}px`;
  const names = lanes.map(({ name, floor }) => ({ value: floor + 0.5, label: name }));
  addStepPlot(host, {
    label: "The queues over time, with stalls",
    y: new Axis(0, lanes.length, () => names, 1),
    draw(pen, plot) {
      for (const lane of lanes) drawLane(pen, plot, lane);
    },
    mark: markQueues,
    hover: hoverQueues,
  });
  const used = COMPUTE_COLORS.filter((color) => lanes[0].slices.some((s) => s.color === color));
  find("#queues .legend").append(
    ...used.map((color) => legendEntry(color)),
    "copies have their tensor's colour",
  );
}
