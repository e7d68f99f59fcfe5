// Where a job's time went.

import { h, svg } from './dom.js';
import { instant, now, span } from './format.js';

/** @typedef {{name: string, tone: string, from: number, to: number}} Phase */

/** @param {Job} job */
function phasesOf(job) {
  /** @type {Phase[]} */
  const phases = [];
  const end = job.finishedAt ? instant(job.finishedAt) : now();
  let at = instant(job.createdAt);
  /** @param {string} name @param {string} tone @param {number} to */
  const until = (name, tone, to) => {
    if (to > at) phases.push({ name, tone, from: at, to });
    at = Math.max(at, to);
  };
  if (job.notBefore) until('Delayed', 'quiet', Math.min(instant(job.notBefore), end));
  for (const attempt of job.history ?? []) {
    if (attempt.podCreatedAt && attempt.podReadyAt) {
      until('Waiting', 'warn', instant(attempt.podCreatedAt));
      until('Pod start', 'three', instant(attempt.podReadyAt));
    }
    until('Waiting', 'warn', instant(attempt.startedAt));
    const tone = attempt.error ? 'bad' : attempt.finishedAt ? 'good' : 'busy';
    until('Running', tone, attempt.finishedAt ? instant(attempt.finishedAt) : Math.max(end, at + 1e-6));
  }
  until('Waiting', 'warn', end);
  return phases;
}

/** @param {Job} job */
export function timeline(job) {
  const phases = phasesOf(job);
  const [first, last] = [phases[0]?.from, phases.at(-1)?.to];
  if (!last || job.cached && last - first < 1e-4) return h('p', { class: 'empty' }, 'It ended as it was submitted.');
  const percent = (/** @type {number} */ seconds) => (99.6 * seconds) / (last - first);
  return h('div', { class: 'timeline' },
    phases.map(({ name, tone, from, to }) => h('div', {},
      h('span', {}, name),
      svg('svg', { 'aria-hidden': 'true' }, svg('rect', { class: `fill ${tone}`, x: `${percent(from - first)}%`, width: `${percent(to - from) + 0.4}%`, height: '100%', rx: 2 })),
      h('span', { class: 'number' }, span(to - from)))),
    h('div', { class: 'total' }, h('span', {}, 'In all'), h('span'), h('span', { class: 'number' }, span(last - first))));
}
