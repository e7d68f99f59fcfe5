// Joins the list of functions with their counts. The window's steps are kept here, so that each poll asks only for the last few.

import { get } from './api.js';
import { instant, now, setClock } from './format.js';

/** A poll asks for only this much of the window, if the last poll was recent enough to leave no gap. */
const overlapSeconds = 30;

/** @type {Stats} */
let stats = { now: '', windowSeconds: 0, stepSeconds: 1, functions: [] };
/** By function and time. @type {Map<string, Map<number, Tally>>} */
let steps = new Map();
/** @type {number[]} */
let times = [];
let lookedAt = -Infinity;

/** When each step of the window begins. */
export const stepTimes = () => times;

/** Drops what another caller was shown. */
export function forget() {
  [steps, lookedAt] = [new Map(), -Infinity];
}

export async function readStats() {
  const began = Date.now();
  stats = await get('stats', { steps: Math.abs(began - lookedAt) < overlapSeconds * 500 ? `${overlapSeconds}s` : '' });
  lookedAt = began;
  setClock(stats.now);
  const { stepSeconds, windowSeconds } = stats;
  const last = Math.floor(instant(stats.now) / stepSeconds) * stepSeconds;
  times = Array.from({ length: windowSeconds / stepSeconds }, (_, i) => last + stepSeconds * (i + 1) - windowSeconds);
  steps = new Map(stats.functions.map((f) => [f.name, new Map([
    ...[...(steps.get(f.name) ?? [])].filter(([time]) => time >= times[0]),
    ...f.steps.map((step) => /** @type {const} */ ([instant(step.from), step])),
  ])]));
}

/** An image that has several pools is one row. One that has no pod left has only its counts. @param {Fleet} fleet @returns {Row[]} */
export function rowsOf(fleet) {
  /** @type {Map<string, Row>} */
  const rows = new Map();
  for (const f of stats.functions) rows.set(f.name, { name: f.name, stats: f, steps: times.map((time) => steps.get(f.name)?.get(time)) });
  for (const listed of fleet.functions) {
    const row = rows.get(listed.name) ?? { name: listed.name, steps: times.map(() => undefined) };
    const fn = { ...listed, queued: listed.queued + (listed.supersededQueued ?? 0), running: listed.running + (listed.supersededRunning ?? 0) };
    for (const field of /** @type {const} */ (['queued', 'running', 'backlog', 'readyPods'])) fn[field] += row.fn?.[field] ?? 0;
    fn.problem ??= row.fn?.problem;
    fn.behind ??= row.fn?.behind;
    fn.backlogAgeSeconds = Math.max(fn.backlogAgeSeconds ?? 0, row.fn?.backlogAgeSeconds ?? 0);
    rows.set(row.name, { ...row, fn });
  }
  return [...rows.values()];
}

/** @param {Tally | undefined} t */
export const ended = (t) => (t ? t.succeeded + t.failed + t.cancelled : 0);

/** @param {Row[]} rows @param {(row: Row) => number | undefined} pick */
export const sum = (rows, pick) => rows.reduce((total, row) => total + (pick(row) ?? 0), 0);

/** Jobs a second, in the last minute. @param {Row} row */
export const rateOf = ({ stats: s }) => (s ? ended(s.recent) / (now() - instant(s.recent.from)) : 0);

/** The last minute if any job ended in it, and otherwise the window. @param {Row} row */
export const lately = ({ stats: s }) => (ended(s?.recent) > 0 ? s?.recent : s?.total);

/** What the rows did a second, in each step. The present one is left out, as part of it is not reported yet.
 * @param {Row[]} rows @param {(t: Tally) => number} pick */
export function rates(rows, pick) {
  return times.slice(0, -1).map((_, i) => sum(rows, ({ steps: { [i]: step } }) => step && pick(step)) / stats.stepSeconds);
}

/** The present step has the backlog as it is now. @param {Row[]} rows */
export function backlogs(rows) {
  return times.map((_, i) => sum(rows, (row) => (i === times.length - 1 ? row.fn?.backlog : row.steps[i]?.backlog)));
}
