// The frame around the pages: which one is shown, asking for its data again and again, and the controls.

import { COMPONENT_PAGES } from "./components.js";
import { byId, h, update } from "./dom.js";
import { clock } from "./format.js";
import { onKey } from "./keys.js";
import { health } from "./pages/health.js";
import { overview } from "./pages/overview.js";
import { unavailable } from "./parts.js";
import { changed, here, query, to } from "./route.js";

/** @import { Child } from "./dom.js" */
/** @import { Part } from "./parts.js" */
/** @import { Summary } from "./summary.js" */
/**
 * Times are taken from `now`, the server's clock.
 * @typedef {{ now: number, version: string, components: { name: string, standby: boolean }[], notes: string[],
 *   liveness: "Live" | "Stale" | "Disconnected" }} Context
 */
/** @typedef {Context & { page: Part<never> }} Reply Each page states the type of its own data. */
/**
 * @typedef {{ name: string, title: string, component?: string, draw: (data: never, context: Context) => Child,
 *   summary?: (part: Part<never>, context: Context) => Summary }} Page
 */

/** @type {Page[]} */
const PAGES = [
  { name: "overview", title: "Overview", draw: overview },
  ...COMPONENT_PAGES,
  { name: "health", title: "Health", draw: health },
];
/** In milliseconds: between an answer and the next request, for an answer, and between a key and a search. */
const [REFRESH, PATIENCE, TYPING] = [2000, 10_000, 120];

const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const view = byId("view");
/** @type {Context | undefined} */
let latest;
let request = new AbortController();
let timer = 0;
let isPaused = false;
/** @type {Context["liveness"] | "Offline"} */
let liveness = "Live";
/** What the page on the screen is about. Sorting, filtering and paging leave it as it is. */
let subject = "";

/** @param {number} delay */
function refreshIn(delay) {
  request.abort();
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

async function refresh() {
  const [{ page: name, choices }, address] = [here(), location.hash];
  const page = PAGES.find((it) => it.name === name);
  if (!page) return update(view, unavailable("there is no such page"));
  request = new AbortController();
  const { signal } = request;
  try {
    const response = await fetch(`api/console/${page.name}${query(choices)}`, {
      signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]),
    });
    /** @type {Reply | { error: string }} */
    const reply = await response.json();
    if (signal.aborted || address !== location.hash) return;
    if ("error" in reply) update(view, unavailable(reply.error));
    else show(page, reply);
    view.dataset.shown = address;
  } catch (error) {
    if (signal.aborted) return;
    const since = latest && view.hasChildNodes() ? ` What is shown is from ${clock(latest.now)}.` : "";
    update(byId("notes"), h("p.bad", {}, `Trimtab does not answer (${error}).${since}`));
    showLiveness("Offline");
  }
  if (!isPaused && !document.hidden) refreshIn(REFRESH);
}

/**
 * @param {Page} page
 * @param {Reply} reply
 */
function show(page, reply) {
  latest = reply;
  update(view, "data" in reply.page ? page.draw(reply.page.data, reply) : unavailable(reply.page.unavailable));
  update(
    byId("notes"),
    reply.notes.map((note, at) => h(at === 0 && reply.liveness === "Disconnected" ? "p.bad" : "p", {}, note)),
  );
  update(byId("version"), `Version ${reply.version}`);
  showLiveness(reply.liveness);
  showNavigation();
}

/** @param {typeof liveness} state */
function showLiveness(state) {
  liveness = state;
  const shown = isPaused ? "Paused" : state;
  byId("pause").className = shown.toLowerCase();
  update(byId("pause"), shown === "Disconnected" ? "No API server" : shown);
}

function showNavigation() {
  const links = PAGES.map(({ name, title, component }, at) => {
    const isElsewhere = component && latest?.components.every((it) => it.name !== component);
    const attributes = {
      href: to(name),
      "aria-current": name === here().page && "page",
      class: isElsewhere ? "elsewhere" : null,
      title: isElsewhere ? `${component} does not run in this process` : null,
    };
    return h("a", attributes, title, h("kbd", { "aria-hidden": "true" }, (at + 1) % 10));
  });
  update(byId("nav"), links);
}

function navigate() {
  const { page, choices } = here();
  const [title, before] = [PAGES.find((it) => it.name === page)?.title ?? "Not found", subject];
  subject = to(page, { ...choices, q: "", only: "", sort: "", page: "" });
  if (subject !== before) {
    document.title = `${title} · Trimtab`;
    update(byId("title"), title);
    update(view);
    if (before) byId("title").focus();
  }
  filter.hidden = page === "overview";
  filter.value = choices.q ?? "";
  showNavigation();
  refreshIn(0);
}

function togglePause() {
  isPaused = !isPaused;
  showLiveness(liveness);
  if (!isPaused) return refreshIn(0);
  if (view.dataset.shown !== location.hash) return;
  request.abort();
  clearTimeout(timer);
}

/**
 * The stored theme, after storing one if it is given. A browser may forbid storage.
 * @param {string} [theme]
 */
function storedTheme(theme) {
  try {
    if (theme) localStorage.setItem("trimtab-theme", theme);
    return localStorage.getItem("trimtab-theme") ?? "";
  } catch {
    return theme ?? "";
  }
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = storedTheme(isDark ? "light" : "dark");
}

document.documentElement.dataset.theme = storedTheme();
byId("theme").addEventListener("click", toggleTheme);
byId("pause").addEventListener("click", togglePause);
byId("skip").addEventListener("click", () => byId("title").focus());
byId("help").addEventListener("click", () => /** @type {HTMLDialogElement} */ (byId("keys")).showModal());
filter.addEventListener("input", () => {
  history.replaceState(null, "", changed({ q: filter.value }));
  refreshIn(TYPING);
});
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => !document.hidden && !isPaused && refreshIn(0));
addEventListener("hashchange", navigate);
navigate();
