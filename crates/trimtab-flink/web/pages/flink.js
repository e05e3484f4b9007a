// Flink's deployments, blue/green deployments and session jobs.

import { h } from "../dom.js";
import { capitalized, span } from "../format.js";
import { badge, below, muted } from "../parts.js";
import { tally } from "../summary.js";
import { pagedCard } from "../table.js";

/** @import { Context } from "../app.js" */
/** @import { Tone } from "../parts.js" */
/** @import { Layout, Table } from "../table.js" */
/** @import { Part } from "../parts.js" */
/**
 * @typedef {{ kind: string, namespace: string, name: string, isSession: boolean,
 *   trouble: { cause: string, since: number | null } | null }
 *   & Record<"cluster" | "version" | "lifecycle" | "state" | "manager" | "upgradeMode", string | null>
 *   & Record<"parallelism" | "taskManagers" | "started" | "created", number | null>} Job
 */

/** @type {Record<string, Tone>} */
const TONES = {
  STABLE: "good",
  RUNNING: "good",
  READY: "good",
  ACTIVE_BLUE: "good",
  ACTIVE_GREEN: "good",
  SAVEPOINTING_BLUE: "info",
  SAVEPOINTING_GREEN: "info",
  TRANSITIONING_TO_BLUE: "info",
  TRANSITIONING_TO_GREEN: "info",
  DEPLOYED: "info",
  DEPLOYING: "info",
  UPGRADING: "info",
  RESTARTING: "warn",
  ROLLING_BACK: "warn",
  ROLLED_BACK: "warn",
  FAILING: "bad",
  FAILED: "bad",
  ERROR: "bad",
};

/** @param {string | null} word */
const state = (word) => (word === null ? muted("–") : badge(capitalized(word), TONES[word]));

/** @param {Job} job */
function role({ kind, cluster, isSession, version, upgradeMode }) {
  /** @type {Record<string, string>} */
  const roles = {
    FlinkSessionJob: `Job on ${cluster ?? "a session"}`,
    FlinkBlueGreenDeployment: "Blue/green pair",
    FlinkDeployment: isSession ? "Session cluster" : "Application",
  };
  const details = [version?.replace(/^v(\d+)_/, "Flink $1."), upgradeMode];
  return [roles[kind] ?? kind, below(details.filter(Boolean).join(", "))];
}

/**
 * @param {Table<Job>} table
 * @param {Context} context
 */
export function flink(table, { now }) {
  /** @param {Job} it */
  const job = (it) => [
    state(it.state),
    it.state === "RUNNING" && it.started !== null && below(`for ${span(now - it.started)}`),
  ];
  /** @param {Job} job */
  const trouble = ({ trouble: it }) =>
    it && [h("span.problem", {}, capitalized(it.cause)), it.since !== null && below(`for ${span(now - it.since)}`)];
  /** @type {Layout<Job>} */
  const layout = {
    title: "Deployments and session jobs",
    empty: "There is no FlinkDeployment or FlinkSessionJob in the namespaces that this operator watches.",
    key: (it) => `${it.kind}/${it.namespace}/${it.name}`,
    columns: [
      { title: "Name", sort: "name", cell: (it) => [h("strong", {}, it.name), below(it.namespace)] },
      { title: "Runs as", cell: role },
      { title: "Lifecycle", sort: "state", cell: (it) => state(it.lifecycle) },
      { title: "Job", sort: "started", cell: job },
      { title: "JobManager", cell: (it) => state(it.manager) },
      { title: "Parallelism", kind: "number", cell: (it) => it.parallelism ?? muted("–") },
      { title: "TaskManagers", kind: "number", cell: (it) => it.taskManagers ?? muted("–") },
      { title: "Age", sort: "age", kind: "number", cell: (it) => it.created !== null && span(now - it.created) },
      { title: "Trouble", kind: "text", cell: trouble },
    ],
  };
  const advice = "An error's message can quote credentials, so only its cause is shown. For the rest: ";
  const command = h("code", {}, "trimtab why flinkdeployment/NAME -n NAMESPACE");
  return [pagedCard(layout, table), table.rows.some((it) => it.trouble) && h("p.muted", {}, advice, command)];
}

/** @param {Part<Table<unknown>>} part */
export const summary = (part) => ({
  figures: [tally("Flink", "flink", part, ["troubled", "troubled", "none troubled"])],
});
