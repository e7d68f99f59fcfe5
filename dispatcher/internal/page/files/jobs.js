// Jobs, by function and state.

import { get, jobPath, post } from './api.js';
import { h } from './dom.js';
import { age, counted, date, instant, now, span } from './format.js';
import { address, badge, button, functionLink, jobLink, table } from './parts.js';

const states = ['', 'queued', 'running', 'succeeded', 'failed', 'cancelled'];

/** @returns {View} */
export function jobsView() {
  return async ({ fleet, query }) => {
    const filter = { function: query.get('function'), state: query.get('state'), reason: query.get('reason') };
    /** @type {{jobs: Job[], nextPageToken?: string}} */
    const { jobs, nextPageToken } = await get('jobs', { ...filter, pageSize: '50', pageToken: query.get('after') });
    const names = new Set(['', filter.function ?? '', ...fleet.functions.map((f) => f.name)].sort());
    return [
      h('div', { class: 'heading' }, h('h1', {}, 'Jobs'),
        h('nav', { class: 'tabs', 'aria-label': 'State' }, states.map((state) =>
          h('a', { href: address('jobs', { function: filter.function, state }), 'aria-current': state === (filter.state ?? '') && 'true' }, state || 'all'))),
        h('select', {
          'aria-label': 'Function',
          onchange: (event) => { location.hash = address('jobs', { ...filter, function: /** @type {HTMLSelectElement} */ (event.target).value }); },
        }, [...names].map((name) => h('option', { value: name, selected: name === (filter.function ?? '') }, name || 'All functions'))),
        filter.reason && h('a', { class: 'badge bad', title: 'Show every reason', href: address('jobs', { ...filter, reason: '' }) }, `${filter.reason} ×`),
        h('div', { class: 'actions' }, filter.state === 'failed' && jobs.length > 0 && retryAllButton(filter), finder())),
      jobsTable(jobs),
      h('div', { class: 'pages' },
        query.has('after') && h('a', { href: address('jobs', filter) }, 'Newest'),
        nextPageToken && h('a', { href: address('jobs', { ...filter, after: nextPageToken }) }, 'Older')),
    ];
  };
}

function finder() {
  return h('form', {
    onsubmit: (event) => {
      event.preventDefault();
      location.hash = address('job', { id: String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get('id')).trim() });
    },
  }, h('input', { type: 'search', name: 'id', required: true, placeholder: 'Go to a job by its id', 'aria-label': 'Go to a job by its id' }));
}

/** @param {{function: string | null, reason: string | null}} filter */
function retryAllButton({ function: name, reason }) {
  return button('Retry all', async () => {
    let [retried, skipped, pageToken] = [0, 0, ''];
    do {
      const page = await post('retry', { function: name, reason, all: 'true', pageToken });
      [retried, skipped, pageToken] = [retried + page.jobs.length, skipped + page.skipped, page.nextPageToken];
      if (page.refusals.length > 0) throw new Error(`Retried ${counted(retried, 'job')}, and stopped: ${page.refusals[0].error.message}`);
    } while (pageToken);
    return `Retried ${counted(retried, 'job')}.${skipped ? ` Skipped ${skipped} whose input was not kept, such as synchronous calls.` : ''}`;
  }, `Retry every failed job of ${name ?? 'all functions'}${reason ? ` with the reason ${reason}` : ''}?`);
}

/** The button that a job's state allows, if any. @param {Job} job @param {(retry: Job) => void} [onRetry] */
export function jobButton(job, onRetry) {
  if (!job.finishedAt) {
    return button('Cancel', async () => {
      const { state } = await post(`${jobPath(job.id)}/cancel`);
      return `The job ${job.id} ${state === 'cancelled' ? 'is' : 'had already'} ${state}.`;
    }, `Cancel the job ${job.id} of ${job.function}? That is final.`);
  }
  return job.retryable && button('Retry', async () => {
    const retry = await post(`${jobPath(job.id)}/retry`);
    onRetry?.(retry);
    return `The job is retried as ${retry.id}.`;
  });
}

/** @param {Job[]} jobs */
export function jobsTable(jobs) {
  return table(['Job', 'Function', 'State', '#Attempts', '#Waited', '#Ran', '#Age', 'Why', ''], jobs.map((job) => {
    const end = job.finishedAt ? instant(job.finishedAt) : now();
    const started = job.startedAt && job.state !== 'queued' ? instant(job.startedAt) : undefined;
    const waited = (started ?? end) - instant(job.notBefore ?? job.createdAt);
    const why = job.error?.message ?? (job.cached ? 'from the cache' : !job.finishedAt && waited < 0 && `due in ${span(-waited)}`);
    return [
      jobLink(job.id), functionLink(job.function), badge(job.state), job.attempts, waited < 0 ? '–' : span(waited), started ? span(end - started) : '–',
      h('span', { title: date(job.createdAt) }, age(job.createdAt)),
      h('span', { class: 'clipped', title: why }, why),
      job.retriedAs ? h('a', { href: address('job', { id: job.retriedAs }) }, 'retried') : jobButton(job),
    ];
  }), 'No such job is kept.');
}
