// The fleet's members, and their extensions.

import { h } from "../dom.js";
import { span } from "../format.js";
import { badge, below, muted } from "../parts.js";
import { pagedCard } from "../table.js";

/** @import { Context } from "../app.js" */
/** @import { Tone } from "../parts.js" */
/** @import { Layout, Table } from "../table.js" */
/**
 * @typedef {{ name: string, state: string, reason: string | null, since: number | null, leaving: boolean,
 *   provider: string, region: string, kubernetes: string | null, agent: string | null,
 *   extensions: [isReady: boolean, name: string][], moreExtensions: number }} Member
 */

/** @type {Record<string, Tone>} */
const TONES = { Ready: "good", Pending: "warn" };

/** @param {Member} member */
function extensions({ extensions: all, moreExtensions }) {
  if (all.length === 0) return muted("None");
  const badges = all.map(([isReady, name]) => (isReady ? badge(name, "good") : badge(`${name}: not ready`, "bad")));
  return [...badges, moreExtensions > 0 && below(`and ${moreExtensions} more`)];
}

/**
 * @param {Table<Member>} table
 * @param {Context} context
 */
export function fleet(table, { now }) {
  /** @param {Member} it */
  const state = (it) => [
    badge(it.state, TONES[it.state] ?? "bad"),
    it.leaving && badge("Leaving", "warn"),
    below([it.since !== null && `for ${span(now - it.since)}`, it.reason].filter(Boolean).join(", ")),
  ];
  /** @type {Layout<Member>} */
  const layout = {
    title: "Members",
    empty: "The fleet has no member. “trimtab fleet invite NAME” invites one.",
    key: (it) => it.name,
    columns: [
      { title: "Member", sort: "name", cell: (it) => h("strong", {}, it.name) },
      { title: "State", sort: "state", cell: state },
      { title: "Provider", sort: "place", cell: (it) => [it.provider, below(it.region)] },
      { title: "Kubernetes", cell: (it) => it.kubernetes ?? muted("–") },
      { title: "Agent", cell: (it) => it.agent ?? muted("–") },
      { title: "Extensions", kind: "text", cell: extensions },
    ],
  };
  return pagedCard(layout, table);
}
