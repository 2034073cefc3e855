// Puts the page together.

import { addArena } from "./arena.js";
import { data, ops, tensors } from "./data.js";
import { element, find } from "./dom.js";
import { resetStepPlots, timeAxis } from "./focus.js";
import { formatBytes, formatCount, formatShare, formatSlowdown, formatTime } from "./format.js";
import { addMemory } from "./memory.js";
import { addQueues } from "./queues.js";
import { addSlowdown } from "./slowdown.js";
import { addPeak, addStalls } from "./tables.js";

function addHeading() {
  const name = data.name || "Unnamed graph";
  document.title = `${name} · Spillway`;
  find("#title").textContent = name;
  const counts = [formatCount(ops.length, "op"), formatCount(tensors.length, "tensor")];
  find("#subtitle").append([data.curves[data.curve].label, ...counts].join(" · "));
  find("#description").append(data.description);
}

function addFigures() {
  const { budget, step, compute, recompute, stall, bound, loaded, stored, host, disk } = data.plan;
  const ofPeak = `${formatShare(budget, data.peak.bytes)} of the ${formatBytes(data.peak.bytes)}`;
  const onDisk = disk > 0 ? `, ${formatBytes(disk)} on disk` : "";
  const figures = [
    ["Budget", formatBytes(budget), `${ofPeak} peak`],
    ["Predicted step", formatTime(step), `${formatSlowdown(step, compute)} the compute time`],
    ["Lower bound", formatTime(bound), `the plan is ${formatShare(step - bound, bound)} above it`],
    ["Predicted stall", formatTime(stall), `and ${formatTime(recompute)} recomputing`],
    ["Loaded per step", formatBytes(loaded), `and ${formatBytes(stored)} stored`],
    ["Host memory", formatBytes(host), `for swapped tensors${onDisk}`],
  ];
  for (const [label, value, note] of figures) {
    find("#figures").append(element("div", "figure", label, element("b", "", value), note));
  }
}

function addZoomControls() {
  find("#zoom-in").addEventListener("click", () => timeAxis.zoom(0.5));
  find("#zoom-out").addEventListener("click", () => timeAxis.zoom(2));
  find("#zoom-reset").addEventListener("click", resetStepPlots);
  const showRange = () => {
    find("#shown").textContent = `${formatTime(timeAxis.span)}, from ${formatTime(timeAxis.from)}`;
  };
  timeAxis.listeners.push(showRange);
  showRange();
}

addHeading();
addFigures();
addSlowdown();
addPeak();
addMemory();
addQueues();
addArena();
addStalls();
addZoomControls();
