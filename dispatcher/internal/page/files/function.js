// One function: its charts, why it fails, its pods and its newest jobs.

import { get, post } from './api.js';
import { chart } from './charts.js';
import { h } from './dom.js';
import { count, rate, share, size, span } from './format.js';
import { healthOf, lastFailure, reasonsOf } from './health.js';
import { jobsTable } from './jobs.js';
import { outcomes } from './overview.js';
import { address, badge, button, facts, section } from './parts.js';
import { podsTable } from './pods.js';
import { backlogs, ended, lately, rateOf, readStats, rowsOf } from './rows.js';

/** @returns {View} */
export function functionView() {
  /** It may be large, so it is read once. @type {Promise<Fleet> | undefined} */
  let defined;
  return async ({ server, fleet, query }) => {
    const name = query.get('name') ?? '';
    defined ??= get('functions', { function: name }).catch((error) => { defined = undefined; throw error; });
    const [{ jobs }, pods, definition] = await Promise.all([
      get('jobs', { function: name, pageSize: '10' }), server.administrator && get('pods', { function: name }), defined, readStats(),
    ]);
    const row = rowsOf(fleet).find((r) => r.name === name) ?? (jobs.length > 0 && { name, steps: [] });
    if (!row) return h('p', { class: 'empty' }, `No function ${name} is defined or has jobs, or you may not use it.`);

    const [health, manifest] = [healthOf(row), definition.functions[0]?.manifest];
    return [
      h('div', { class: 'heading' }, h('h1', {}, name), badge(health.word, health.tone),
        h('div', { class: 'actions' }, server.administrator && pauseButton(row), h('a', { class: 'button', href: address('try', { function: name }) }, 'Try it'))),
      h('p', { class: 'why' }, health.why, health.word === 'failing' && await lastFailure(name)),
      row.fn?.release?.message && h('p', { class: 'why' }, `Release: ${row.fn.release.message}`),
      charts(row),
      summary(row),
      section('Newest jobs', h('a', { href: address('jobs', { function: name }) }, 'All its jobs'), jobsTable(jobs)),
      pods && section('Pods', null, podsTable(pods.pods)),
      manifest && h('details', {}, h('summary', {}, 'Definition'), h('pre', {}, JSON.stringify(manifest, null, 2))),
    ];
  };
}

/** @param {Row} row */
function pauseButton({ name, fn }) {
  const [label, route, notice] = fn?.pause ? ['Resume', 'resume', `${name} is resumed.`] : ['Pause', 'pause', `${name} is paused. Its jobs wait, and those that run finish.`];
  return button(label, () => post(route, { function: name }).then(() => notice));
}

/** @param {Row} row */
function charts(row) {
  /** @param {string} title @param {'wait' | 'run'} part */
  const latency = (title, part) => {
    const present = lately(row)?.[part];
    return chart(title, present && span(present.p95), 'lines', [
      { name: 'p95', tone: 'two', values: row.steps.map((step) => step?.[part]?.p95) },
      { name: 'median', tone: 'one', values: row.steps.map((step) => step?.[part]?.p50) },
    ], span);
  };
  return h('div', { class: 'charts' },
    chart('Backlog', count(row.fn?.backlog ?? 0), 'bars', [{ name: 'jobs that are due', tone: 'warn', values: backlogs([row]) }], count),
    chart('Rate', rate(rateOf(row)), 'bars', outcomes([row]), rate),
    latency('Waiting', 'wait'), latency('Running', 'run'));
}

/** @param {Row} row */
function summary({ name, fn, stats }) {
  const total = stats?.total;
  return facts([
    ['Failed in ten minutes', total?.failed ? reasonsOf(total).map(([reason, n]) =>
      h('a', { class: 'line', href: address('jobs', { function: name, state: 'failed', reason }) }, `${count(n)} ${reason}`)) : 'none'],
    ['Queued', fn && count(fn.queued)],
    ['Running', fn && count(fn.running)],
    ['Ready pods', fn?.maxPods ? `${fn.readyPods} of ${fn.maxPods}, each for ${fn.concurrency} at once` : ''],
    ['Pod starts', total?.podStart && `${count(total.podStart.count)}, in ${span(total.podStart.p50)}`],
    ['From the cache', total?.cached ? share(total.cached, ended(total)) : ''],
    ['Inputs and results', fn?.space && `${size(fn.space.bytes)} of ${size(fn.space.maxBytes)}`],
    ['Failures kept', fn?.space?.failedBytes ? `${size(fn.space.failedBytes)} of ${size(fn.space.failedBudget)}` : ''],
    ['Protocol', fn?.protocol],
    ['Revision', fn?.release && String(fn.release.revision)],
    ['Build', fn?.build?.phase],
    ['Image', fn?.image],
    ['Defined by', fn?.source],
  ]);
}
