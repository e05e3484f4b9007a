// The keyboard's short cuts. Each does what a link or a button on the page does too.

import { byId } from "./dom.js";

/** @param {string} selector */
function click(selector) {
  const element = document.querySelector(selector);
  if (element instanceof HTMLElement) element.click();
}

/** @param {number} by */
function moveRow(by) {
  const [view, active] = [byId("view"), document.activeElement];
  const rows = [...view.querySelectorAll("tbody tr")];
  const at = rows.findIndex((row) => row.contains(active));
  const next = at >= 0 ? rows[at + by] : (active?.closest(".rows") ?? view).querySelector("tbody tr");
  if (next instanceof HTMLElement) next.focus();
}

/** Pressed again in the empty filter, the key leaves it, so that the other keys work. */
function clearFilter() {
  const filter = /** @type {HTMLInputElement} */ (byId("filter"));
  if (filter.value === "") return filter.blur();
  filter.value = "";
  filter.dispatchEvent(new Event("input"));
}

/**
 * What a key does, given where the focus is.
 * @param {string} key
 * @param {Element | null} active
 * @returns {(() => void) | undefined}
 */
function action(key, active) {
  if (key === "Escape") return clearFilter;
  if (active === byId("filter")) return ["Enter", "ArrowDown"].includes(key) ? () => moveRow(1) : undefined;
  if (/^[0-9]$/.test(key)) return () => click(`#nav a:nth-of-type(${Number(key) || 10})`);
  if (active?.closest(".rows") && ["ArrowDown", "ArrowUp"].includes(key)) {
    return () => moveRow(key === "ArrowDown" ? 1 : -1);
  }
  if (active?.matches("tr") && key === "Enter") return () => active.querySelector("a")?.click();
  /** @type {Record<string, () => void>} */
  const anywhere = {
    j: () => moveRow(1),
    k: () => moveRow(-1),
    "]": () => click("a[rel=next]"),
    "[": () => click("a[rel=prev]"),
    "/": () => byId("filter").focus(),
    p: () => click("#pause"),
    t: () => click("#theme"),
    "?": () => click("#help"),
  };
  return anywhere[key];
}

/** @param {KeyboardEvent} event */
export function onKey(event) {
  // Many keyboards need AltGr or Option for the brackets.
  const isChord = (event.ctrlKey || event.metaKey || event.altKey) && !["[", "]"].includes(event.key);
  if (isChord || event.metaKey || event.isComposing || document.querySelector("dialog[open]")) return;
  const act = action(event.key, document.activeElement);
  if (!act) return;
  event.preventDefault();
  act();
}
