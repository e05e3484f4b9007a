// Who leads, and how each controller and watch of this process is doing.

import { h } from "../dom.js";
import { number, span } from "../format.js";
import { badge, below, card, figure, figures, muted } from "../parts.js";
import { here } from "../route.js";
import { grid, pagedCard } from "../table.js";

/** @import { Context } from "../app.js" */
/** @import { Tone } from "../parts.js" */
/** @import { Layout, Table } from "../table.js" */
/**
 * @typedef {{ cluster: string, resource: string, selection: string, objects: number, state: string,
 *   ageSeconds: number | null, relists: number, unreadable: number, error: string | null }} Watch
 */
/** @typedef {{ name: string } & Record<"workers" | "running" | "depth" | "runs" | "failures" | "longestRunSeconds", number>} Controller */

/** @type {Record<string, Tone>} */
const TONES = { Current: "good", Failing: "warn", Unsynced: "bad", Stale: "bad" };

/** @type {Layout<Controller>} */
const CONTROLLERS = {
  title: "Controllers",
  empty: "No controller is shown.",
  key: (it) => it.name,
  columns: [
    { title: "Controller", cell: (it) => it.name },
    { title: "Queued", kind: "number", cell: (it) => number(it.depth) },
    { title: "Workers busy", kind: "number", cell: (it) => [it.running, muted(` / ${number(it.workers)}`)] },
    {
      title: "Oldest run",
      kind: "number",
      cell: (it) => (it.running > 0 ? span(1000 * it.longestRunSeconds) : muted("–")),
    },
    { title: "Runs", kind: "number", cell: (it) => number(it.runs) },
    {
      title: "Failures",
      kind: "number",
      cell: (it) => (it.failures > 0 ? badge(number(it.failures), "warn") : muted(0)),
    },
  ],
};

/** @param {Watch} watch */
const state = ({ state, unreadable, error }) => [
  badge(state === "Absent" ? "Not served" : state, TONES[state]),
  unreadable > 0 && badge(`${number(unreadable)} unreadable`, "warn"),
  error !== null && h("div.problem", {}, error),
];

/** @type {Layout<Watch>} */
const WATCHES = {
  title: "Watches",
  empty: "This process watches nothing.",
  key: (it) => `${it.cluster} ${it.resource} ${it.selection}`,
  columns: [
    { title: "Resource", sort: "name", kind: "text", cell: (it) => [it.resource, below(it.selection)] },
    { title: "Cluster", cell: (it) => it.cluster },
    { title: "State", sort: "state", cell: state },
    { title: "Objects", sort: "objects", kind: "number", cell: (it) => number(it.objects) },
    {
      title: "Known current",
      kind: "number",
      cell: (it) => (it.ageSeconds === null ? muted("never") : `${span(1000 * it.ageSeconds)} ago`),
    },
    { title: "Relists", kind: "number", cell: (it) => number(it.relists) },
  ],
};

/**
 * @param {{ controllers: Controller[], watches: Table<Watch> }} data
 * @param {Context} context
 */
export function health({ controllers, watches }, { components }) {
  const words = (here().choices.q ?? "").toLowerCase().split(/\s+/);
  const matching = controllers.filter((it) => words.every((word) => it.name.includes(word)));
  return [
    figures(
      components.map((it) => figure(it.name, it.standby ? badge("Standby", "warn") : badge("Active", "good"), null)),
    ),
    h("div.stack", {}, card("Controllers", null, grid(CONTROLLERS, matching)), pagedCard(WATCHES, watches)),
  ];
}
