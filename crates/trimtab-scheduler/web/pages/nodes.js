// The nodes, how full they are and what they lend, and the pods of one.

import { h } from "../dom.js";
import { amount, counted, number, ratio, span } from "../format.js";
import { badge, below, crumbs, figure, figures, gauge, link, muted } from "../parts.js";
import { to } from "../route.js";
import { pagedCard } from "../table.js";
import { podsCard } from "./applications.js";

/** @import { Context } from "../app.js" */
/** @import { Resources } from "../format.js" */
/** @import { Column, Layout, Table } from "../table.js" */
/** @import { Pod, Scarce } from "./applications.js" */
/**
 * @typedef {{ name: string, ready: boolean, held: Resources, cordoned: boolean, taints: string[], capacity: Resources, used: Resources,
 *   offered: number, lent: number, windowEnds: number | null }} Node
 */
/** @typedef {{ nodes: number, notReady: number, offered: number, lent: number, tenths: number[] }} NodeSums */

/**
 * @param {Node} node
 * @param {string} resource
 */
function usage(node, resource) {
  const [used = 0, capacity = 0] = [node.used[resource], node.capacity[resource]];
  if (used === 0 && capacity === 0) return muted("None");
  const [share, held = 0] = [capacity && used / capacity, node.held[resource]];
  const note = held > 0 ? `${amount(resource, held)} held` : `${Math.round(100 * share)}%`;
  const tone = node.ready ? "info" : "plain";
  return gauge(ratio(resource, used, capacity), muted(note), { used: share, pending: held / capacity, tone });
}

/**
 * @param {Node} node
 * @param {number} now
 */
function loans({ offered, lent, windowEnds }, now) {
  if (offered === 0 && lent === 0) return muted("None offered");
  const until = windowEnds === null ? "window closed" : `for ${span(windowEnds - now)}`;
  return gauge([number(lent), muted(` / ${number(offered)}`)], muted(until), { used: lent / offered, tone: "good" });
}

/** @param {Node} node */
const marks = (node) => [
  !node.ready && badge("Not ready", "bad"),
  node.cordoned && badge("Cordoned", "warn"),
  ...node.taints.map((key) => below(key)),
];

/** @param {NodeSums} sums */
export const lentFigure = ({ offered, lent }) =>
  figure("CPUs lent", number(lent), `of ${number(offered)} idle on offer`, to("nodes", { only: "lending" }));

/** @param {NodeSums} sums */
export const readiness = ({ notReady }) => notReady > 0 && badge(`${number(notReady)} not ready`, "bad");

/** @param {number[]} tenths */
function spread(tenths) {
  const most = Math.max(1, ...tenths);
  const bars = tenths.map((count, at) => {
    const height = count === 0 ? 2 : Math.max(8, (100 * count) / most);
    return h("rect", { x: `${10 * at}%`, width: "9%", y: `${100 - height}%`, height: `${height}%`, rx: 2 });
  });
  const label = tenths.map((count, at) => `from ${10 * at}%: ${counted(count, "node")}`).join("; ");
  const drawing = h("svg.spread", { role: "img", "aria-label": label }, bars);
  return figure(
    "Nodes by CPU requested",
    drawing,
    h(
      "span.ends",
      {},
      ["empty", "half", "full"].map((it) => muted(it)),
    ),
  );
}

/**
 * @param {Node} node
 * @param {Table<Pod>} pods
 * @param {number} now
 */
function one(node, pods, now) {
  const resources = Object.keys(node.capacity).map((name) => figure(name, null, usage(node, name)));
  /** @param {Pod} pod */
  const application = ({ namespace, application: name }) =>
    name === null ? muted("Another scheduler's") : link(name, to("applications", { namespace, name }));
  return [
    crumbs("nodes", [["All nodes", ""]], node.name),
    figures(resources, figure("CPUs lent", null, loans(node, now))),
    (!node.ready || node.cordoned || node.taints.length > 0) && h("div.why", {}, marks(node)),
    podsCard(pods, { title: "Application", cell: application }, now),
  ];
}

/**
 * @param {{ table: Table<Node>, sums: NodeSums, scarce: Scarce } | { chosen: Node, pods: Table<Pod> }} data
 * @param {Context} context
 */
export function nodes(data, { now }) {
  if ("chosen" in data) return one(data.chosen, data.pods, now);
  /** @type {(name: string) => Column<Node>} */
  const scarce = (name) => ({ title: name, kind: "gauge", cell: (it) => usage(it, name) });
  /** @type {Layout<Node>} */
  const layout = {
    title: "Nodes",
    empty: "The cluster has no nodes.",
    key: (it) => it.name,
    columns: [
      { title: "Node", sort: "name", cell: (it) => [link(it.name, to("nodes", { name: it.name })), ...marks(it)] },
      { title: "CPUs requested", sort: "cpu", kind: "gauge", cell: (it) => usage(it, "cpu") },
      { title: "Memory requested", sort: "memory", kind: "gauge", cell: (it) => usage(it, "memory") },
      ...data.scarce.columns.map(scarce),
      { title: "CPUs lent", sort: "lent", kind: "gauge", cell: (it) => loans(it, now) },
      { title: "Pods", sort: "pods", kind: "number", cell: (it) => amount("pods", it.used.pods) },
    ],
  };
  const { sums, table } = data;
  const count = figure("Nodes", number(sums.nodes), readiness(sums) || "the pods of every scheduler count");
  return [figures(count, lentFigure(sums), spread(sums.tenths)), pagedCard(layout, table)];
}
