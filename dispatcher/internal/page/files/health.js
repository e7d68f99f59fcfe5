// Says how a function is doing, and why.

import { get, jobPath } from './api.js';
import { h } from './dom.js';
import { age, count, counted, span, uncoloured } from './format.js';
import { address } from './parts.js';
import { ended, lately } from './rows.js';

/** A function is failing from this share of its jobs. */
const failingShare = 0.05;
/** A function counts as slower once its last minute exceeds its usual time by both this factor and these seconds. */
const slowerFactor = 2;
const slowerSeconds = 0.05;

/** @typedef {{rank: number, word: string, tone: string, why?: string}} Health the lowest rank is the least healthy */

/** @param {Row} row @returns {Health} */
export function healthOf(row) {
  const { fn } = row;
  const tally = lately(row);
  const warning = fn?.space?.warning;
  const space = warning ? `${warning[0].toUpperCase()}${warning.slice(1)}.` : '';
  if (fn?.space?.jobsWait) return { rank: 0, word: 'full', tone: 'bad', why: space };
  if (fn?.pause) {
    const by = fn.pause.by ? ` by ${fn.pause.by}` : '';
    return { rank: 4, word: 'paused', tone: 'warn', why: `Paused${by} ${age(fn.pause.since)} ago, with ${counted(fn.queued, 'job')} waiting. ${space}`.trim() };
  }
  if (fn?.problem?.reason === 'Building') return { rank: 5, word: 'building', tone: 'busy', why: fn.problem.message };
  if (fn?.problem) return { rank: 0, word: 'broken', tone: 'bad', why: `${fn.problem.reason}: ${fn.problem.message}${space && `. ${space}`}` };

  const behind = fn?.behind ? `The first of ${counted(fn.backlog, 'job')} has waited ${span(fn.backlogAgeSeconds ?? 0)}, as ${fn.behind}.` : '';
  if (tally?.failed && tally.failed >= failingShare * ended(tally)) {
    const when = tally === row.stats?.recent ? 'the last minute' : 'ten minutes';
    const why = `${count(tally.failed)} of ${counted(ended(tally), 'job')} failed in ${when}: ${reasonsOf(tally).map(([reason]) => reason).join(', ')}. ${behind} ${space}`.trim();
    return { rank: 1, word: 'failing', tone: 'bad', why };
  }
  if (space) return { rank: 1, word: 'nearly full', tone: 'warn', why: `${space} ${behind}`.trim() };
  if (behind) return { rank: 2, word: 'behind', tone: 'warn', why: behind };
  const slower = whySlower(row);
  if (slower) return { rank: 3, word: 'slower', tone: 'warn', why: slower };
  return row.stats || fn?.running || fn?.queued ? { rank: 6, word: 'healthy', tone: 'good' } : { rank: 7, word: 'idle', tone: 'quiet' };
}

/** The commonest first. @param {Tally | undefined} tally */
export const reasonsOf = (tally) => Object.entries(tally?.reasons ?? {}).sort((a, b) => b[1] - a[1]);

/** @param {Row} row */
function whySlower({ stats, steps }) {
  const earlier = steps.flatMap((step) => (step?.run && stats && step.from < stats.recent.from ? [step.run.p50] : [])).sort((a, b) => a - b);
  const [usual, present] = [earlier[earlier.length >> 1], stats?.recent.run?.p50 ?? 0];
  return present > slowerFactor * usual && present > usual + slowerSeconds ? `A job runs for ${span(present)}, where it took ${span(usual)}.` : '';
}

/** @type {Map<string, {readAt: number, job?: Job}>} */
const lastFailures = new Map();

/** Quotes the newest failed job that the user may see: its message, and the last line of its log. @param {string} name */
export async function lastFailure(name) {
  let known = lastFailures.get(name);
  if (!known || Date.now() - known.readAt > 10_000) {
    /** @type {{jobs: Job[]}} */
    const { jobs: [newest] } = await get('jobs', { function: name, state: 'failed', pageSize: '1' });
    known = { readAt: Date.now(), job: newest && await get(jobPath(newest.id)).catch(() => newest) };
    lastFailures.set(name, known);
  }
  const { job } = known;
  const result = job?.results?.find(({ severity }) => severity === 'error')?.message;
  const said = result ?? uncoloured(job?.log ?? '').trimEnd().split('\n').at(-1);
  return job && h('a', { class: 'quote', href: address('job', { id: job.id }) }, job.error?.message, said && [result ? ': ' : '. Its log ends: ', h('code', {}, said.slice(0, 200))]);
}

export const forgetFailures = () => lastFailures.clear();
