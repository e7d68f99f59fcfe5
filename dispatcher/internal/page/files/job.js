// One job: its timeline, its attempts, its log and its output.

import { get, jobPath, send } from './api.js';
import { h } from './dom.js';
import { date, instant, now, size, span, uncoloured } from './format.js';
import { jobButton } from './jobs.js';
import { address, badge, button, facts, functionLink, jobLink, section, table } from './parts.js';
import { timeline } from './timeline.js';

/** An output of more bytes is only offered as a file. */
const mostShown = 256 << 10;

/** @returns {View} */
export function jobView() {
  /** @type {ReturnType<typeof jobDetail> | undefined} */
  let detail;
  return ({ query }) => (detail ??= jobDetail(query.get('id') ?? '', false))();
}

/**
 * An output may hold credentials, so unless it is the user's own, it is shown only when asked for.
 * @param {string} id @param {boolean} isOwn @returns {() => Promise<Child>}
 */
export function jobDetail(id, isOwn) {
  /** @type {Job | undefined} */
  let job;
  /** @type {string | undefined} */
  let output;
  const fetchOutput = () => send('GET', `${jobPath(id)}/output`, { partial: 'true' });
  const showOutput = async () => { output = await (await fetchOutput()).text(); };
  const saveOutput = async () => {
    const href = URL.createObjectURL(await (await fetchOutput()).blob());
    /** @type {HTMLElement} */ (h('a', { href, download: `${id}.out` })).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };

  return async () => {
    // The first request for the user's own job waits a moment, so that a quick one is shown as it has ended.
    job = /** @type {Job} */ (await get(jobPath(id), { wait: isOwn && !job ? '1s' : '' }));
    const fits = job.outputSize <= mostShown;
    const hasOutput = job.outputSize > 0 && !job.outputExpired;
    if (isOwn && hasOutput && fits && output === undefined) await showOutput();
    // The record has only the log of the last attempt, and only once that has ended.
    const printed = job.history && !job.outputExpired && (!job.log || job.history.length > 1);
    const log = printed ? await send('GET', `${jobPath(id)}/log`).then((response) => response.text(), () => job?.log) : job.log;
    return [
      h('div', { class: 'heading' }, h('h1', {}, 'Job of ', functionLink(job.function)), badge(job.state),
        h('div', { class: 'actions' }, jobButton(job, (retry) => { location.hash = address('job', { id: retry.id }); }), job.finishedAt && deleteButton(job))),
      job.error && h('p', { class: `notice ${job.finishedAt ? 'bad' : 'warn'}` }, h('strong', {}, job.error.reason), ' ', job.error.message),
      job.outputExpired && h('p', { class: 'notice warn' }, 'Its output, log and input have expired. Its outcome is kept for its idempotency key.'),
      hasOutput && section(job.error ? 'What it printed before it failed' : 'Output',
        h('div', { class: 'actions' }, size(job.outputSize), fits && output === undefined && button('Show', showOutput), button('Download', saveOutput)),
        output !== undefined && h('pre', { id: 'output' }, output)),
      job.results && section('Results', null, table(['Severity', 'Message', 'Resource', 'File'],
        job.results.map((r) => [badge(r.severity ?? 'info', r.severity === 'error' ? 'bad' : 'quiet'), r.message, r.resource, r.file]), '')),
      section('Timeline', null, timeline(job)),
      section('Log', null, log ? h('pre', { id: 'log' }, uncoloured(log))
        : h('p', { class: 'empty' }, job.finishedAt ? 'The job has no log.' : 'The job has printed nothing yet.')),
      section('Attempts', null, attempts(job)),
      job.callback && section('Callback', null, deliveries(job)),
      about(job),
    ];
  };
}

/** @param {Job} job */
function deleteButton(job) {
  return button('Delete', async () => {
    await send('DELETE', jobPath(job.id));
    location.hash = address('jobs', { function: job.function });
    return `The job ${job.id} is deleted.`;
  }, `Delete the job ${job.id} of ${job.function}, with its input, output and log? That is final.`);
}

/** @param {Job} job */
function attempts(job) {
  return table(['Began', 'Pod', 'Worker', '#Ran', 'Outcome'], (job.history ?? []).map((a) => [
    date(a.startedAt), a.pod, a.worker, span((a.finishedAt ? instant(a.finishedAt) : now()) - instant(a.startedAt)),
    a.error ? [badge(a.error.reason, 'bad'), ' ', a.error.message] : badge(job.state),
  ]), job.cached ? 'It has the outcome of another job with the same input.' : 'No worker has taken it.');
}

/** @param {Job} job */
function deliveries(job) {
  return table(['Sent', '#Took', 'Outcome'], (job.deliveries ?? []).map((d) => [
    date(d.startedAt), span(instant(d.finishedAt) - instant(d.startedAt)), d.error ? [badge('failed'), ' ', d.error] : badge('succeeded'),
  ]), 'It has not been sent yet.');
}

/** @param {Job} job */
function about(job) {
  return facts([
    ['Id', h('code', {}, job.id)],
    ['Owner', job.owner],
    ['Progress', job.progress && `${job.progress.done}${job.progress.total ? `/${job.progress.total}` : ''} ${job.progress.message ?? ''}`],
    ['Exit code', job.exitCode],
    ['HTTP status', job.httpStatus],
    ['Submitted', date(job.createdAt)],
    job.expiresAt ? ['Kept until', date(job.expiresAt)] : ['Deadline', date(job.deadline)],
    ['Retry of', job.retryOf && jobLink(job.retryOf)],
    ['Schedule', job.schedule],
    ['Retried as', job.retriedAs && jobLink(job.retriedAs)],
    ['Callback', job.callback && `${job.callback.receiver}, ${job.callback.state}`],
    ['Next delivery', job.callback?.nextDeliveryAt && date(job.callback.nextDeliveryAt)],
    ['Trace', job.traceId && h('code', {}, job.traceId)],
    ['Image', job.image],
    ['Built-in in place of the image', job.builtin],
  ]);
}
