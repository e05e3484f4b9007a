// The figures of every component, and what most needs a look.

import { chart } from "../chart.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { badge, below, card, figure, figures, link, muted, unavailable } from "../parts.js";
import { to } from "../route.js";
import { countOf, grid } from "../table.js";
import { applicationKey, applicationName } from "./applications.js";
import { lentFigure } from "./nodes.js";
import { limitGauge } from "./tenants.js";

/** @import { Part } from "../parts.js" */
/** @import { Layout, Table } from "../table.js" */
/** @import { Application } from "./applications.js" */
/** @import { NodeSums } from "./nodes.js" */
/** @import { Queues } from "./queues.js" */
/** @import { Limit } from "./tenants.js" */
/** @typedef {{ root: Queues, nodes: NodeSums, waiting: Table<Application> }} Scheduling */
/** @typedef {{ fullest: [string, Limit][], table: Table<unknown> }} Tenancy */

/** @type {Layout<Application>} */
const WAITING = {
  title: "Waiting longest",
  empty: "No pod waits.",
  key: applicationKey,
  columns: [
    { title: "Application", cell: applicationName },
    { title: "Pods", kind: "number", cell: (it) => badge(number(it.waiting), "warn") },
    { title: "Why", kind: "text", cell: (it) => it.why },
  ],
};

/** @type {Layout<[string, Limit]>} */
const FULLEST = {
  title: "Fullest quotas",
  empty: "No namespace has a hierarchical quota.",
  key: ([name]) => name,
  columns: [
    { title: "Tenant", cell: ([name, { quota }]) => [link(name, to("tenants", { name })), below(quota)] },
    { title: "Tightest limit", kind: "text", cell: ([, limit]) => limitGauge(limit) },
  ],
};

/**
 * A table's count, and how many of its rows are in the group that needs a look.
 * @param {string} label
 * @param {string} page
 * @param {Part<Table<unknown>>} part
 * @param {[group: string, wording: string, otherwise: string]} trouble
 */
function tally(label, page, part, [group, wording, otherwise]) {
  if (!("data" in part)) {
    const why = part.unavailable.includes("in this process") ? "not in this process" : "not available";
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
const within = (part, pick) => ("data" in part ? { data: pick(part.data) } : part);

/**
 * @template T
 * @param {Layout<T>} layout
 * @param {string} href
 * @param {Part<T[]>} part
 */
const glimpse = (layout, href, part) =>
  card(layout.title, link("See all", href), "data" in part ? grid(layout, part.data) : unavailable(part.unavailable));

/**
 * @param {{ scheduler: Part<Scheduling>, tenants: Part<Tenancy>, flink: Part<Table<unknown>>,
 *   fleet: Part<Table<unknown>>, watches: Table<unknown> }} data
 */
export function overview({ scheduler, tenants, flink, fleet, watches }) {
  const known = "data" in scheduler && scheduler.data;
  const active = within(scheduler, ({ waiting }) => ({ ...waiting, all: waiting.all - countOf(waiting, "ended") }));
  return [
    figures(
      tally(
        "Namespaces",
        "tenants",
        within(tenants, (it) => it.table),
        ["full", "at quota", "none at quota"],
      ),
      tally("Applications", "applications", active, ["waiting", "waiting", "none waiting"]),
      known && figure("Nodes", number(known.nodes.nodes), counted(known.root.table.all, "queue"), to("nodes")),
      known && lentFigure(known.nodes),
      tally("Flink", "flink", flink, ["troubled", "troubled", "none troubled"]),
      tally("Fleet", "fleet", fleet, ["troubled", "troubled", "none troubled"]),
      tally("Watches", "health", { data: watches }, ["troubled", "troubled", "all current"]),
    ),
    known &&
      h(
        "div.pair",
        { "data-key": "charts" },
        chart("CPUs of all queues", "cpu", known.root.history),
        chart("Memory of all queues", "memory", known.root.history),
      ),
    h(
      "div.pair",
      {},
      glimpse(
        WAITING,
        to("applications", { only: "waiting" }),
        within(scheduler, (it) => it.waiting.rows),
      ),
      glimpse(
        FULLEST,
        to("tenants", { only: "with quotas" }),
        within(tenants, (it) => it.fullest),
      ),
    ),
  ];
}
