// A queue's use of one resource over time, against its guarantee and maximum.

import { h } from "./dom.js";
import { amount, clock, number, span, unit } from "./format.js";
import { card, muted } from "./parts.js";

/** @typedef {{ used: number, pending: number, guaranteed: number | null, max: number | null }} Levels */
/** @typedef {{ at: number, cpu: Levels, memory: Levels, gpus: Levels }} Point Each holds until the next. */

/** The drawing's own units, which are stretched to its box. */
const SIZE = 1000;
/** A maximum of more than this many times the demand would flatten the chart, and is left to the legend. */
const FAR = 8;

/**
 * @param {string} title
 * @param {"cpu" | "memory" | "gpus"} resource
 * @param {Point[]} points oldest first, and the last is now
 */
export function chart(title, resource, points) {
  const [first, last] = [points[0], points.at(-1)];
  if (!first || !last) return null;
  const [now, elapsed] = [last[resource], last.at - first.at];
  /** @param {(levels: Levels) => number | null} level */
  const highest = (level) => Math.max(...points.map((point) => level(point[resource]) ?? 0));
  const demand = highest((it) => Math.max(it.used + it.pending, it.guaranteed ?? 0));
  const max = highest((it) => it.max);
  const peak = demand > 0 && max > FAR * demand ? demand : Math.max(demand, max);
  const [size, name] = unit(resource, peak);
  const top = roundUp(peak / size) * size;

  /** @param {(levels: Levels) => number | null} level */
  const steps = (level) => {
    /** @param {Point | undefined} point */
    const x = (point) => (point ? Math.round((SIZE * (point.at - first.at)) / (elapsed || 1)) : SIZE);
    const pieces = points.map((point, at) => {
      const [before, value] = [points[at - 1], level(point[resource])];
      if (value === null) return "";
      const y = Math.round(SIZE - (SIZE * value) / top);
      return `${before && level(before[resource]) !== null ? "V" : `M${x(point)} `}${y}H${x(points[at + 1])}`;
    });
    return pieces.join("");
  };
  const [used, floor] = [steps((it) => it.used), `V${SIZE}H0Z`];
  const label = `${title}, over the last ${span(elapsed)}`;
  const plot = h(
    "svg.plot",
    { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    h("path.pending", { d: steps((it) => it.used + it.pending) + floor }),
    h("path.area", { d: used + floor }),
    h("path.rules", { d: [0, SIZE / 2, SIZE].map((y) => `M0 ${y}H${SIZE}`).join("") }),
    h("path.max", { d: steps((it) => (it.max !== null && it.max <= top ? it.max : null)) }),
    h("path.guaranteed", { d: steps((it) => it.guaranteed) }),
    h("path.used", { d: used }),
  );
  const heights = [top, top / 2, 0].map((it) => h("span", {}, number(it / size) + name));
  const times = [0, 0.5, 1].map((it) => h("span", {}, clock(first.at + it * elapsed)));
  /**
   * @param {keyof Levels} level
   * @param {string} text
   */
  const key = (level, text) => {
    const value = now[level];
    return value !== null && h(`span.${level}`, {}, muted(text), " ", amount(resource, value));
  };
  const legend = [
    key("used", "Used"),
    key("pending", "Waiting"),
    key("guaranteed", "Guarantee"),
    key("max", "Maximum"),
  ];
  return card(
    title,
    muted(`last ${span(elapsed)}`),
    h("div.chart", {}, h("div.heights", {}, heights), plot, h("div.times", {}, times)),
    h("div.legend", {}, legend),
  );
}

/**
 * A round number a little above `value`, whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  if (value <= 0) return 1;
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * ([1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((it) => it * decade > value) ?? 12);
}
