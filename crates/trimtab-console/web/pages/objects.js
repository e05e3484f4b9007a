// The objects that an operator reconciles, and one of them with its conditions and runs.

import { h } from "../dom.js";
import { span } from "../format.js";
import { badge, below, card, crumbs, link, muted } from "../parts.js";
import { here, to } from "../route.js";
import { glimpse, tally, within } from "../summary.js";
import { grid, pagedCard } from "../table.js";

/** @import { Context } from "../app.js" */
/** @import { Part, Tone } from "../parts.js" */
/** @import { Layout, Table } from "../table.js" */
/**
 * @typedef {{ type: string, status: string, reason: string | null, message: string | null,
 *   lastTransitionTime: string | null }} Condition
 */
/** @typedef {{ kind: string, namespace: string, name: string, state: string, conditions: Condition[] }} Item */
/** @typedef {{ causes: string[], ended: string, durationSeconds: number, outcome: string, error: string | null }} Run */
/** @typedef {{ controller: string, runningSeconds: number | null, nextRunSeconds: number | null, runs: Run[] }} History */
/** @typedef {{ objects: Table<Item>, records: History[] }} Data */

/** @type {Record<string, Tone>} */
const TONES = { Ready: "good", Done: "good", Requeued: "good", Waiting: "warn", Outdated: "warn", Failed: "bad" };

/**
 * @param {string | null | undefined} time
 * @param {number} now
 */
const age = (time, now) => (time ? span(now - Date.parse(time)) : muted("–"));

/** @param {Item} item */
const ready = (item) => item.conditions.find((it) => it.type === "Ready");

/**
 * @param {number} now
 * @returns {Layout<Item>}
 */
const items = (now) => ({
  title: "Objects",
  empty: "There is no such object.",
  key: (it) => `${it.kind} ${it.namespace} ${it.name}`,
  columns: [
    {
      title: "Name",
      sort: "name",
      cell: ({ name, namespace }) => [link(name, to("objects", { name, namespace })), below(namespace)],
    },
    { title: "Kind", cell: (it) => it.kind },
    { title: "State", sort: "state", cell: (it) => badge(it.state, TONES[it.state]) },
    { title: "For", kind: "number", cell: (it) => age(ready(it)?.lastTransitionTime, now) },
    { title: "Message", kind: "text", cell: (it) => ready(it)?.message ?? "" },
  ],
});

/**
 * @param {Item} item
 * @param {number} now
 */
function conditions(item, now) {
  /** @type {Layout<Condition>} */
  const layout = {
    title: `Conditions of the ${item.kind}`,
    empty: "It has no conditions.",
    key: (it) => it.type,
    columns: [
      { title: "Type", cell: (it) => it.type },
      { title: "Status", cell: (it) => [it.status, below(it.reason)] },
      { title: "For", kind: "number", cell: (it) => age(it.lastTransitionTime, now) },
      { title: "Message", kind: "text", cell: (it) => it.message ?? "" },
    ],
  };
  return card(layout.title, badge(item.state, TONES[item.state]), grid(layout, item.conditions));
}

/**
 * @param {History} history
 * @param {number} now
 */
function runs({ controller, runningSeconds, nextRunSeconds, runs }, now) {
  /** @type {Layout<Run>} */
  const layout = {
    title: `Runs of ${controller}`,
    empty: "No recent run is recorded.",
    key: (it) => it.ended,
    columns: [
      { title: "Ended", cell: (it) => [age(it.ended, now), " ago"] },
      {
        title: "Outcome",
        kind: "text",
        cell: (it) => [badge(it.outcome, TONES[it.outcome] ?? "bad"), it.error && h("div.problem", {}, it.error)],
      },
      { title: "Took", kind: "number", cell: (it) => `${Math.ceil(1000 * it.durationSeconds)} ms` },
      { title: "Because", kind: "text", cell: (it) => it.causes.join("; ") },
    ],
  };
  const next = nextRunSeconds === null ? null : `Next run in ${span(1000 * nextRunSeconds)}`;
  const aside = runningSeconds === null ? next : `Running for ${span(1000 * runningSeconds)}`;
  return card(layout.title, muted(aside), grid(layout, runs.toReversed()));
}

/**
 * @param {Data} data
 * @param {Context} context
 */
export function objects({ objects, records }, { now }) {
  const { name, namespace } = here().choices;
  if (!name) return pagedCard({ ...items(now), empty: "This process reconciles no objects." }, objects);
  return [
    crumbs("objects", [["Objects", ""]], namespace ? `${namespace}/${name}` : name),
    h(
      "div.stack",
      {},
      objects.rows.length === 0 && card("Conditions", null, grid(items(now), [])),
      objects.rows.map((it) => conditions(it, now)),
      records.map((it) => runs(it, now)),
    ),
  ];
}

/**
 * @param {Part<Data>} part
 * @param {Context} context
 */
export function summary(part, { now }) {
  const table = within(part, (it) => it.objects);
  const first = within(table, (it) => it.rows);
  return {
    figures: [tally("Objects", "objects", table, ["failed", "failed", "none failed"])],
    card: glimpse({ ...items(now), title: "Least ready", empty: "There are no objects." }, to("objects"), first),
  };
}
