// Making elements, and bringing those on the screen up to date without replacing them. Text is never markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | Leaf[][]} Child */
/** @typedef {Record<string, string | number | false | null | undefined>} Attributes */

const SVG_TAGS = new Set(["svg", "rect", "path", "line", "text"]);

/**
 * An element that has `data-key` keeps its identity, and so its focus, wherever it moves among its siblings.
 * @param {string} selector a tag and its classes, such as `td.number`
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {Element}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length > 0) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (isGiven(value)) element.setAttribute(name, String(value));
  }
  for (const child of children.flat(2)) {
    if (isGiven(child)) element.append(child instanceof Node ? child : String(child));
  }
  return element;
}

/** @param {unknown} value */
function isGiven(value) {
  return value !== false && value !== null && value !== undefined;
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Gives `parent` this content. The focus stays where it is, or else goes to the nearest ancestor that can take it.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const path = [];
  for (let at = document.activeElement; at && parent.contains(at); at = at.parentElement) path.push(at);
  mergeChildren(parent, h("div", {}, ...children));
  if (path.length === 0 || document.activeElement === path[0]) return;
  const heir = [...path, byId("title")].find((it) => it.isConnected && it.matches("a, [tabindex]"));
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/**
 * Each child under a name that it shares with the child that it is to replace.
 * @param {Node} parent
 */
function named(parent) {
  /** @type {Map<string, ChildNode>} */
  const all = new Map();
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const child of parent.childNodes) {
    const kind = `${child.nodeName} ${child instanceof Element ? child.getAttribute("data-key") : ""}`;
    const count = (counts.get(kind) ?? 0) + 1;
    counts.set(kind, count);
    all.set(`${count} ${kind}`, child);
  }
  return all;
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function mergeChildren(shown, wanted) {
  const [before, after] = [named(shown), named(wanted)];
  for (const [name, child] of before) {
    if (!after.has(name)) child.remove();
  }
  let next = shown.firstChild;
  for (const [name, child] of after) {
    const kept = before.get(name);
    if (kept) merge(kept, child);
    if (kept === next) next = kept.nextSibling;
    else shown.insertBefore(kept ?? child, next);
  }
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function merge(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (!(shown instanceof Element && wanted instanceof Element)) {
    shown.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  mergeChildren(shown, wanted);
}
