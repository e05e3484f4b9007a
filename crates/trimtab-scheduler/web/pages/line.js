// The work that waits, in the order of the line, with its expected starts.

import { h } from "../dom.js";
import { amount, moment, number, span } from "../format.js";
import { badge, below, figure, figures, muted, others } from "../parts.js";
import { applicationName, queue, reason, scoped, stateBadge } from "./applications.js";

/** @import { Context } from "../app.js" */
/** @import { Resources } from "../format.js" */
/** @import { Layout, Table } from "../table.js" */
/** @import { Scarce, Why } from "./applications.js" */
/**
 * @typedef {{ id: string, namespace: string, pod: string, queue: string, gang: string | null, state: string,
 *   request: Resources, why: Why | null } & Record<"place" | "expectedStart" | "waitingSince", number | null>} Waiter
 */
/** @typedef {Record<"pods" | "cpu" | "gpus", number> & Record<"since" | "nextStart", number | null>} Sums */

const ASSUMPTION =
  "An expected start assumes that pods keep to their stated run times, and that no work goes ahead. " +
  "Gangs that lack room get a place, and so do other pods once they have lacked a node for a while.";

/**
 * @param {{ table: Table<Waiter>, sums: Sums, scarce: Scarce }} data
 * @param {Context} context
 */
export function line({ table, sums, scarce }, { now }) {
  /** @param {Waiter} it */
  const start = ({ expectedStart, place }) =>
    expectedStart === null
      ? muted(place === null ? "–" : "Unknown")
      : [`in ${span(expectedStart - now)}`, below(moment(expectedStart, now))];
  /** @param {Waiter} it */
  const asks = ({ request }) => [
    `${amount("cpu", request.cpu)} CPU`,
    !!request.memory && below(`${amount("memory", request.memory)} memory`),
    ...others(request),
  ];
  /** @param {Waiter} it */
  const place = (it) => {
    if (it.place !== null) return badge(number(it.place), "info");
    return it.state === "Waiting" ? muted("–") : stateBadge(it.state);
  };
  /** @type {Layout<Waiter>} */
  const layout = {
    title: "The line",
    empty: "No pod waits.",
    key: (it) => `${it.namespace}/${it.pod}`,
    columns: [
      { title: "Application", sort: "name", cell: applicationName },
      { title: "Place", sort: "place", cell: place },
      { title: "Queue", sort: "queue", cell: queue },
      { title: "Pods", kind: "number", cell: (it) => [amount("pods", it.request.pods), it.gang && below("gang")] },
      { title: "Asks for", kind: "number", cell: asks },
      {
        title: "Waited",
        sort: "wait",
        kind: "number",
        cell: (it) => (it.waitingSince === null ? muted("–") : span(now - it.waitingSince)),
      },
      { title: "Expected start", sort: "start", kind: "number", cell: start },
      { title: "Why it waits", kind: "text", cell: (it) => reason(it.why) },
    ],
  };
  const { pods, cpu, gpus, since, nextStart } = sums;
  const counts = figures(
    figure("Pods waiting", number(pods), null),
    figure("CPUs asked for", amount("cpu", cpu), null),
    scarce.gpus.length > 0 && figure("GPUs asked for", number(gpus), null),
    figure("Longest wait", since === null ? muted("–") : span(now - since), null),
    figure("Next expected start", nextStart === null ? muted("–") : `in ${span(nextStart - now)}`, null),
  );
  return [
    ...scoped("line", "All waiting work", layout, table, counts),
    table.total > 0 && h("p.muted", {}, ASSUMPTION),
  ];
}
