// What components draw their parts of the overview with.

import { number } from "./format.js";
import { badge, card, figure, link, muted, unavailable } from "./parts.js";
import { to } from "./route.js";
import { countOf, grid } from "./table.js";

/** @import { Leaf } from "./dom.js" */
/** @import { Part } from "./parts.js" */
/** @import { Layout, Table } from "./table.js" */
/** @typedef {{ figures: Leaf[], charts?: Leaf, card?: Leaf }} Summary */

/**
 * A table's count, and how many of its rows are in the group that needs a look.
 * @param {string} label
 * @param {string} page
 * @param {Part<Table<unknown>>} part
 * @param {[group: string, wording: string, otherwise: string]} trouble
 */
export function tally(label, page, part, [group, wording, otherwise]) {
  if (!("data" in part)) {
    const why = part.elsewhere ? "not in this process" : "not available";
    return figure(label, muted("–"), why, to(page));
  }
  const count = countOf(part.data, group);
  const detail = count > 0 ? badge(`${number(count)} ${wording}`, "warn") : otherwise;
  return figure(label, number(part.data.all), detail, to(page));
}

/**
 * @template T, U
 * @param {Part<T>} part
 * @param {(data: T) => U} pick
 * @returns {Part<U>}
 */
export const within = (part, pick) => ("data" in part ? { data: pick(part.data) } : part);

/**
 * @template T
 * @param {Layout<T>} layout
 * @param {string} href
 * @param {Part<T[]>} part
 */
export const glimpse = (layout, href, part) =>
  card(layout.title, link("See all", href), "data" in part ? grid(layout, part.data) : unavailable(part.unavailable));
