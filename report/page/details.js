// What the tooltip says about tensors, tasks and stalls, wherever they appear.

import { data } from "./data.js";
import { legendEntry } from "./dom.js";
import { formatBytes, formatShare, formatTime } from "./format.js";

/**
 * @import {Stall, Task, Tensor} from "./data.js"
 * @import {Detail} from "./dom.js"
 */

/** @param {{start: number, end: number}} item */
export function formatInterval({ start, end }) {
  return `${formatTime(end - start)}, from ${start < 0 ? "the step before" : formatTime(start)}`;
}

/** @param {Tensor} tensor @param {Detail["rows"]} rows @returns {Detail} */
export function tensorDetail(tensor, ...rows) {
  const size = `${formatBytes(tensor.bytes)}, tensor ${tensor.id}`;
  return { title: tensor.name, rows: [[legendEntry(tensor.kind), size], ...rows] };
}

/** @param {Task} task @returns {Detail} */
export function taskDetail(task) {
  /** @type {[string, string]} */
  const time = ["predicted", formatInterval(task)];
  if (task.tensor) return tensorDetail(task.tensor, [task.action, data.queues[task.queue]], time);
  const run = `op ${task.op?.id}, ${task.action === "op" ? "first run" : "run again"}`;
  return { title: task.op?.name ?? "", rows: [[legendEntry(task.action), run], time] };
}

/** @param {Stall} stall @returns {Detail} */
export function stallDetail(stall) {
  return {
    title: stall.text,
    above: true,
    rows: [
      [legendEntry("stall"), `${formatShare(stall.end - stall.start, data.plan.step)} of the step`],
      ["predicted", formatInterval(stall)],
    ],
  };
}
