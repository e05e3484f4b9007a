// Amounts and times in words.

/** @typedef {Record<string, number | undefined>} Resources `cpu` is in thousandths, and all else in whole units. */

const BYTES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/** @param {number} value */
export const number = (value) => NUMBER.format(value);

/** @param {number} time in milliseconds since the epoch */
export const clock = (time) => CLOCK.format(time);

/**
 * A time, with its date unless that is today's.
 * @param {number} time
 * @param {number} now
 */
export const moment = (time, now) =>
  (DATE.format(time) === DATE.format(now) ? "" : `${DATE.format(time)}, `) + clock(time);

/**
 * @param {number} count
 * @param {string} noun in the singular
 */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * How many of the counted units make the unit that suits `value`, and that unit's name.
 * @param {string} resource
 * @param {number} value
 * @returns {[number, string]}
 */
export function unit(resource, value) {
  if (resource === "cpu") return [1000, ""];
  if (
    !/^((requests|limits)\.)?(memory$|(ephemeral-)?storage$|hugepages-)|\/requests\.storage$/.test(resource) ||
    value < 1
  )
    return [1, ""];
  const power = Math.min(Math.floor(Math.log2(value) / 10), BYTES.length - 1);
  return [1024 ** power, ` ${BYTES[power]}`];
}

/**
 * @param {string} resource
 * @param {number | undefined} value
 */
export function amount(resource, value = 0) {
  const [size, name] = unit(resource, value);
  return (resource === "cpu" && value > 0 && value < 10 ? String(value / size) : number(value / size)) + name;
}

/**
 * A part and its whole in one unit, such as `1.72 / 2 GiB`.
 * @param {string} resource
 * @param {number} part
 * @param {number} whole
 */
export function ratio(resource, part, whole) {
  const [size, name] = unit(resource, whole || part);
  /** @param {number} value */
  const scaled = (value) => (value > 0 && value < size / 100 ? "<0.01" : number(value / size));
  return `${scaled(part)} / ${scaled(whole)}${name}`;
}

/** @param {number} milliseconds */
export function span(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86_400)} d`;
}

/** @param {string} text such as `ROLLING_BACK`, or a sentence without its capital */
export function capitalized(text) {
  const plain = /^[A-Z_]+$/.test(text) ? text.toLowerCase().replaceAll("_", " ") : text;
  return plain.charAt(0).toUpperCase() + plain.slice(1);
}
