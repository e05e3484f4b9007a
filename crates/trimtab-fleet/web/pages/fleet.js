// The fleet's members, their extensions, and the rollouts of those.

import { h } from "../dom.js";
import { span } from "../format.js";
import { badge, below, card, gauge, muted } from "../parts.js";
import { tally } from "../summary.js";
import { grid, pagedCard } from "../table.js";

/** @import { Context } from "../app.js" */
/** @import { Tone } from "../parts.js" */
/** @import { Layout, Table } from "../table.js" */
/** @import { Part } from "../parts.js" */
/**
 * @typedef {{ name: string, state: string, reason: string | null, since: number | null, leaving: boolean,
 *   provider: string, region: string, kubernetes: string | null, agent: string | null,
 *   extensions: Extension[], moreExtensions: number }} Member
 * @typedef {{ name: string, fault: string | null, reason: string | null, since: number | null }} Extension
 * @typedef {{ name: string, members: number, updated: number, done: number, failed: number }} Wave
 * @typedef {{ name: string, phase: string, revision: string | null, rolledBack: boolean, members: number,
 *   updated: number, waves: Wave[], failed: { member: string, reason: string }[] }} Rollout
 */

/** @type {Record<string, Tone>} */
const TONES = { Ready: "good", Pending: "warn", Complete: "good", Progressing: "info", Paused: "warn" };
/** How many of a rollout's failed members are named. */
const MAX_FAILED = 3;

/**
 * @param {Member} member
 * @param {number} now
 */
function extensions({ extensions: all, moreExtensions }, now) {
  if (all.length === 0) return muted("None");
  const badges = all.map(({ name, fault, reason, since }) => {
    if (fault === null) return badge(name, "good");
    const details = [reason, since !== null && `for ${span(now - since)}`].filter(Boolean).join(", ");
    return h("div", {}, badge(`${name}: ${fault}`, fault === "progressing" ? "warn" : "bad"), below(details));
  });
  return [...badges, moreExtensions > 0 && below(`and ${moreExtensions} more`)];
}

/** @param {Wave} wave */
const progressOf = ({ name, members, updated, done, failed }) =>
  gauge(name, `${done} of ${members} done${failed > 0 ? `, ${failed} failed` : ""}`, {
    used: done / members,
    pending: (updated - done) / members,
    tone: failed > 0 ? "bad" : "info",
  });

/** @param {Rollout[]} all */
function rolloutsCard(all) {
  /** @param {Rollout} it */
  const state = (it) => [
    badge(it.phase, TONES[it.phase] ?? "bad"),
    it.rolledBack && badge("Rolled back", "warn"),
    ...it.failed.slice(0, MAX_FAILED).map(({ member, reason }) => below(`${member}: ${reason}`)),
    it.phase === "Invalid" && below(`See “trimtab why ctrlreg/${it.name}”`),
  ];
  /** @type {Layout<Rollout>} */
  const layout = {
    title: "Rollouts",
    empty: "No extension is registered.",
    key: (it) => it.name,
    columns: [
      { title: "Extension", cell: (it) => [h("strong", {}, it.name), below(it.revision)] },
      { title: "State", cell: state },
      { title: "Updated", cell: (it) => `${it.updated} of ${it.members}` },
      { title: "Waves", kind: "text", cell: (it) => (it.waves.length > 0 ? it.waves.map(progressOf) : muted("–")) },
    ],
  };
  return card(layout.title, null, grid(layout, all));
}

/**
 * @param {{ members: Table<Member>, rollouts: Rollout[] }} data
 * @param {Context} context
 */
export function fleet({ members, rollouts }, { now }) {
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
      { title: "Extensions", kind: "text", cell: (it) => extensions(it, now) },
    ],
  };
  return [rollouts.length > 0 && rolloutsCard(rollouts), pagedCard(layout, members)];
}

/** @param {Part<Table<unknown>>} part */
export const summary = (part) => ({
  figures: [tally("Fleet", "fleet", part, ["troubled", "troubled", "none troubled"])],
});
