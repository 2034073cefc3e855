// The visible part of a quantity, and its ticks. Plots that share an axis zoom together.

import { byteUnit, timeUnit } from "./format.js";

/**
 * @typedef {{value: number, label: string}} Tick
 * @typedef {(from: number, to: number, count: number) => Tick[]} Ticker
 */

export class Axis {
  /** @type {(() => void)[]} */
  listeners = [];

  /**
   * @param {number} least
   * @param {number} most
   * @param {Ticker} ticker
   * @param {number} finest The narrowest view.
   */
  constructor(least, most, ticker, finest) {
    this.least = least;
    this.most = Math.max(most, least + finest);
    this.from = this.least;
    this.to = this.most;
    this.ticker = ticker;
    this.finest = Math.max(finest, 1e-9 * this.most);
  }

  get span() {
    return this.to - this.from;
  }

  /** Shows as nearly this range as the limits allow. @param {number} from @param {number} to */
  show(from, to) {
    const span = Math.min(Math.max(to - from, this.finest), this.most - this.least);
    this.from = Math.min(Math.max((from + to - span) / 2, this.least), this.most - span);
    this.to = this.from + span;
    for (const listener of this.listeners) listener();
  }

  reset() {
    this.show(this.least, this.most);
  }

  /** @param {number} least @param {number} most */
  setLimits(least, most) {
    this.least = least;
    this.most = Math.max(most, least + this.finest);
    this.reset();
  }

  /** @param {number} factor Below one to zoom in. @param {number} [fixed] What stays in place. */
  zoom(factor, fixed = (this.from + this.to) / 2) {
    const allowed = Math.max(factor, this.finest / this.span);
    this.show(fixed + (this.from - fixed) * allowed, fixed + (this.to - fixed) * allowed);
  }

  /** @param {number} share Of the visible range. */
  pan(share) {
    this.show(this.from + share * this.span, this.to + share * this.span);
  }
}

/**
 * About `count` round multiples of a unit.
 * @param {number} from
 * @param {number} to
 * @param {number} count
 * @param {number} unit
 * @param {string} suffix
 */
function roundTicks(from, to, count, unit, suffix) {
  const rough = (to - from) / unit / Math.max(count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => 1.5 * factor * power >= rough) ?? 10);
  const digits = Math.max(0, -Math.floor(Math.log10(step) + 1e-9));
  const first = Math.ceil(from / unit / step);
  return Array.from({ length: Math.floor(to / unit / step) - first + 1 }, (_, index) => {
    const multiple = (first + index) * step;
    return { value: multiple * unit, label: multiple ? multiple.toFixed(digits) + suffix : "0" };
  });
}

/** @type {Ticker} */
export function byteTicks(from, to, count) {
  const { size, name } = byteUnit(to);
  return roundTicks(from, to, count, size, ` ${name}`);
}

/** @type {Ticker} */
export function timeTicks(from, to, count) {
  const { size, name } = timeUnit(to);
  return roundTicks(from, to, count, size, ` ${name}`);
}

/** For an axis that holds the decimal logarithm of a ratio. @type {Ticker} */
export function ratioTicks(from, to, count) {
  if (to - from < 0.6) {
    const ticks = roundTicks(10 ** from, 10 ** to, count, 1, "×");
    return ticks.map(({ value, label }) => ({ value: Math.log10(value), label }));
  }
  const perDecade = count / (to - from);
  const factors = perDecade > 4 ? [1, 1.5, 2, 3, 5, 7] : perDecade > 1.5 ? [1, 2, 5] : [1];
  const ticks = [];
  for (let decade = Math.floor(from); decade <= to; decade++) {
    for (const factor of factors) {
      ticks.push({ value: decade + Math.log10(factor), label: `${factor * 10 ** decade}×` });
    }
  }
  return ticks.filter(({ value }) => from <= value && value <= to);
}
