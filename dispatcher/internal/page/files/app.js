// Draws the view that the address names, and redraws it periodically.

import { get, hasToken, Refusal, setToken } from './api.js';
import { h, patch } from './dom.js';
import { timeOfDay } from './format.js';
import { functionView } from './function.js';
import { forgetFailures } from './health.js';
import { jobView } from './job.js';
import { jobsView } from './jobs.js';
import { overview } from './overview.js';
import { address } from './parts.js';
import { podsView } from './pods.js';
import { forget, readStats, stepTimes } from './rows.js';
import { signIn } from './signin.js';
import { tryView } from './try.js';
import { workersView } from './workers.js';

const pauseMillis = 2000;
const noticeMillis = 10_000;

/** By the first word of the address. @type {Map<string, {tab: string, open: () => View}>} */
const views = new Map([
  ['', { tab: 'Functions', open: overview }], ['function', { tab: 'Functions', open: functionView }],
  ['jobs', { tab: 'Jobs', open: jobsView }], ['job', { tab: 'Jobs', open: jobView }],
  ['pods', { tab: 'Pods', open: podsView }], ['workers', { tab: 'Workers', open: workersView }], ['try', { tab: 'Try', open: tryView }],
]);

const [header, notices, main] = ['header', 'notices', 'main'].map((id) => /** @type {HTMLElement} */ (document.getElementById(id)));

/** @type {{tab: string, view: View, query: URLSearchParams, opened?: boolean, drawnAt?: number}} */
let place;
/** @type {Server | undefined} */
let server;
/** @type {{text: string, tone: string, until: number} | undefined} */
let notice;
let [live, lastDraw, timer] = [true, 0, 0];

function navigate() {
  const [, name, query] = /^#?\/?([^?]*)(.*)$/s.exec(location.hash) ?? [];
  const { tab, open } = views.get(name) ?? { tab: 'Functions', open: overview };
  place = { tab, view: open(), query: new URLSearchParams(query) };
  draw();
}

/** @param {string} token */
function useToken(token) {
  setToken(token);
  [server, notice] = [undefined, undefined];
  forget();
  forgetFailures();
  navigate();
}

/** A list must not move under a button that is about to be pressed, or under text that is being copied. */
const isInUse = () => main.querySelector('td button:hover') !== null || getSelection()?.isCollapsed === false;

function tick() {
  if (live && !document.hidden && !isInUse()) draw();
  else timer = setTimeout(tick, pauseMillis / 4);
}

async function draw() {
  clearTimeout(timer);
  const [thisDraw, here] = [++lastDraw, place];
  /** @type {Child} */
  let content;
  /** @type {string[]} */
  let faults = [];
  try {
    const [known, fleet] = await Promise.all([get('server'), get('functions', { manifests: 'false' }), stepTimes().length === 0 && readStats()]);
    [server, faults] = [known, faultsOf(fleet)];
    content = await here.view({ server: known, fleet, query: here.query });
    here.drawnAt = Date.now();
  } catch (error) {
    if (!(error instanceof Refusal)) reportError(error);
    const [status, message] = error instanceof Refusal ? [error.status, error.message] : [0, String(error)];
    if (status === 401) [server, content] = [undefined, signIn(message, useToken)];
    else if (!here.drawnAt) content = h('p', { class: 'notice bad' }, message);
    else faults = [`${message}. This is as it was at ${timeOfDay(here.drawnAt / 1000)}.`];
  }
  if (thisDraw !== lastDraw) return;

  // A new view starts empty, so that it does not inherit what was typed into the last one.
  if (!here.opened) main.replaceChildren();
  here.opened = true;
  if (content) patch(main, content);
  main.classList.toggle('stale', !content);
  drawFrame(faults);
  timer = setTimeout(tick, pauseMillis);
}

/** @param {Fleet} fleet */
function faultsOf(fleet) {
  return [
    ...(fleet.redisFaults ?? []),
    ...(fleet.accessFaults ?? []),
    ...(fleet.workers === 0 ? ['No worker is running, so jobs only wait. Start one with fnfleet worker.'] : []),
    ...(fleet.keylessWorkers ? [`${fleet.keylessWorkers} of the workers cannot run sealed jobs. Give them the dispatcher's --seal-keys.`] : []),
  ];
}

/** @param {string[]} faults */
function drawFrame(faults) {
  document.title = `${place.tab} · fnfleet`;
  const tabs = server ? ['', 'jobs', ...(server.administrator ? ['pods', 'workers'] : []), 'try'] : [];
  patch(header, [
    h('a', { class: 'brand', href: address('') }, h('img', { src: 'icon.svg', alt: '' }), 'fnfleet'),
    h('nav', {}, tabs.map((name) => h('a', { href: address(name), 'aria-current': views.get(name)?.tab === place.tab && 'page' }, views.get(name)?.tab))),
    server && h('div', { class: 'actions' },
      h('span', { class: 'faint', title: `Version ${server.version}` }, `Fleet ${server.fleet}`, server.caller && `, as ${server.caller}`),
      h('a', { href: '../openapi.json' }, 'API'),
      h('button', { type: 'button', class: 'live', 'aria-pressed': String(live), onclick: () => { live = !live; draw(); } }, live ? 'Live' : 'Frozen'),
      hasToken() && h('button', { type: 'button', onclick: () => useToken('') }, 'Sign out')),
  ]);
  patch(notices, [
    faults.map((fault) => h('p', { class: 'notice bad' }, fault)),
    notice?.text && Date.now() < notice.until && h('p', { class: `notice toast ${notice.tone}` }, notice.text),
  ]);
}

addEventListener('redraw', (event) => {
  const { detail } = /** @type {CustomEvent} */ (event);
  if (detail) notice = { ...detail, until: Date.now() + noticeMillis };
  draw();
});
addEventListener('hashchange', () => {
  scrollTo(0, 0);
  navigate();
});
navigate();
