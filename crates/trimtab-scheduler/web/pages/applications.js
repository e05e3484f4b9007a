// The scheduler's applications and why they wait, and the pods of one.

import { h } from "../dom.js";
import { amount, counted, number, span } from "../format.js";
import { badge, below, crumbs, figure, figures, link, muted, others } from "../parts.js";
import { here, to } from "../route.js";
import { pagedCard } from "../table.js";

/** @import { Context } from "../app.js" */
/** @import { Leaf } from "../dom.js" */
/** @import { Resources } from "../format.js" */
/** @import { Tone } from "../parts.js" */
/** @import { Column, Layout, Table } from "../table.js" */
/**
 * @typedef {{ id: string, namespace: string, queue: string, user: string, state: string, gang: string | null,
 *   submitted: number, ended: number | null, bound: number, waiting: number, waitingSince: number | null,
 *   used: Resources, held: Resources, why: Why | null }} Application
 */
/**
 * @typedef {{ namespace: string, name: string, application: string | null, node: string | null, placeholder: boolean,
 *   state: string, waitingSince: number | null, request: Resources, borrowed: number, why: Why | null }} Pod
 */
/** @typedef {{ text: string, queue: string | null }} Why The queue is the one whose limit holds it. */
/** @typedef {{ gpus: string[], columns: string[] }} Scarce */

/** @type {Record<string, Tone>} */
const TONES = {
  Running: "good",
  Bound: "good",
  Waiting: "warn",
  Gated: "info",
  Failing: "bad",
  Failed: "bad",
  Rejected: "bad",
};

/** @param {Application} it */
export const applicationKey = (it) => `${it.namespace}/${it.id}/${it.submitted}`;

/** @param {{ id: string, namespace: string }} it */
export const applicationName = (it) => [
  link(it.id, to("applications", { namespace: it.namespace, name: it.id })),
  below(it.namespace),
];

/** @param {string} state */
export const stateBadge = (state) => badge(state, TONES[state]);

/** @param {{ queue: string }} it */
export const queue = (it) => (it.queue ? link(it.queue, to("queues", { name: it.queue })) : muted("None"));

/**
 * A reason, in which the queue that holds the work is a link.
 * @param {Why | null} why
 * @returns {Leaf[]}
 */
export function reason(why) {
  if (!why) return [];
  const { text, queue: name } = why;
  const at = name === null ? -1 : text.indexOf(name);
  if (name === null || at < 0) return [text];
  return [text.slice(0, at), queue({ queue: name }), text.slice(at + name.length)];
}

/**
 * @param {string} resource
 * @param {Resources} held
 */
export const heldNote = (resource, held) => !!held[resource] && below(`and ${amount(resource, held[resource])} held`);

/**
 * A table of work, under the queue or namespace that the address confines it to.
 * @template T
 * @param {string} page
 * @param {string} all the name of the whole list
 * @param {Layout<T>} layout
 * @param {Table<T>} table
 * @param {Leaf} [counts]
 */
export function scoped(page, all, layout, table, counts) {
  const { queue: path, namespace } = here().choices;
  const scope = path ? `Queue ${path}` : namespace && `Namespace ${namespace} and those below it`;
  if (!scope) return [counts, pagedCard(layout, table)];
  return [crumbs(page, [[all, ""]], scope), counts, pagedCard({ ...layout, empty: "It has none." }, table)];
}

/** @param {Application} it */
const gang = (it) => it.gang !== null && `gang ${it.gang.toLowerCase()}`;

/**
 * @param {Table<Pod>} pods
 * @param {Column<Pod>} place
 * @param {number} now
 */
export function podsCard(pods, place, now) {
  /** @param {Pod} it */
  const badges = (it) => [
    stateBadge(it.state),
    it.placeholder && badge("Placeholder"),
    it.borrowed > 0 && badge(`Borrows ${counted(it.borrowed, "CPU")}`, "info"),
    it.waitingSince !== null && below(`for ${span(now - it.waitingSince)}`),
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
    layout.columns.push({ title: "Why it waits", kind: "text", cell: (it) => reason(it.why) });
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
      figure("State", stateBadge(it.state), gang(it)),
      figure("Pods bound", `${number(it.bound)} of ${number(it.bound + it.waiting)}`, ["in ", queue(it)]),
      figure("CPUs", amount("cpu", it.used.cpu), [
        `and ${amount("memory", it.used.memory)} of memory`,
        heldNote("cpu", it.held),
      ]),
      Object.keys({ ...it.used, ...it.held })
        .filter((name) => !["cpu", "memory", "pods"].includes(name))
        .map((name) => figure(name, amount(name, it.used[name]), heldNote(name, it.held))),
      it.waitingSince !== null &&
        figure("Waited", span(now - it.waitingSince), "see the line", to("line", { namespace: it.namespace })),
      figure("Age", span(now - it.submitted), it.user && `submitted by ${it.user}`),
    ),
    it.why !== null && h("p.why", {}, reason(it.why)),
    podsCard(pods, { title: "Node", cell: ({ node }) => node && link(node, to("nodes", { name: node })) }, now),
  ];
}

/**
 * @param {{ table: Table<Application>, scarce: Scarce } | { chosen: Application, pods: Table<Pod> }} data
 * @param {Context} context
 */
export function applications(data, { now }) {
  if ("chosen" in data) return one(data.chosen, data.pods, now);
  const shown = data.scarce.columns;
  /** @type {(name: string) => Column<Application>} */
  const scarce = (name) => ({
    title: name,
    kind: "number",
    cell: (it) => !!it.used[name] && amount(name, it.used[name]),
  });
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
          stateBadge(it.state),
          below(gang(it) || (it.bound > 0 && it.waiting > 0 && `${number(it.waiting)} waiting`)),
        ],
      },
      { title: "Queue", sort: "queue", cell: queue },
      { title: "Pods", kind: "number", cell: (it) => `${number(it.bound)} / ${number(it.bound + it.waiting)}` },
      {
        title: "CPUs",
        sort: "cpu",
        kind: "number",
        cell: (it) => [amount("cpu", it.used.cpu), heldNote("cpu", it.held), ...others(it.used, shown)],
      },
      { title: "Memory", sort: "memory", kind: "number", cell: (it) => amount("memory", it.used.memory) },
      ...shown.map(scarce),
      { title: "Waited", kind: "number", cell: (it) => it.waitingSince !== null && span(now - it.waitingSince) },
      { title: "Age", sort: "age", kind: "number", cell: (it) => span(now - it.submitted) },
      { title: "Why it waits, or ended", kind: "text", cell: (it) => reason(it.why) },
    ],
  };
  return scoped("applications", "All applications", layout, data.table);
}
