// Elements, legends, tables and the tooltip. Strings only ever become text nodes, never markup.

/** @param {string} selector */
export function find(selector) {
  const found = document.querySelector(selector);
  if (!(found instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** @param {string} name One of the style sheet's colours, with spaces for hyphens. */
function variableOf(name) {
  return `--${name.replaceAll(" ", "-")}`;
}

const rootStyle = getComputedStyle(document.documentElement);

/** For a canvas, which cannot follow a variable. @param {string} name */
export function paint(name) {
  return rootStyle.getPropertyValue(variableOf(name));
}

/** @param {string} color @param {string} [look] solid, dashed or dotted for a line; or pale. */
export function swatch(color, look = "") {
  const made = element("span", `swatch ${look}`);
  made.style.color = `var(${variableOf(color)})`;
  return made;
}

/** @param {string} color @param {number} share Of the parent's width. */
export function bar(color, share, className = "bar") {
  const made = element("div", className);
  made.style.background = `var(${variableOf(color)})`;
  made.style.width = `${100 * share}%`;
  return made;
}

/** @param {string} label */
export function legendEntry(label, color = label, look = "") {
  return element("span", "", swatch(color, look), label);
}

/**
 * A legend entry that switches its series, which starts out shown.
 * @param {HTMLElement} entry
 * @param {(shown: boolean) => void} onSwitch
 */
export function legendSwitch(entry, onSwitch) {
  const button = element("button", "", entry);
  button.title = "Click to hide or show";
  button.ariaPressed = "true";
  button.addEventListener("click", () => {
    const shown = button.ariaPressed !== "true";
    button.ariaPressed = String(shown);
    onSwitch(shown);
  });
  return button;
}

/**
 * @typedef {object} Detail What the tooltip says.
 * @property {string} title
 * @property {boolean} [above] It goes above the pointer, to leave in sight what is below.
 * @property {[label: Node | string, value: string][]} rows
 */

/** @param {Detail | undefined} detail @param {MouseEvent} [pointer] */
export function showDetail(detail, pointer) {
  const tooltip = find("#tooltip");
  tooltip.hidden = !detail;
  if (!detail || !pointer) return;
  const rows = detail.rows.map(([label, value]) =>
    element("div", "", element("span", "", label), element("span", "number", value)),
  );
  tooltip.replaceChildren(element("b", "", detail.title), ...rows);
  /** @param {number} at @param {number} size @param {number} room */
  const beside = (at, size, room) => Math.max(0, at + size + 32 < room ? at + 16 : at - size - 16);
  tooltip.style.left = `${beside(pointer.clientX, tooltip.offsetWidth, innerWidth)}px`;
  const room = detail.above ? 0 : innerHeight;
  tooltip.style.top = `${beside(pointer.clientY, tooltip.offsetHeight, room)}px`;
}

/**
 * @typedef {{title: string, width?: string, number?: boolean}} Column
 * @typedef {{cells: (Node | string)[], detail: () => Detail, choose: () => void}} Row
 */

/** @param {HTMLElement} table @param {Column[]} columns @param {Row[]} rows */
export function fillTable(table, columns, rows) {
  const classes = columns.map((column) => (column.number ? "number" : ""));
  const heads = columns.map((column, index) => {
    const head = element("th", classes[index], column.title);
    head.style.width = column.width ?? "";
    return head;
  });
  const lines = rows.map(({ cells, detail, choose }) => {
    const line = element("tr", "", ...cells.map((cell, at) => element("td", classes[at], cell)));
    line.tabIndex = 0;
    line.addEventListener("pointermove", (event) => showDetail(detail(), event));
    line.addEventListener("pointerleave", () => showDetail(undefined));
    line.addEventListener("click", choose);
    line.addEventListener("keydown", (event) => event.key === "Enter" && choose());
    return line;
  });
  table.append(element("thead", "", element("tr", "", ...heads)), element("tbody", "", ...lines));
}
