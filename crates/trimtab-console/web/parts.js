// The small pieces that pages are made of: cards, figures, badges and bars.

import { h } from "./dom.js";
import { amount, capitalized } from "./format.js";
import { to } from "./route.js";

/** @import { Child } from "./dom.js" */
/** @import { Resources } from "./format.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */
/**
 * @template T
 * @typedef {{ data: T } | { unavailable: string, elsewhere?: true }} Part
 */

/** Deeper rows of a tree are not indented further. */
const MAX_INDENT = 12;

/**
 * @param {string} title
 * @param {Child} aside beside the title
 * @param {Child[]} content
 */
export function card(title, aside, ...content) {
  return h("section.card", { "data-key": title }, h("header", {}, h("h2", {}, title), aside), ...content);
}

/**
 * @param {string} label
 * @param {Child} value
 * @param {Child} detail
 * @param {string} [href]
 */
export function figure(label, value, detail, href) {
  const content = [h("span.label", {}, label), h("strong", {}, value), h("span.detail", {}, detail)];
  return h(href ? "a.figure" : "div.figure", { href, "data-key": label }, content);
}

/** @param {Child[]} all */
export const figures = (...all) => h("div.figures", { "data-key": "figures" }, ...all);

/**
 * @param {Child} text
 * @param {Tone} tone
 */
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, {}, text);

/** @param {Child[]} content */
export const muted = (...content) => h("span.muted", {}, ...content);

/** @param {Child[]} content a second line in a cell */
export const below = (...content) => h("div.below", {}, ...content);

/** @param {string} text */
export const nothing = (text) => h("p.nothing", {}, text);

/** @param {string} why */
export const unavailable = (why) => nothing(`${capitalized(why)}.`);

/**
 * @param {string} text
 * @param {string} href
 */
export const link = (text, href) => h("a", { href }, text);

/**
 * A bar of shares from 0 to 1: what is used, what waits on top of that, and a mark for the guarantee.
 * @param {{ used: number, pending?: number, mark?: number | undefined, tone?: Tone }} shares
 */
export function bar({ used, pending = 0, mark, tone = "info" }) {
  /** @param {number} share */
  const percent = (share) => `${(100 * Math.min(1, Math.max(0, share || 0))).toFixed(1)}%`;
  return h(
    `svg.bar.${tone}`,
    { "aria-hidden": "true" },
    h("rect.track", { y: 2, height: 6, rx: 3, width: "100%" }),
    h("rect.pending", { y: 2, height: 6, rx: 3, width: percent(pending && used + pending) }),
    h("rect.used", { y: 2, height: 6, rx: 3, width: percent(used) }),
    mark !== undefined && h("line.mark", { x1: percent(mark), x2: percent(mark), y1: 0, y2: 10 }),
  );
}

/**
 * A bar under its two captions.
 * @param {Child} left
 * @param {Child} right
 * @param {Parameters<typeof bar>[0]} shares
 */
export function gauge(left, right, shares) {
  return h("div.gauge", {}, h("div", {}, h("span", {}, left), h("span", {}, right)), bar(shares));
}

/**
 * The resources besides CPU, memory and pods, such as GPUs.
 * @param {Resources} resources
 * @param {string[]} shown those that have columns of their own
 */
export function others(resources, shown = []) {
  const rare = Object.entries(resources).filter(([name]) => !["cpu", "memory", "pods", ...shown].includes(name));
  return rare.map(([name, value]) => below(`${amount(name, value)} ${name}`));
}

/**
 * A cell's content at its depth in a tree.
 * @param {number} depth
 * @param {Child[]} content
 */
export function branch(depth, ...content) {
  const trunks = Array.from({ length: Math.min(depth, MAX_INDENT) }, () => h("span.trunk"));
  return h("div.branch", {}, trunks, h("div", {}, ...content));
}

/**
 * The way from a page's whole list down to one thing.
 * @param {string} page
 * @param {[text: string, name: string][]} above
 * @param {string} current
 */
export function crumbs(page, above, current) {
  const links = above.map(([text, name]) => [link(text, to(page, { name })), muted("/")]);
  return h("nav.crumbs", { "aria-label": "Path" }, links, h("strong", {}, current));
}
