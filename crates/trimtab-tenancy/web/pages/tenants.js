// The namespace trees, with a bar for each limit of each quota.

import { h } from "../dom.js";
import { counted, ratio } from "../format.js";
import { below, branch, crumbs, gauge, link, muted } from "../parts.js";
import { here, to } from "../route.js";
import { glimpse, tally, within } from "../summary.js";
import { pagedCard } from "../table.js";

/** @import { Layout, Table } from "../table.js" */
/** @import { Part } from "../parts.js" */
/** @typedef {{ quota: string, resource: string, used: number | null, hard: number, share: number, scoped: boolean }} Limit */
/** @typedef {{ name: string, depth: number, children: number, limits: Limit[], moreLimits: number, problems: string[] }} Tenant */

/** @param {Limit} limit */
function limitGauge({ resource, used, hard, share }) {
  const tone = share >= 1 ? "bad" : share >= 0.8 ? "warn" : "info";
  // A quota counts whole CPUs, and the formats take thousandths.
  const scale = resource === "cpu" ? 1000 : 1;
  const text = ratio(resource, scale * (used ?? 0), scale * hard);
  const shown = used === null ? text.replace(/^0/, "?") : text;
  return gauge(muted(resource), shown, { used: share, tone: hard === 0 ? "plain" : tone });
}

/** @param {Tenant} tenant */
function quotas({ depth, limits, moreLimits }) {
  if (limits.length === 0) return muted(depth > 0 ? "None of its own" : "None");
  const each = [...new Set(limits.map((it) => it.quota))].map((name) => {
    const own = limits.filter((it) => it.quota === name);
    return h(
      "div.quota",
      {},
      h("span", {}, name, own[0]?.scoped && below("scoped")),
      h("div", {}, own.map(limitGauge)),
    );
  });
  return [...each, moreLimits > 0 && below(`and ${counted(moreLimits, "emptier limit")}`)];
}

/** @param {{ ancestors: string[], table: Table<Tenant> }} data */
export function tenants({ ancestors, table }) {
  const { name } = here().choices;
  /** @param {Tenant} it */
  const namespace = (it) =>
    branch(
      it.depth - ancestors.length,
      link(it.name, to("tenants", { name: it.name })),
      it.children > 0 && below(`${it.children} ${it.children === 1 ? "child" : "children"}`),
      it.problems.map((text) => h("div.problem", {}, text)),
    );
  /** @type {Layout<Tenant>} */
  const layout = {
    title: "Namespace trees",
    empty: "Tenancy manages no namespace yet.",
    key: (it) => it.name,
    columns: [
      { title: "Namespace", kind: "tree", cell: namespace },
      { title: "Quotas over its subtree", cell: quotas },
      { title: "Work", kind: "number", cell: (it) => link("Applications", to("applications", { namespace: it.name })) },
    ],
  };
  /** @type {[string, string][]} */
  const above = ancestors.map((it) => [it, it]);
  return [name ? crumbs("tenants", [["All tenants", ""], ...above], name) : null, pagedCard(layout, table)];
}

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

/** @param {Part<{ fullest: [string, Limit][], table: Table<unknown> }>} part */
export function summary(part) {
  const [table, fullest] = [within(part, (it) => it.table), within(part, (it) => it.fullest)];
  return {
    figures: [tally("Namespaces", "tenants", table, ["full", "at quota", "none at quota"])],
    card: glimpse(FULLEST, to("tenants", { only: "with quotas" }), fullest),
  };
}
