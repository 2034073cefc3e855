// Sizes, times and ratios as text. Sizes are rounded as the command's tables round them.

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/** The largest binary unit that is no larger than the size. @param {number} bytes */
export function byteUnit(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  return { size: 1024 ** power, name: BYTE_UNITS[power] };
}

/** @param {number} microseconds */
export function timeUnit(microseconds) {
  if (microseconds < 1e3) return { size: 1, name: "µs" };
  return microseconds < 1e6 ? { size: 1e3, name: "ms" } : { size: 1e6, name: "s" };
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  const { size, name } = byteUnit(bytes);
  return `${(bytes / size).toFixed(size === 1 ? 0 : 2)} ${name}`;
}

/** @param {number} microseconds */
export function formatTime(microseconds) {
  const { size, name } = timeUnit(microseconds);
  return `${(microseconds / size).toFixed(name === "s" ? 3 : 1)} ${name}`;
}

/** @param {number} part @param {number} whole */
export function formatShare(part, whole) {
  return `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/** A step of no compute time counts as not slowed. @param {number} step @param {number} compute */
export function slowdownOf(step, compute) {
  return compute > 0 ? step / compute : 1;
}

/** @param {number} step @param {number} compute */
export function formatSlowdown(step, compute) {
  return `${slowdownOf(step, compute).toFixed(2)}×`;
}

/** @param {number} count @param {string} noun */
export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}
