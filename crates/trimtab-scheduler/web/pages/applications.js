// The scheduler's applications and why they wait, and the pods of one.

import { h } from "../dom.js";
import { amount, counted, number, span } from "../format.js";
import { badge, below, crumbs, figure, figures, link, muted, others } from "../parts.js";
import { here, to } from "../route.js";
import { pagedCard } from "../table.js";

/** @import { Context } from "../app.js" */
/** @import { Resources } from "../format.js" */
/** @import { Tone } from "../parts.js" */
/** @import { Column, Layout, Table } from "../table.js" */
/**
 * @typedef {{ id: string, namespace: string, queue: string, user: string, state: string, gang: string | null,
 *   submitted: number, ended: number | null, bound: number, waiting: number, used: Resources,
 *   why: string | null }} Application
 */
/**
 * @typedef {{ namespace: string, name: string, application: string | null, node: string | null, placeholder: boolean,
 *   request: Resources, borrowed: number, why: string | null }} Pod
 */

/** @type {Record<string, Tone>} */
const TONES = { Running: "good", Failing: "bad", Failed: "bad", Rejected: "bad" };

/** @param {Application} it */
export const applicationKey = (it) => `${it.namespace}/${it.id}/${it.submitted}`;

/** @param {Application} it */
export const applicationName = (it) => [
  link(it.id, to("applications", { namespace: it.namespace, name: it.id })),
  below(it.namespace),
];

/** @param {Application} it */
const state = (it) => (it.waiting > 0 && it.bound === 0 ? badge("Waiting", "warn") : badge(it.state, TONES[it.state]));

/** @param {Application} it */
const queue = (it) => (it.queue ? link(it.queue, to("queues", { name: it.queue })) : muted("None"));

/** @param {Application} it */
const gang = (it) => it.gang !== null && `gang ${it.gang.toLowerCase()}`;

/**
 * @param {Table<Pod>} pods
 * @param {Column<Pod>} place
 */
export function podsCard(pods, place) {
  /** @param {Pod} it */
  const badges = (it) => [
    it.node ? badge("Bound", "good") : badge("Waiting", "warn"),
    it.placeholder && badge("Placeholder"),
    it.borrowed > 0 && badge(`Borrows ${counted(it.borrowed, "CPU")}`, "info"),
  ];
  /** @type {Layout<Pod>} */
  const layout = {
    title: "Pods",
    empty: "It has no pods.",
    key: (it) => `${it.namespace}/${it.name}`,
    columns: [
      { title: "Pod", sort: "name", cell: (it) => [it.name, below(it.namespace)] },
      { title: "State", sort: "state", cell: badges },
      place,
      { title: "CPUs", kind: "number", cell: (it) => [amount("cpu", it.request.cpu), ...others(it.request)] },
      { title: "Memory", kind: "number", cell: (it) => amount("memory", it.request.memory) },
    ],
  };
  if (pods.rows.some((it) => it.why))
    layout.columns.push({ title: "Why it waits", kind: "text", cell: (it) => it.why });
  return pagedCard(layout, pods);
}

/**
 * @param {Application} it
 * @param {Table<Pod>} pods
 * @param {number} now
 */
function one(it, pods, now) {
  return [
    crumbs("applications", [["All applications", ""]], `${it.namespace} / ${it.id}`),
    figures(
      figure("State", state(it), gang(it)),
      figure("Pods bound", `${number(it.bound)} of ${number(it.bound + it.waiting)}`, ["in ", queue(it)]),
      figure("CPUs", amount("cpu", it.used.cpu), `and ${amount("memory", it.used.memory)} of memory`),
      figure("Age", span(now - it.submitted), `submitted by ${it.user}`),
    ),
    it.why !== null && h("p.why", {}, it.why),
    podsCard(pods, { title: "Node", cell: ({ node }) => node && link(node, to("nodes", { name: node })) }),
  ];
}

/**
 * @param {{ table: Table<Application> } | { chosen: Application, pods: Table<Pod> }} data
 * @param {Context} context
 */
export function applications(data, { now }) {
  if ("chosen" in data) return one(data.chosen, data.pods, now);
  /** @type {Layout<Application>} */
  const layout = {
    title: "Applications",
    empty: "No pod has asked for this scheduler.",
    key: applicationKey,
    columns: [
      { title: "Application", sort: "name", cell: applicationName },
      {
        title: "State",
        sort: "state",
        cell: (it) => [
          state(it),
          below(gang(it) || (it.bound > 0 && it.waiting > 0 && `${number(it.waiting)} waiting`)),
        ],
      },
      { title: "Queue", sort: "queue", cell: queue },
      { title: "Pods", kind: "number", cell: (it) => `${number(it.bound)} / ${number(it.bound + it.waiting)}` },
      { title: "CPUs", sort: "cpu", kind: "number", cell: (it) => [amount("cpu", it.used.cpu), ...others(it.used)] },
      { title: "Memory", sort: "memory", kind: "number", cell: (it) => amount("memory", it.used.memory) },
      { title: "Age", sort: "age", kind: "number", cell: (it) => span(now - it.submitted) },
      { title: "Why it waits, or ended", kind: "text", cell: (it) => it.why },
    ],
  };
  const { choices } = here();
  const scope = choices.queue ? `Queue ${choices.queue}` : choices.namespace && `Namespace ${choices.namespace}`;
  if (!scope) return pagedCard(layout, data.table);
  return [
    crumbs("applications", [["All applications", ""]], scope),
    pagedCard({ ...layout, empty: "It has no applications." }, data.table),
  ];
}
