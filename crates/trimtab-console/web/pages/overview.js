// The figures of every component, and what most needs a look.

import { COMPONENT_PAGES } from "../components.js";
import { h } from "../dom.js";
import { figures } from "../parts.js";
import { tally } from "../summary.js";

/** @import { Context } from "../app.js" */
/** @import { Part } from "../parts.js" */
/** @import { Table } from "../table.js" */

/**
 * @param {{ parts?: Record<string, Part<never>>, watches: Table<unknown> }} data
 * @param {Context} context
 */
export function overview({ parts = {}, watches }, context) {
  const summaries = COMPONENT_PAGES.flatMap(({ component = "", summary }) =>
    summary && parts[component] ? [summary(parts[component], context)] : [],
  );
  return [
    figures(
      ...summaries.flatMap((it) => it.figures),
      tally("Watches", "health", { data: watches }, ["troubled", "troubled", "all current"]),
    ),
    ...summaries.map((it) => it.charts),
    h("div.pair", {}, ...summaries.map((it) => it.card).toReversed()),
  ];
}
