// One queue's history, and the tree below it.

import { chart } from "../chart.js";
import { h } from "../dom.js";
import { amount, counted, number } from "../format.js";
import { badge, below, branch, crumbs, figure, gauge, link, muted, others } from "../parts.js";
import { to } from "../route.js";
import { glimpse, tally, within } from "../summary.js";
import { countOf, pagedCard } from "../table.js";
import { applicationKey, applicationName } from "./applications.js";
import { lentFigure } from "./nodes.js";

/** @import { Point } from "../chart.js" */
/** @import { Resources } from "../format.js" */
/** @import { Layout, Table } from "../table.js" */
/** @import { Part } from "../parts.js" */
/** @import { Application } from "./applications.js" */
/** @import { NodeSums } from "./nodes.js" */
/**
 * @typedef {{ path: string, depth: number, draining: boolean, applications: number }
 *   & Record<"used" | "pending" | "guaranteed" | "max" | "ceiling", Resources>} Queue
 */
/** @typedef {{ chosen: Queue, ancestors: string[], history: Point[], table: Table<Queue> }} Queues */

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
  return gauge(
    [amount(resource, used), max !== undefined && muted(` / ${amount(resource, max)}`)],
    guaranteed !== undefined && muted(`${amount(resource, guaranteed)} guaranteed`),
    { used: used / end, pending: pending / end, mark: guaranteed === undefined ? undefined : guaranteed / end },
  );
}

/** @param {Queue} queue */
function otherUsage(queue) {
  const bounded = Object.keys({ ...queue.max, ...queue.guaranteed }).filter((it) => it !== "cpu" && it !== "memory");
  const shown = bounded.filter((it) => queue.depth > 0 || (it !== "pods" && queue.used[it]));
  const unbounded = Object.fromEntries(Object.entries(queue.used).filter(([name]) => !bounded.includes(name)));
  /** @param {string} name */
  const limit = (name) => (queue.max[name] === undefined ? "" : ` / ${amount(name, queue.max[name])}`);
  return [shown.map((it) => below(`${amount(it, queue.used[it])}${limit(it)} ${it}`)), others(unbounded)].flat();
}

/** @param {Queues} data */
export function queues({ chosen, ancestors, history, table }) {
  /** @param {Queue} it */
  const name = (it) =>
    branch(
      it.depth - chosen.depth,
      h("a", { href: to("queues", { name: it.path }), title: it.path }, lastName(it.path)),
      it.draining && badge("Draining", "warn"),
      otherUsage(it),
    );
  /** @param {Queue} it */
  const waiting = ({ path, pending: { pods } }) =>
    pods
      ? h("a", { href: to("applications", { queue: path, only: "waiting" }) }, badge(number(pods), "warn"))
      : muted(0);
  /** @type {Layout<Queue>} */
  const layout = {
    title: "Queue tree",
    empty: "There is no queue.",
    key: (it) => it.path,
    columns: [
      { title: "Queue", kind: "tree", cell: name },
      { title: "CPUs", kind: "gauge", cell: (it) => usage(it, "cpu") },
      { title: "Memory", kind: "gauge", cell: (it) => usage(it, "memory") },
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
    h(
      "div.pair",
      {},
      chart(`CPUs of ${chosen.path}`, "cpu", history),
      chart(`Memory of ${chosen.path}`, "memory", history),
    ),
    pagedCard(layout, table),
  ];
}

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

/** @param {Part<{ root: Queues, nodes: NodeSums, waiting: Table<Application> }>} part */
export function summary(part) {
  const known = "data" in part && part.data;
  const active = within(part, ({ waiting }) => ({ ...waiting, all: waiting.all - countOf(waiting, "ended") }));
  const waiting = within(part, (it) => it.waiting.rows);
  return {
    figures: [
      tally("Applications", "applications", active, ["waiting", "waiting", "none waiting"]),
      known && figure("Nodes", number(known.nodes.nodes), counted(known.root.table.all, "queue"), to("nodes")),
      known && lentFigure(known.nodes),
    ],
    charts:
      known &&
      h(
        "div.pair",
        { "data-key": "charts" },
        chart("CPUs of all queues", "cpu", known.root.history),
        chart("Memory of all queues", "memory", known.root.history),
      ),
    card: glimpse(WAITING, to("applications", { only: "waiting" }), waiting),
  };
}
