// The largest tensors at the peak and the longest stalls. A row leads to its place in the step.

import { blocks, data, firstRuns, kinds, stalls, tensors } from "./data.js";
import { stallDetail, tensorDetail } from "./details.js";
import { bar, fillTable, find, legendEntry } from "./dom.js";
import { keep, resetStepPlots, timeAxis } from "./focus.js";
import { formatBytes, formatCount, formatShare, formatTime } from "./format.js";

/**
 * @import {Tensor} from "./data.js"
 * @import {Subject} from "./focus.js"
 */

const ROWS = 100;

/** @param {Subject} chosen */
function reveal(chosen) {
  resetStepPlots();
  keep(chosen);
  find("#step").scrollIntoView({ block: "nearest" });
}

/** @param {Tensor[]} live */
function addShares(live) {
  for (const kind of [...kinds].reverse()) {
    const bytes = live.reduce((sum, tensor) => sum + (tensor.kind === kind ? tensor.bytes : 0), 0);
    const share = bytes / data.peak.bytes;
    if (!(share > 0)) continue;
    find("#peak .shares").append(bar(kind, share, ""));
    if (share < 0.001) continue;
    find("#peak .legend").append(legendEntry(`${kind} ${formatShare(share, 1)}`, kind));
  }
}

export function addPeak() {
  const run = firstRuns[data.peak.op];
  if (!run?.op) return;
  const live = data.peak.tensors.map((id) => tensors[id]);
  const time = (run.start + run.end) / 2;
  const onDevice = new Set(
    blocks.filter(({ start, end }) => start <= time && time <= end).map(({ tensor }) => tensor),
  );
  const rows = live.slice(0, ROWS).map((tensor) => ({
    cells: [
      tensor.name,
      bar(tensor.kind, tensor.bytes / live[0].bytes || 0),
      formatBytes(tensor.bytes),
      onDevice.has(tensor) ? "on the device" : "offloaded",
    ],
    detail: () =>
      tensorDetail(
        tensor,
        ["share of the peak", formatShare(tensor.bytes, data.peak.bytes)],
        ["in this plan, then", onDevice.has(tensor) ? "on the device" : "swapped out or dropped"],
      ),
    choose: () => reveal({ tensor }),
  }));
  const columns = [
    { title: "tensor", width: "42%" },
    { title: "" },
    { title: "size", width: "92px", number: true },
    { title: "in this plan", width: "96px" },
  ];
  fillTable(find("#peak table"), columns, rows);
  addShares(live);
  find("#peak small").append(`${formatBytes(data.peak.bytes)} without offloading`);
  const count = formatCount(live.length, "tensor");
  find("#peak .note").append(`${count} live at op ${run.op.id} (${run.op.name}).`);
}

export function addStalls() {
  const longest = [...stalls].sort((a, b) => b.end - b.start - (a.end - a.start)).slice(0, ROWS);
  const rows = longest.map((stall) => {
    const length = stall.end - stall.start;
    return {
      cells: [formatTime(length), formatTime(stall.start), stall.text],
      detail: () => stallDetail(stall),
      choose() {
        reveal({ stall });
        timeAxis.show(stall.start - 3 * length, stall.end + 3 * length);
      },
    };
  });
  const columns = [
    { title: "length", width: "80px", number: true },
    { title: "at", width: "90px", number: true },
    { title: "cause" },
  ];
  if (rows.length > 0) fillTable(find("#stalls table"), columns, rows);
  find("#stalls .note").append(
    rows.length > 0
      ? `${formatCount(stalls.length, "stall")} in all. Click one to see it in the step.`
      : "The compute queue never waits.",
  );
}
