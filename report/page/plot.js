// A picture on two canvases: the data below, and above it the marks that follow the pointer, so
// that hovering never redraws the data. It owns the axes' labels, zooming and panning.

import { element, paint, showDetail } from "./dom.js";

/**
 * @import {Axis} from "./axis.js"
 * @import {Detail} from "./dom.js"
 * @typedef {{x: number, y: number}} Pixel
 * @typedef {(pen: CanvasRenderingContext2D, plot: Plot) => void} Painter
 *
 * @typedef {object} Picture
 * @property {string} label For screen readers.
 * @property {Axis} x
 * @property {Axis} y
 * @property {boolean} [zoomsY]
 * @property {number} [margin] The room for the labels on the left.
 * @property {Painter} draw
 * @property {Painter} mark
 * @property {(at: Pixel | undefined, plot: Plot) => Detail | undefined} hover None: it has left.
 * @property {() => void} [click]
 */

// A drag that is shorter than this along an axis leaves that axis alone.
const DRAG_PIXELS = 8;

export class Plot {
  left = 0;
  top = 8;
  width = 0;
  height = 0;
  /** @type {{start: Pixel, last: Pixel, pans: boolean} | undefined} */
  #drag;
  #frameIsDue = false;
  #dataIsStale = false;
  #data = element("canvas", "");
  #marks = element("canvas", "");

  /** @param {HTMLElement} host @param {Picture} picture */
  constructor(host, picture) {
    this.host = host;
    this.picture = picture;
    this.left = picture.margin ?? 100;
    this.zoomed = picture.zoomsY ? [picture.x, picture.y] : [picture.x];
    host.append(this.#data, this.#marks);
    Object.assign(host, { tabIndex: 0, role: "img", ariaLabel: picture.label });
    for (const axis of [picture.x, picture.y]) axis.listeners.push(() => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(host);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
    this.#listen();
  }

  /** @param {number} value */
  xOf(value) {
    return this.left + ((value - this.picture.x.from) / this.picture.x.span) * this.width;
  }

  /** @param {number} value */
  yOf(value) {
    return this.top + ((this.picture.y.to - value) / this.picture.y.span) * this.height;
  }

  /** @param {number} x */
  valueAtX(x) {
    return this.picture.x.from + ((x - this.left) / this.width) * this.picture.x.span;
  }

  /** @param {number} y */
  valueAtY(y) {
    return this.picture.y.to - ((y - this.top) / this.height) * this.picture.y.span;
  }

  /**
   * The rectangle between values, cut off near the edges, where a deep zoom would otherwise give
   * coordinates too large to draw.
   * @param {number} from @param {number} to @param {number} low @param {number} high
   * @returns {[x: number, y: number, width: number, height: number]}
   */
  box(from, to, low, high) {
    const x = Math.max(this.xOf(from), this.left - 2);
    const y = Math.max(this.yOf(high), this.top - 2);
    const right = Math.min(this.xOf(to), this.left + this.width + 2);
    const bottom = Math.min(this.yOf(low), this.top + this.height + 2);
    return [x, y, Math.max(right - x, 0), Math.max(bottom - y, 0)];
  }

  redraw() {
    this.#dataIsStale = true;
    this.remark();
  }

  remark() {
    if (this.#frameIsDue) return;
    this.#frameIsDue = true;
    requestAnimationFrame(() => {
      this.#frameIsDue = false;
      this.width = Math.max(this.host.clientWidth - this.left - 16, 1);
      this.height = Math.max(this.host.clientHeight - this.top - 22, 1);
      if (this.#dataIsStale) {
        const pen = this.#clear(this.#data);
        pen.save();
        this.picture.draw(this.#clip(pen), this);
        pen.restore();
        pen.globalCompositeOperation = "destination-over";
        this.#drawAxes(pen);
        this.host.dataset.drawn = "";
        this.#dataIsStale = false;
      }
      const pen = this.#clip(this.#clear(this.#marks));
      this.picture.mark(pen, this);
      this.#drawSelection(pen);
    });
  }

  /** @param {HTMLCanvasElement} canvas */
  #clear(canvas) {
    canvas.width = Math.round(this.host.clientWidth * devicePixelRatio);
    canvas.height = Math.round(this.host.clientHeight * devicePixelRatio);
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${getComputedStyle(this.host).fontFamily}`;
    pen.textBaseline = "middle";
    return pen;
  }

  /** @param {CanvasRenderingContext2D} pen */
  #clip(pen) {
    pen.beginPath();
    pen.rect(this.left, this.top, this.width, this.height);
    pen.clip();
    pen.textAlign = "left";
    return pen;
  }

  /** @param {CanvasRenderingContext2D} pen */
  #drawAxes(pen) {
    const { x, y } = this.picture;
    const xTicks = x.ticker(x.from, x.to, this.width / 110);
    const yTicks = y.ticker(y.from, y.to, this.height / 45);
    pen.fillStyle = paint("grid");
    for (const { value } of xTicks) {
      pen.fillRect(Math.floor(this.xOf(value)), this.top, 1, this.height + 4);
    }
    for (const { value } of yTicks) {
      pen.fillRect(this.left - 4, Math.floor(this.yOf(value)), this.width + 4, 1);
    }
    pen.fillStyle = paint("muted");
    pen.textAlign = "right";
    for (const { value, label } of yTicks) pen.fillText(label, this.left - 8, this.yOf(value));
    pen.textAlign = "center";
    for (const { value, label } of xTicks) {
      const rightmost = this.host.clientWidth - pen.measureText(label).width / 2;
      pen.fillText(label, Math.min(this.xOf(value), rightmost), this.top + this.height + 13);
    }
  }

  // The rectangle that the drag has chosen, if any, as ranges of the two axes.
  #selection() {
    if (!this.#drag || this.#drag.pans) return undefined;
    const { start, last } = this.#drag;
    const { x, y, zoomsY } = this.picture;
    const wide = Math.abs(last.x - start.x) >= DRAG_PIXELS;
    const tall = zoomsY && Math.abs(last.y - start.y) >= 2 * DRAG_PIXELS;
    if (!wide && !tall) return undefined;
    const xs = wide ? [this.valueAtX(start.x), this.valueAtX(last.x)] : [x.from, x.to];
    const ys = tall ? [this.valueAtY(start.y), this.valueAtY(last.y)] : [y.from, y.to];
    return {
      from: Math.max(Math.min(...xs), x.from),
      to: Math.min(Math.max(...xs), x.to),
      low: Math.max(Math.min(...ys), y.from),
      high: Math.min(Math.max(...ys), y.to),
    };
  }

  /** @param {CanvasRenderingContext2D} pen */
  #drawSelection(pen) {
    const chosen = this.#selection();
    if (!chosen) return;
    const box = this.box(chosen.from, chosen.to, chosen.low, chosen.high);
    pen.fillStyle = pen.strokeStyle = paint("ink");
    pen.strokeRect(...box);
    pen.globalAlpha = 0.15;
    pen.fillRect(...box);
  }

  #listen() {
    const host = this.host;
    host.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      host.setPointerCapture(event.pointerId);
      const at = this.#pixelOf(event);
      this.#drag = { start: at, last: at, pans: event.shiftKey };
      this.#hover(event);
    });
    host.addEventListener("pointermove", (event) => this.#move(event));
    host.addEventListener("pointerup", () => this.#release());
    host.addEventListener("pointerleave", () => {
      this.#drag = undefined;
      this.#hover(undefined);
    });
    host.addEventListener("dblclick", () => this.reset());
    host.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    host.addEventListener("keydown", (event) => this.#key(event));
  }

  reset() {
    for (const axis of this.zoomed) axis.reset();
  }

  /** @param {MouseEvent} event */
  #pixelOf(event) {
    const corner = this.host.getBoundingClientRect();
    return { x: event.clientX - corner.left, y: event.clientY - corner.top };
  }

  /** @param {MouseEvent | undefined} event */
  #hover(event) {
    const at = event && this.#pixelOf(event);
    const inside =
      at &&
      Math.abs(at.x - this.left - this.width / 2) <= this.width / 2 &&
      Math.abs(at.y - this.top - this.height / 2) <= this.height / 2;
    showDetail(this.picture.hover(inside ? at : undefined, this), event);
    this.remark();
  }

  /** @param {MouseEvent} event */
  #move(event) {
    const at = this.#pixelOf(event);
    if (this.#drag?.pans) {
      this.picture.x.pan((this.#drag.last.x - at.x) / this.width);
      if (this.picture.zoomsY) this.picture.y.pan((at.y - this.#drag.last.y) / this.height);
    }
    if (this.#drag) this.#drag.last = at;
    this.#hover(this.#selection() || this.#drag?.pans ? undefined : event);
  }

  #release() {
    const chosen = this.#selection();
    if (chosen) {
      this.picture.x.show(chosen.from, chosen.to);
      this.picture.y.show(chosen.low, chosen.high);
    } else if (this.#drag && !this.#drag.pans) {
      this.picture.click?.();
    }
    this.#drag = undefined;
  }

  /** A plain turn of the wheel still scrolls the page. @param {WheelEvent} event */
  #wheel(event) {
    if (event.ctrlKey || event.metaKey) {
      const turn = Math.max(-50, Math.min(event.deltaY, 50));
      this.picture.x.zoom(Math.exp(turn / 100), this.valueAtX(this.#pixelOf(event).x));
    } else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      this.picture.x.pan((event.deltaX || event.deltaY) / this.width);
    } else {
      return;
    }
    event.preventDefault();
    this.#hover(event);
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const x = this.picture.x;
    if (event.key === "+" || event.key === "=") x.zoom(0.5);
    else if (event.key === "-") x.zoom(2);
    else if (event.key === "ArrowLeft") x.pan(-0.2);
    else if (event.key === "ArrowRight") x.pan(0.2);
    else if (event.key === "0") this.reset();
    else return;
    event.preventDefault();
  }
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {[x: number, y: number][]} points
 * @param {string} color
 * @param {number[]} [dashes]
 */
export function drawLine(pen, points, color, width = 1, dashes = []) {
  pen.save();
  Object.assign(pen, { strokeStyle: paint(color), lineWidth: width, lineJoin: "round" });
  pen.setLineDash(dashes);
  pen.beginPath();
  for (const point of points) pen.lineTo(...point);
  pen.stroke();
  pen.restore();
}

/**
 * Text with a rim in the card's colour, so that it can be read over anything.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} text
 * @param {Pixel} at
 * @param {CanvasTextAlign} textAlign
 */
export function drawLabel(pen, text, at, textAlign) {
  pen.save();
  Object.assign(pen, { textAlign, lineWidth: 3, lineJoin: "round" });
  pen.strokeStyle = paint("card");
  pen.fillStyle = paint("ink");
  pen.strokeText(text, at.x, at.y);
  pen.fillText(text, at.x, at.y);
  pen.restore();
}

/**
 * Writes as much of a name as fits in a box, in the pen's colour, or nothing if too little does.
 * @param {CanvasRenderingContext2D} pen
 * @param {string} name
 * @param {[x: number, y: number, width: number, height: number]} box
 */
export function drawNameIn(pen, name, [x, y, width, height]) {
  const letters = Math.floor((width - 10) / 6.2);
  if (height < 13 || letters < Math.min(name.length, 10)) return;
  const text = name.length > letters ? `${name.slice(0, letters - 1)}…` : name;
  pen.fillText(text, x + 6, y + height / 2 + 0.5, width - 10);
}
