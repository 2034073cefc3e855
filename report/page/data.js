// What page.cc puts into the page. Times are in microseconds and sizes in bytes. Long lists come as
// tuples, with positions in other lists for references.

import { find } from "./dom.js";

/**
 * @typedef {object} Point One budget's plan.
 * @property {number} budget
 * @property {number} step
 * @property {number} compute
 * @property {number} recompute
 * @property {number} stall
 * @property {number} bound
 * @property {number | null} span The span strategy's step, if it has a plan.
 * @property {number} loaded
 * @property {number} stored
 * @property {number} host
 * @property {number} disk
 * @property {string} limit
 *
 * @typedef {{label: string, peak: number, points: Point[]}} Curve
 *
 * @typedef {object} Data
 * @property {string} name
 * @property {string} description
 * @property {Curve[]} curves
 * @property {number} curve The one that the drawn plan belongs to.
 * @property {string} curveNote
 * @property {Point} plan
 * @property {string[]} kinds
 * @property {string[]} queues
 * @property {string[]} actions
 * @property {[name: string, bytes: number, kind: number][]} tensors
 * @property {[name: string, demand: number][]} ops
 * @property {[queue: number, action: number, subject: number, start: number, end: number][]} tasks
 * @property {[tensor: number, offset: number, bytes: number, start: number, end: number,
 *   filledBy: number][]} blocks
 * @property {[start: number, end: number, text: string, awaited: number[]][]} stalls
 * @property {{op: number, bytes: number, tensors: number[]}} peak
 */

/** @type {Data} */
export const data = JSON.parse(find("#data").textContent ?? "");

export const tensors = data.tensors.map(([name, bytes, kind], id) => ({
  id,
  name: name || `tensor ${id}`,
  bytes,
  kind: data.kinds[kind].toLowerCase().replace("_", " "),
}));

/** `demand` is what is live during the op if nothing is offloaded. */
export const ops = data.ops.map(([name, demand], id) => ({ id, name: name || `op ${id}`, demand }));

const ownTasks = data.tasks.map(([queue, actionId, subject, start, end]) => {
  const action = data.actions[actionId];
  const op = action === "op" || action === "recomputed" ? ops[subject] : undefined;
  const tensor = op ? undefined : tensors[subject];
  return { queue, action, op, tensor, start, end };
});

const ownBlocks = data.blocks.map(([tensor, offset, bytes, start, end, filledBy]) => ({
  tensor: tensors[tensor],
  offset,
  bytes,
  start,
  end,
  filledBy: filledBy < 0 ? undefined : ownTasks[filledBy],
}));

/** When the compute queue finishes, and so the next step starts. */
export const stepEnd = ownTasks.reduce((end, task) => (task.queue === 0 ? task.end : end), 0);

/**
 * Copies may run on into the next step. Steps repeat, so this one starts with the same leftovers.
 * @template {{start: number, end: number}} Item
 * @param {Item} item
 */
function stepBefore(item) {
  return { ...item, start: item.start - stepEnd, end: item.end - stepEnd };
}

function findLeftoverBlocks() {
  const lastOf = new Map(ownBlocks.map((block) => [block.tensor, block]));
  // A resident tensor's first block is the step before's last one, and must not count twice.
  const continued = new Set();
  for (const first of ownBlocks.filter((block) => !block.filledBy)) {
    const last = lastOf.get(first.tensor) ?? first;
    continued.add(last);
    first.start = Math.max(last.start - stepEnd, 0);
    first.end = Math.max(first.end, first.start);
  }
  return ownBlocks
    .filter((block) => block.end > stepEnd && !continued.has(block))
    .map((block) => ({
      ...stepBefore(block),
      filledBy: block.filledBy && stepBefore(block.filledBy),
    }));
}

/** The events that take time. */
export const tasks = ownTasks.concat(ownTasks.filter(({ end }) => end > stepEnd).map(stepBefore));

/** Each stay of a tensor at one address. A resident tensor's first is filled by no task. */
export const blocks = ownBlocks.concat(findLeftoverBlocks());

export const stalls = data.stalls.map(([start, end, text, awaited]) => ({
  start,
  end,
  text,
  awaited: awaited.map((task) => tasks[task]),
}));

/**
 * @typedef {(typeof tensors)[number]} Tensor
 * @typedef {(typeof tasks)[number]} Task
 * @typedef {(typeof blocks)[number]} Block
 * @typedef {(typeof stalls)[number]} Stall
 */

/** The first run of each op. */
export const firstRuns = tasks.filter((task) => task.action === "op");

const kindsOnDevice = new Set(blocks.map((block) => block.tensor.kind));

/** The kinds that the plan has, from the bottom of a stack: the steadiest first. */
export const kinds = [
  "parameter",
  "optimizer state",
  "buffer",
  "input",
  "output",
  "gradient",
  "activation",
].filter((kind) => kindsOnDevice.has(kind));

/**
 * How many of the items, which are in the order of time, start no later than `time`.
 * @param {{start: number}[]} items
 * @param {number} time
 */
export function countStarted(items, time) {
  let low = 0;
  let high = items.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (items[middle].start <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}
