// The nodes by rack, or by another topology label, with each GPU and the gangs that run there.

import { h } from "../dom.js";
import { counted, number, ratio } from "../format.js";
import { badge, bar, below, figure, figures, gauge, link, muted } from "../parts.js";
import { to } from "../route.js";
import { pagedCard } from "../table.js";

/** @import { Resources } from "../format.js" */
/** @import { Layout, Table } from "../table.js" */
/** @typedef {Record<"all" | "ready" | "used" | "held" | "free", number>} Gpus */
/** @typedef {{ namespace: string, name: string, application: string, pods: number, gpus: number, allPods: number }} Gang */
/**
 * @typedef {{ name: string | null, nodeCount: number, notReady: number, gpus: Gpus, capacity: Resources, used: Resources,
 *   nodes: { name: string, gpus: Gpus }[], moreNodes: number, gangs: Gang[], moreGangs: number }} Rack
 */

/** A node with more GPUs gets a bar in place of a square for each. */
const MAX_SQUARES = 16;

/** @param {{ name: string, gpus: Gpus }} node */
function node({ name, gpus: { all, ready, used, held } }) {
  /** @param {number} at */
  const square = (at) => h("i", { class: at < used ? "used" : at < used + held ? "held" : "free" });
  const label = `${name}: ${used} of ${counted(all, "GPU")} used${ready === 0 ? ", not ready" : ""}`;
  return h(
    ready === 0 ? "a.node.down" : "a.node",
    { href: to("nodes", { name }), title: label, "aria-label": label },
    h("span", {}, name),
    all > MAX_SQUARES
      ? bar({ used: used / all, pending: held / all })
      : h(
          "span.squares",
          {},
          Array.from({ length: all }, (_, at) => square(at)),
        ),
  );
}

/** @param {Rack} rack */
function gpus({ gpus: { all, ready, used, held, free }, nodes, moreNodes }) {
  if (all === 0) return muted("None");
  const rest = [held > 0 && `${number(held)} held`, `${number(free)} free`].filter(Boolean).join(", ");
  return [
    gauge(ratio("gpus", used, ready), muted(rest), { used: used / ready, pending: held / ready }),
    h("div.nodes", {}, nodes.map(node)),
    moreNodes > 0 && below(`and ${counted(moreNodes, "more node")}`),
  ];
}

/** @param {Gang} gang */
function gang({ namespace, name, application, pods, gpus: count, allPods }) {
  const members = pods === allPods ? counted(pods, "pod") : `${pods} of its ${allPods} pods`;
  return h(
    "div.gang",
    {},
    link(name, to("applications", { namespace, name: application })),
    below([namespace, members, count > 0 && counted(count, "GPU")].filter(Boolean).join(", ")),
  );
}

/** @param {{ level: string | null, levels: string[], gpus: Gpus, table: Table<Rack> }} data */
export function racks({ level, levels, gpus: sums, table }) {
  /** @param {Rack} it */
  const name = (it) => [
    it.name === null ? muted(level === null ? "All nodes" : "Without the label") : h("strong", {}, it.name),
    it.notReady > 0 && badge(`${number(it.notReady)} not ready`, "bad"),
    below(counted(it.nodeCount, "node")),
  ];
  /** @param {Rack} it */
  const cpus = ({ used: { cpu: used = 0 }, capacity: { cpu: all = 0 } }) =>
    gauge(ratio("cpu", used, all), null, { used: used / all });
  /** @param {Rack} it */
  const gangs = ({ gangs: all, moreGangs }) =>
    all.length === 0 ? muted("None") : [...all.map(gang), moreGangs > 0 && below(`and ${number(moreGangs)} more`)];
  /** @type {Layout<Rack>} */
  const layout = {
    title: level === null ? "Racks" : `By ${level}`,
    empty: "The cluster has no nodes.",
    key: (it) => it.name ?? " ",
    columns: [
      { title: "Rack", sort: "name", cell: name },
      { title: "GPUs", sort: "free", kind: "text", cell: gpus },
      { title: "CPUs requested", kind: "gauge", cell: cpus },
      { title: "Gangs", cell: gangs },
    ],
  };
  const choices = levels.map((it) =>
    h("a", { href: to("racks", { name: it }), "aria-current": it === level && "true" }, it),
  );
  return [
    sums.all > 0 &&
      figures(
        figure("GPUs", number(sums.ready), sums.all > sums.ready && `and ${number(sums.all - sums.ready)} not ready`),
        figure("Used", number(sums.used), "by bound pods"),
        figure("Held", number(sums.held), "for pods that are not bound yet"),
        figure("Free", number(sums.free), "see what waits for them", to("line")),
      ),
    choices.length > 1 && h("nav.groups", { "aria-label": "Topology labels" }, choices),
    pagedCard(layout, table),
    level === null &&
      h("p.muted", {}, "No node has a label for its rack or zone, or one that a Topology object lists."),
  ];
}
