// Device memory over time, stacked by tensor kind, under the budget and under what the step would
// take if nothing were offloaded.

import { Axis, byteTicks } from "./axis.js";
import { blocks, countStarted, data, firstRuns, kinds } from "./data.js";
import { find, legendEntry, legendSwitch, paint } from "./dom.js";
import { addStepPlot } from "./focus.js";
import { formatBytes, formatShare, formatTime } from "./format.js";
import { drawLabel, drawLine } from "./plot.js";

/**
 * @import {Detail} from "./dom.js"
 * @import {Plot} from "./plot.js"
 * @typedef {{start: number, total: number, byKind: number[]}} Level
 */

/** What is on the device after each moment at which that changes. */
function findLevels() {
  const changes = blocks.flatMap(({ tensor, bytes, start, end }) => {
    const kind = kinds.indexOf(tensor.kind);
    return [
      { time: start, kind, bytes },
      { time: end, kind, bytes: -bytes },
    ];
  });
  changes.sort((first, second) => first.time - second.time);
  /** @type {Level} */
  let level = { start: Number.NEGATIVE_INFINITY, total: 0, byKind: kinds.map(() => 0) };
  const levels = [level];
  for (const { time, kind, bytes } of changes) {
    if (time !== level.start) {
      level = { start: time, total: level.total, byKind: [...level.byKind] };
      levels.push(level);
    }
    level.total += bytes;
    level.byKind[kind] += bytes;
  }
  return levels;
}

const levels = findLevels();
const demands = firstRuns.map(({ start, op }) => ({ start, total: op?.demand ?? 0, op }));

/**
 * The fullest moment within a column of pixels, so that no peak falls between two columns.
 * @template {{start: number, total: number}} Moment
 * @param {Moment[]} moments
 * @param {Plot} plot
 * @param {number} x
 * @returns {Moment | undefined}
 */
function fullestAt(moments, plot, x) {
  const first = Math.max(countStarted(moments, plot.valueAtX(x)) - 1, 0);
  const end = countStarted(moments, plot.valueAtX(x + 1));
  let fullest = moments[first];
  for (let index = first + 1; index < end; index++) {
    if (moments[index].total > fullest.total) fullest = moments[index];
  }
  return fullest;
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Plot} plot
 * @param {number[]} heights In bytes, for each column of pixels.
 * @param {string} color
 */
function fillUnder(pen, plot, heights, color) {
  pen.beginPath();
  pen.moveTo(plot.left, plot.yOf(0));
  heights.forEach((bytes, column) => {
    pen.lineTo(plot.left + column, plot.yOf(bytes));
    pen.lineTo(plot.left + column + 1, plot.yOf(bytes));
  });
  pen.lineTo(plot.left + heights.length, plot.yOf(0));
  pen.fillStyle = paint(color);
  pen.fill();
}

/** @param {CanvasRenderingContext2D} pen @param {Plot} plot @param {boolean} withDemand */
function drawMemory(pen, plot, withDemand) {
  const xs = Array.from({ length: plot.width }, (_, column) => plot.left + column);
  if (withDemand) {
    const wanted = xs.map((x) => fullestAt(demands, plot, x)?.total ?? 0);
    fillUnder(pen, plot, wanted, "ghost");
    /** @type {[number, number][]} */
    const edge = xs.map((x, column) => [x + 0.5, plot.yOf(wanted[column])]);
    drawLine(pen, edge, "move");
  }
  const columns = xs.map((x) => fullestAt(levels, plot, x) ?? levels[0]);
  let tops = columns.map((level) => level.total);
  for (let kind = kinds.length - 1; kind >= 0; kind--) {
    fillUnder(pen, plot, tops, kinds[kind]);
    tops = tops.map((top, column) => top - columns[column].byKind[kind]);
  }
  const y = plot.yOf(data.plan.budget);
  /** @type {[number, number][]} */
  const ends = [0, plot.width].map((x) => [plot.left + x, y]);
  drawLine(pen, ends, "ink", 1.5, [6, 4]);
  drawLabel(pen, `budget ${formatBytes(data.plan.budget)}`, { x: plot.left + 6, y: y - 9 }, "left");
}

/** @param {Plot} plot @param {number} x @returns {Detail} */
function memoryDetail(plot, x) {
  const level = fullestAt(levels, plot, Math.floor(x)) ?? levels[0];
  const demand = fullestAt(demands, plot, Math.floor(x));
  /** @type {Detail["rows"]} */
  const rows = kinds.map((kind, index) => [legendEntry(kind), formatBytes(level.byKind[index])]);
  const share = formatShare(level.total, data.plan.budget);
  rows.reverse().push(["on the device", `${formatBytes(level.total)}, ${share} of the budget`]);
  if (demand?.op) {
    rows.push(["without offloading", formatBytes(demand.total)]);
    rows.push([`op ${demand.op.id}`, demand.op.name]);
  }
  return { title: `At ${formatTime(plot.valueAtX(x))}`, rows };
}

export function addMemory() {
  let withDemand = true;
  const top = () => 1.12 * Math.max(data.plan.budget, withDemand ? data.peak.bytes : 0);
  const y = new Axis(0, top(), byteTicks, 256);
  addStepPlot(find("#memory .plot"), {
    label: "Device memory over time, by tensor kind",
    y,
    draw: (pen, plot) => drawMemory(pen, plot, withDemand),
    mark() {},
    hover: (at, plot) => at && memoryDetail(plot, at.x),
  });
  find("#memory .legend").append(
    ...kinds.map((kind) => legendEntry(kind)).reverse(),
    legendSwitch(legendEntry("without offloading", "move", "solid"), (shown) => {
      withDemand = shown;
      y.setLimits(0, top());
    }),
  );
}
