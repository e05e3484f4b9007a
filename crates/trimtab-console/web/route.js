// The address after `#` holds all that a reader chose, so that every view can be linked to and gone back to.

/** @typedef {Partial<Record<(typeof CHOICES)[number], string | number>>} Choices */

const CHOICES = /** @type {const} */ (["name", "namespace", "queue", "q", "only", "sort", "page"]);

/** The page in the address, and what is chosen on it. */
export function here() {
  const [page = "", ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const given = new URLSearchParams(query.join("?"));
  /** @type {Partial<Record<keyof Choices, string>>} */
  const choices = {};
  for (const name of CHOICES) choices[name] = given.get(name) ?? "";
  return { page: page || "overview", choices };
}

/**
 * A query with its `?`, or nothing.
 * @param {Choices} choices
 */
export function query(choices) {
  const given = Object.entries(choices).filter(([, value]) => value);
  const text = new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
  return text && `?${text}`;
}

/**
 * @param {string} page
 * @param {Choices} choices
 */
export function to(page, choices = {}) {
  return `#/${page}${query(choices)}`;
}

/**
 * This page with some choices changed, from its first row unless they say otherwise.
 * @param {Choices} changes
 */
export function changed(changes) {
  const { page, choices } = here();
  return to(page, { ...choices, page: "", ...changes });
}
