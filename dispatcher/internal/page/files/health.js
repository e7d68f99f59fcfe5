// Says how a function is doing, and why.

import { get, jobPath } from './api.js';
import { h } from './dom.js';
import { age, count, counted, span } from './format.js';
import { address } from './parts.js';
import { ended, lately } from './rows.js';

/** A function is failing from this share of its jobs, and behind once a job has waited so many seconds. */
const failingShare = 0.05;
const behindSeconds = 3;
/** It is slower once its last minute takes so many times its usual, and so many seconds more. */
const slowerFactor = 2;
const slowerSeconds = 0.05;

/** @typedef {{rank: number, word: string, tone: string, why?: string}} Health the lowest rank is the gravest */

/** @param {Row} row @param {Fleet} fleet @returns {Health} */
export function healthOf(row, fleet) {
  const { fn } = row;
  const tally = lately(row);
  if (fn?.pause) {
    const by = fn.pause.by ? ` by ${fn.pause.by}` : '';
    return { rank: 4, word: 'paused', tone: 'warn', why: `Paused${by} ${age(fn.pause.since)} ago, with ${counted(fn.queued, 'job')} waiting.` };
  }
  if (fn?.problem?.reason === 'Building') return { rank: 5, word: 'building', tone: 'busy', why: fn.problem.message };
  if (fn?.problem) return { rank: 0, word: 'broken', tone: 'bad', why: `${fn.problem.reason}: ${fn.problem.message}` };

  const behind = fn && (fn.backlogAgeSeconds ?? 0) >= behindSeconds ? whyBehind(fn, fleet) : '';
  if (tally?.failed && tally.failed >= failingShare * ended(tally)) {
    const when = tally === row.stats?.recent ? 'the last minute' : 'ten minutes';
    const why = `${count(tally.failed)} of ${counted(ended(tally), 'job')} failed in ${when}: ${reasonsOf(tally).map(([reason]) => reason).join(', ')}. ${behind}`;
    return { rank: 1, word: 'failing', tone: 'bad', why };
  }
  if (behind) return { rank: 2, word: 'behind', tone: 'warn', why: behind };
  const slower = whySlower(row);
  if (slower) return { rank: 3, word: 'slower', tone: 'warn', why: slower };
  return row.stats || fn?.running || fn?.queued ? { rank: 6, word: 'healthy', tone: 'good' } : { rank: 7, word: 'idle', tone: 'quiet' };
}

/** The commonest first. @param {Tally | undefined} tally */
export const reasonsOf = (tally) => Object.entries(tally?.reasons ?? {}).sort((a, b) => b[1] - a[1]);

/** @param {Fn} fn @param {Fleet} fleet */
function whyBehind(fn, fleet) {
  const waiting = `The first of ${counted(fn.backlog, 'job')} has waited ${span(fn.backlogAgeSeconds ?? 0)}`;
  if (fleet.workers === 0) return `${waiting}, as no worker runs.`;
  if (fn.readyPods < fn.maxPods) return `${waiting}, with ${fn.readyPods} of its ${counted(fn.maxPods, 'pod')} ready.`;
  // Between two jobs a slot is free for a moment.
  if (2 * fn.running < fn.maxPods * fn.concurrency) return `${waiting}, though pods have free slots; add workers.`;
  return `${waiting}. All ${counted(fn.maxPods * fn.concurrency, 'slot')} are in use; raise pods.max or pods.concurrency.`;
}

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
  const said = job?.results?.find((result) => result.severity === 'error')?.message ?? job?.log?.trimEnd().split('\n').at(-1);
  return job && h('a', { class: 'quote', href: address('job', { id: job.id }) }, job.error?.message, said && [': ', h('code', {}, said.slice(0, 200))]);
}

export const forgetFailures = () => lastFailures.clear();
