// One queue's history, and the tree below it.

import { chart } from "../chart.js";
import { h } from "../dom.js";
import { amount, counted, number, ratio, span } from "../format.js";
import { badge, below, branch, crumbs, figure, gauge, link, muted, others } from "../parts.js";
import { to } from "../route.js";
import { glimpse, tally, within } from "../summary.js";
import { countOf, pagedCard } from "../table.js";
import { applicationKey, applicationName, heldNote, reason } from "./applications.js";
import { lentFigure, readiness } from "./nodes.js";

/** @import { Context } from "../app.js" */
/** @import { Point } from "../chart.js" */
/** @import { Resources } from "../format.js" */
/** @import { Column, Layout, Table } from "../table.js" */
/** @import { Part } from "../parts.js" */
/** @import { Application, Scarce } from "./applications.js" */
/** @import { NodeSums } from "./nodes.js" */
/**
 * @typedef {{ path: string, depth: number, draining: boolean, applications: number, waitingSince: number | null }
 *   & Record<"used" | "held" | "pending" | "guaranteed" | "max" | "ceiling", Resources>} Queue
 */
/** @typedef {{ chosen: Queue, ancestors: string[], history: Point[], table: Table<Queue>, scarce: Scarce }} Queues */

/** @param {string} path */
const lastName = (path) => path.slice(path.lastIndexOf(".") + 1);

/**
 * Without a maximum of its own, a queue's bar ends at the least one above it.
 * @param {Queue} queue
 * @param {string} resource
 */
function usage(queue, resource) {
  const [used = 0, pending = 0] = [queue.used[resource], queue.pending[resource]];
  const [guaranteed, max] = [queue.guaranteed[resource], queue.max[resource]];
  const end = max ?? queue.ceiling[resource] ?? used;
  const filled = gauge(
    max === undefined ? amount(resource, used) : ratio(resource, used, max),
    pending > 0 && muted(`${amount(resource, pending)} waiting`),
    { used: used / end, pending: pending / end, mark: guaranteed === undefined ? undefined : guaranteed / end },
  );
  return [
    filled,
    heldNote(resource, queue.held),
    guaranteed !== undefined && below(`${amount(resource, guaranteed)} guaranteed`),
  ];
}

/**
 * @param {Queue} queue
 * @param {string[]} columns the resources that are shown elsewhere
 */
function otherUsage(queue, columns) {
  const bounded = Object.keys({ ...queue.max, ...queue.guaranteed }).filter(
    (it) => !["cpu", "memory", ...columns].includes(it),
  );
  const shown = bounded.filter((it) => queue.depth > 0 || (it !== "pods" && queue.used[it]));
  const unbounded = Object.fromEntries(Object.entries(queue.used).filter(([name]) => !bounded.includes(name)));
  /** @param {string} name */
  const use = (name) => {
    const [used = 0, max] = [queue.used[name], queue.max[name]];
    return below(`${max === undefined ? amount(name, used) : ratio(name, used, max)} ${name}`);
  };
  return [shown.map(use), others(unbounded, columns)].flat();
}

/**
 * @param {string} whose
 * @param {Queues} data
 */
const charts = (whose, { history, scarce }) =>
  h(
    "div.pair",
    { "data-key": "charts" },
    scarce.gpus.length > 0 && chart(`GPUs of ${whose}`, "gpus", history),
    chart(`CPUs of ${whose}`, "cpu", history),
    chart(`Memory of ${whose}`, "memory", history),
  );

/**
 * @param {Queues} data
 * @param {Context} context
 */
export function queues(data, { now }) {
  const { chosen, ancestors, table, scarce } = data;
  /** @param {Queue} it */
  const name = (it) =>
    branch(
      it.depth - chosen.depth,
      h("a", { href: to("queues", { name: it.path }), title: it.path }, lastName(it.path)),
      it.draining && badge("Draining", "warn"),
      otherUsage(it, scarce.columns),
    );
  /** @param {Queue} it */
  const waiting = ({ path, pending: { pods }, waitingSince }) =>
    pods
      ? [
          h("a", { href: to("line", { queue: path }) }, badge(number(pods), "warn")),
          waitingSince !== null && below(`for ${span(now - waitingSince)}`),
        ]
      : muted(0);
  /** @type {(name: string) => Column<Queue>} */
  const column = (name) => ({ title: name, kind: "gauge", cell: (it) => usage(it, name) });
  /** @type {Layout<Queue>} */
  const layout = {
    title: "Queue tree",
    empty: "There is no queue.",
    key: (it) => it.path,
    columns: [
      { title: "Queue", kind: "tree", cell: name },
      { title: "CPUs", kind: "gauge", cell: (it) => usage(it, "cpu") },
      { title: "Memory", kind: "gauge", cell: (it) => usage(it, "memory") },
      ...scarce.columns.map(column),
      {
        title: "Running applications",
        kind: "number",
        cell: (it) => link(number(it.applications), to("applications", { queue: it.path })),
      },
      { title: "Waiting pods", kind: "number", cell: waiting },
    ],
  };
  /** @type {[string, string][]} */
  const above = ancestors.map((it) => [lastName(it), it]);
  return [
    above.length > 0 && crumbs("queues", above, lastName(chosen.path)),
    charts(chosen.path, data),
    pagedCard(layout, table),
  ];
}

/** @type {(now: number) => Layout<Application>} */
const longest = (now) => ({
  title: "Waiting longest",
  empty: "No pod waits.",
  key: applicationKey,
  columns: [
    { title: "Application", cell: applicationName },
    { title: "Pods", kind: "number", cell: (it) => badge(number(it.waiting), "warn") },
    { title: "Waited", kind: "number", cell: (it) => it.waitingSince !== null && span(now - it.waitingSince) },
    { title: "Why", kind: "text", cell: (it) => reason(it.why) },
  ],
});

/**
 * @param {Part<{ root: Queues, nodes: NodeSums, waiting: Table<Application> }>} part
 * @param {Context} context
 */
export function summary(part, { now }) {
  const known = "data" in part && part.data;
  const active = within(part, ({ waiting }) => ({ ...waiting, all: waiting.all - countOf(waiting, "ended") }));
  const waiting = within(part, (it) => it.waiting.rows);
  return {
    figures: [
      tally("Applications", "applications", active, ["waiting", "waiting", "none waiting"]),
      known &&
        figure(
          "Nodes",
          number(known.nodes.nodes),
          readiness(known.nodes) || counted(known.root.table.all, "queue"),
          to("nodes"),
        ),
      known && lentFigure(known.nodes),
    ],
    charts: known && charts("all queues", known.root),
    card: glimpse(longest(now), to("line", { sort: "wait" }), waiting),
  };
}
