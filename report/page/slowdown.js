// Slowdown against budget. One curve at a time also shows its bound and the span strategy.

import { Axis, byteTicks, ratioTicks } from "./axis.js";
import { data } from "./data.js";
import { element, find, legendEntry, legendSwitch, paint } from "./dom.js";
import { formatBytes, formatShare, formatSlowdown, formatTime, slowdownOf } from "./format.js";
import { drawLabel, drawLine, Plot } from "./plot.js";

/**
 * @import {Curve, Point} from "./data.js"
 * @import {Detail} from "./dom.js"
 * @typedef {{key: "step" | "bound" | "span", label: string, color: string, look: string,
 *   dashes: number[], shown: boolean}} Series
 */

/** @type {Series[]} */
const allSeries = [
  { key: "step", label: "Spillway", color: "accent", look: "solid", dashes: [], shown: true },
  { key: "bound", label: "lower bound", color: "ink", look: "dotted", dashes: [2, 3], shown: true },
  {
    key: "span",
    label: "span strategy",
    color: "gradient",
    look: "dashed",
    dashes: [6, 4],
    shown: true,
  },
];

let chosenCurve = data.curves[data.curve];
/** @type {{curve: Curve, point: Point} | undefined} */
let hoveredPoint;

/** On a logarithmic axis. @param {Point} point @param {Series["key"]} key */
function heightOf(point, key) {
  return Math.log10(Math.max(slowdownOf(point[key] ?? 0, point.compute), 1));
}

/** @param {Plot} plot @param {Point} point @param {Series["key"]} key @returns {[number, number]} */
function placeOf(plot, point, key = "step") {
  return [plot.xOf(point.budget), plot.yOf(heightOf(point, key))];
}

/** @param {Plot} plot @param {Curve} curve @param {Series["key"]} key */
function placesOf(plot, curve, key) {
  return curve.points.filter((point) => point[key] !== null).map((p) => placeOf(plot, p, key));
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {[number, number]} place
 * @param {number} radius
 * @param {string} color
 */
function drawDot(pen, place, radius, color, filled = true) {
  pen.beginPath();
  pen.arc(...place, radius, 0, 2 * Math.PI);
  pen.lineWidth = 2;
  pen.fillStyle = pen.strokeStyle = paint(color);
  if (filled) pen.fill();
  else pen.stroke();
}

/** @param {CanvasRenderingContext2D} pen @param {Plot} plot */
function drawSlowdown(pen, plot) {
  for (const curve of data.curves.filter((other) => other !== chosenCurve)) {
    const places = placesOf(plot, curve, "step");
    drawLine(pen, places, "move", 1.5);
    for (const place of places) drawDot(pen, place, 2, "move");
  }
  for (const { key, color, dashes } of allSeries.filter(({ shown }) => shown).reverse()) {
    const places = placesOf(plot, chosenCurve, key);
    drawLine(pen, places, color, key === "step" ? 2.5 : 1.5, dashes);
    for (const place of places) drawDot(pen, place, key === "step" ? 3.5 : 2, color);
  }
  const [x, y] = placeOf(plot, data.plan);
  drawDot(pen, [x, y], 6, "ink", false);
  const text = `this plan, ${formatSlowdown(data.plan.step, data.plan.compute)}`;
  const onLeft = x > plot.left + plot.width - 120;
  const beside = { x: x + (onLeft ? -9 : 9), y: Math.max(y - 13, plot.top + 7) };
  if (Math.abs(beside.y - y) <= 13) drawLabel(pen, text, beside, onLeft ? "right" : "left");
}

/** @param {Curve} curve @param {Point} point @returns {Detail} */
function pointDetail(curve, point) {
  /** @type {Detail["rows"]} */
  const rows = allSeries.map(({ key, label, color, look }) => {
    const time = point[key];
    const value =
      time === null ? "" : `${formatTime(time)}, ${formatSlowdown(time, point.compute)}`;
    return [legendEntry(label, color, look), value || "no plan"];
  });
  rows.push(
    ["stalled", formatTime(point.stall)],
    ["recomputing", formatTime(point.recompute)],
    ["loaded", formatBytes(point.loaded)],
    ["stored", formatBytes(point.stored)],
    ["host memory", formatBytes(point.host)],
    ["limited by", point.limit],
    ["on", curve.label],
  );
  const share = formatShare(point.budget, curve.peak);
  const prefix = point === data.plan ? "This plan: " : "";
  return { title: `${prefix}${formatBytes(point.budget)}, ${share} of the peak`, rows };
}

/** @type {Plot["picture"]["hover"]} */
function hoverSlowdown(at, plot) {
  hoveredPoint = undefined;
  if (!at) return undefined;
  const candidates = [
    { curve: data.curves[data.curve], point: data.plan },
    ...data.curves.flatMap((curve) => curve.points.map((point) => ({ curve, point }))),
  ];
  /** The budget matters more than the height. @param {{point: Point}} candidate */
  const distance = ({ point }) => {
    const [x, y] = placeOf(plot, point);
    return Math.hypot(x - at.x, (y - at.y) / 4);
  };
  hoveredPoint = candidates.reduce((best, next) => (distance(next) < distance(best) ? next : best));
  return pointDetail(hoveredPoint.curve, hoveredPoint.point);
}

/** @param {Axis} x @param {Axis} y */
function fitAxes(x, y) {
  const points = [data.plan, ...data.curves.flatMap((curve) => curve.points)];
  const budgets = points.map((point) => point.budget);
  const [least, most] = [Math.min(...budgets), Math.max(...budgets)];
  const margin = 0.03 * (most - least || most);
  x.setLimits(Math.max(least - margin, 0), most + margin);
  const keys = allSeries.filter(({ shown }) => shown).map(({ key }) => key);
  const top = Math.max(
    0.02,
    ...points.map((point) => heightOf(point, "step")),
    ...chosenCurve.points.flatMap((point) => keys.map((key) => heightOf(point, key))),
  );
  y.setLimits(-0.04 * top, 1.08 * top);
}

/** @param {() => void} onChoice */
function addCurveChoice(onChoice) {
  const buttons = data.curves.map((curve) => {
    const button = element("button", "", curve.label);
    button.ariaPressed = String(curve === chosenCurve);
    button.addEventListener("click", () => {
      chosenCurve = curve;
      for (const other of buttons) other.ariaPressed = String(other === button);
      onChoice();
    });
    return button;
  });
  if (buttons.length > 1) find("#slowdown .curves").append(...buttons);
}

export function addSlowdown() {
  const x = new Axis(0, 0, byteTicks, 256);
  const y = new Axis(0, 0, ratioTicks, 1e-3);
  fitAxes(x, y);
  new Plot(find("#slowdown .plot"), {
    label: "Slowdown against budget, with the lower bound and the span strategy",
    x,
    y,
    zoomsY: true,
    margin: 48,
    draw: drawSlowdown,
    mark(pen, plot) {
      if (hoveredPoint) drawDot(pen, placeOf(plot, hoveredPoint.point), 6, "accent", false);
    },
    hover: hoverSlowdown,
  });
  addCurveChoice(() => fitAxes(x, y));
  for (const series of allSeries) {
    const entry = legendSwitch(legendEntry(series.label, series.color, series.look), (shown) => {
      series.shown = shown;
      fitAxes(x, y);
    });
    find("#slowdown .legend").append(entry);
  }
  find("#slowdown .note").append(data.curveNote);
}
