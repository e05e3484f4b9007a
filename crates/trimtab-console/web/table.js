// One page of a table that the server has filtered, sorted and cut, with the links that choose another.

import { h } from "./dom.js";
import { capitalized, number } from "./format.js";
import { card, muted, nothing } from "./parts.js";
import { changed, here } from "./route.js";

/** @import { Child } from "./dom.js" */
/**
 * @template T
 * @typedef {{ rows: T[], offset: number, total: number, page: number, pages: number, sort: string, all: number,
 *   groups: [string, number][] }} Table
 */
/**
 * @template T
 * @typedef {{ title: string, cell: (row: T) => Child, sort?: string, kind?: "number" | "gauge" | "text" | "tree" }} Column
 */
/**
 * @template T
 * @typedef {{ title: string, empty: string, key: (row: T) => string, columns: Column<T>[] }} Layout
 */

/**
 * @param {Table<unknown>} table
 * @param {string} group
 */
export const countOf = (table, group) => table.groups.find(([name]) => name === group)?.[1] ?? 0;

/**
 * @template T
 * @param {Layout<T>} layout
 * @param {Table<T>} table
 */
export function pagedCard(layout, table) {
  const { q, only } = here().choices;
  const empty = q || only ? "Nothing matches." : layout.empty;
  return card(layout.title, groups(table), grid({ ...layout, empty }, table.rows, table.sort), pager(table));
}

/**
 * @template T
 * @param {Layout<T>} layout
 * @param {T[]} rows
 * @param {string} [sort] the order that they are in, if the reader may choose another
 */
export function grid({ title, empty, key, columns }, rows, sort) {
  /** @param {T} row */
  const line = (row) => {
    const cells = columns.map((column) =>
      h("td", { class: column.kind, "data-title": column.title }, column.cell(row)),
    );
    return h("tr", { "data-key": key(row), tabindex: -1 }, cells);
  };
  const titles = columns.map((column) => heading(column, sort));
  const table = h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows.map(line)));
  const attributes = { "data-key": "rows", tabindex: 0, role: "region", "aria-label": title };
  return h("div.rows", attributes, rows.length > 0 ? table : nothing(empty));
}

/**
 * @param {Omit<Column<never>, "cell">} column
 * @param {string | undefined} current
 */
function heading({ title, sort, kind }, current) {
  const attributes = { scope: "col", class: kind };
  if (!sort || current === undefined) return h("th", attributes, title);
  const direction = current === sort ? "usual" : current === `-${sort}` && "reversed";
  const href = changed({ sort: current === sort ? `-${sort}` : sort });
  return h("th", attributes, h("a", { href, "data-sorted": direction, "aria-current": direction && "true" }, title));
}

/** @param {Table<unknown>} table */
function groups(table) {
  /** @param {[string, number]} group */
  const choice = ([only, count]) => {
    const attributes = { href: changed({ only }), "aria-current": only === here().choices.only && "true" };
    return h("a", attributes, capitalized(only || "all"), " ", muted(number(count)));
  };
  return h("nav.groups", { "aria-label": "Groups" }, choice(["", table.all]), table.groups.map(choice));
}

/** @param {Table<unknown>} table */
function pager({ rows, offset, total, page, pages }) {
  if (pages === 1) return null;
  /**
   * @param {string} text
   * @param {number} wanted
   * @param {string} [rel]
   */
  const step = (text, wanted, rel) => {
    const reachable = Math.min(Math.max(wanted, 1), pages);
    return h("a", { href: changed({ page: reachable }), rel, "aria-disabled": reachable === page && "true" }, text);
  };
  return h(
    "nav.pager",
    { "aria-label": "Rows" },
    muted(`${number(offset + 1)} to ${number(offset + rows.length)} of ${number(total)}`),
    [step("First", 1), step("Previous", page - 1, "prev"), step("Next", page + 1, "next"), step("Last", pages)],
  );
}
