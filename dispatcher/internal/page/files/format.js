// Numbers and times as people read them.

let skew = 0;

/** Makes ages count by the fleet's clock, as this machine's may differ. @param {string} fleetTime */
export function setClock(fleetTime) {
  skew = Date.parse(fleetTime) - Date.now();
}

/** The fleet's time, in seconds. */
export const now = () => (Date.now() + skew) / 1000;

/** In seconds, with the microseconds that Date drops. @param {string} time */
export const instant = (time) => Date.parse(time.replace(/\.\d+/, '')) / 1000 + Number(/\.\d+/.exec(time)?.[0] ?? 0);

/** @param {number} n */
export const count = (n) => n.toLocaleString('en', n < 100 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 });

/** @param {number} n @param {string} noun */
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

/** @param {number} n */
export const rate = (n) => `${count(n)}/s`;

/** @param {number} part @param {number} whole */
export const share = (part, whole) => `${count((100 * part) / whole)}%`;

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 0.9995) return `${count(Math.max(0, seconds) * 1000)} ms`;
  if (seconds < 120) return `${count(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} d`;
}

/** @param {string} time */
export function age(time) {
  const seconds = Math.max(0, now() - instant(time));
  return seconds < 120 ? `${Math.floor(seconds)} s` : span(seconds);
}

/** @param {number} seconds */
export const timeOfDay = (seconds) => new Date(seconds * 1000).toLocaleTimeString(undefined, { hour12: false });

/** @param {string} time */
export const date = (time) => new Date(time).toLocaleString(undefined, { hour12: false });

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return counted(bytes, 'byte');
  return bytes < 1 << 20 ? `${count(bytes / 1024)} KiB` : `${count(bytes / (1 << 20))} MiB`;
}

/** Leaves out the codes with which a program colours a terminal. @param {string} log */
// eslint-disable-next-line no-control-regex
export const uncoloured = (log) => log.replaceAll(/\x1b\[[\d;]*m/g, '');
