// The arena as address against time: a rectangle for each stay of a tensor at one offset.

import { Axis, byteTicks } from "./axis.js";
import { blocks, data, kinds } from "./data.js";
import { formatInterval, tensorDetail } from "./details.js";
import { find, legendEntry, paint } from "./dom.js";
import { addStepPlot, outline, pointAt, subject } from "./focus.js";
import { formatBytes } from "./format.js";
import { drawNameIn } from "./plot.js";

/**
 * @import {Block} from "./data.js"
 * @import {Plot} from "./plot.js"
 */

// A rectangle that covers less of a pixel than this changes nothing that can be seen.
const LEAST_AREA = 0.01;

/** @param {Plot} plot @param {Block} block */
function boxOfBlock(plot, block, end = block.end) {
  return plot.box(block.start, end, block.offset, block.offset + block.bytes);
}

/** @param {CanvasRenderingContext2D} pen @param {Plot} plot */
function drawArena(pen, plot) {
  const visible = blocks
    .map((block) => ({ block, box: boxOfBlock(plot, block) }))
    .filter(({ box }) => box[2] * box[3] >= LEAST_AREA);
  // Adding up the shares of a pixel keeps a stack of thin rectangles as solid as one thick one.
  pen.globalCompositeOperation = "lighter";
  for (const kind of kinds) {
    pen.fillStyle = paint(kind);
    for (const { block, box } of visible) if (block.tensor.kind === kind) pen.fillRect(...box);
  }
  pen.globalCompositeOperation = "source-over";
  pen.fillStyle = pen.strokeStyle = paint("card");
  pen.lineWidth = 0.75;
  pen.globalAlpha = 0.55;
  for (const { block, box } of visible) {
    const filler = block.filledBy;
    if (filler?.action === "load") pen.fillRect(...boxOfBlock(plot, block, filler.end));
    if (box[2] > 2.5 && box[3] > 2.5) pen.strokeRect(...box);
  }
  pen.globalAlpha = 1;
  pen.fillStyle = "#0b1220";
  for (const { block, box } of visible) drawNameIn(pen, block.tensor.name, box);
}

/** @param {Block} block */
function originOf({ filledBy }) {
  if (!filledBy) return "already there";
  if (filledBy.op) {
    const verb = filledBy.action === "op" ? "written" : "recomputed";
    return `${verb} by op ${filledBy.op.id} (${filledBy.op.name})`;
  }
  return filledBy.action === "load" ? `loaded, ${data.queues[filledBy.queue]}` : "moved here";
}

/** The block under the pointer, or else the nearest within reach. @type {Plot["picture"]["hover"]} */
function hoverArena(at, plot) {
  if (!at) return undefined;
  let nearest;
  let reach = 2;
  for (const block of blocks) {
    const across = Math.max(plot.xOf(block.start) - at.x, at.x - plot.xOf(block.end));
    if (across >= reach) continue;
    const up = Math.max(plot.yOf(block.offset + block.bytes) - at.y, at.y - plot.yOf(block.offset));
    if (up >= reach) continue;
    nearest = block;
    reach = Math.max(across, up);
  }
  if (!nearest) return undefined;
  pointAt({ tensor: nearest.tensor });
  return tensorDetail(
    nearest.tensor,
    ["offset", `${formatBytes(nearest.offset)}, 0x${nearest.offset.toString(16)}`],
    ["here for", formatInterval(nearest)],
    ["value", originOf(nearest)],
  );
}

export function addArena() {
  const height = blocks.reduce((top, block) => Math.max(top, block.offset + block.bytes), 0);
  addStepPlot(find("#arena .plot"), {
    label: "The arena, as address against time",
    y: new Axis(0, height, byteTicks, 256),
    zoomsY: true,
    draw: drawArena,
    mark(pen, plot) {
      const { tensor } = subject();
      for (const block of blocks)
        if (block.tensor === tensor) outline(pen, boxOfBlock(plot, block));
    },
    hover: hoverArena,
  });
  find("#arena .legend").append(
    legendEntry("holds a value", "activation"),
    legendEntry("being loaded", "activation", "pale"),
  );
}
