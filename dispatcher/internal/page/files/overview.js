// All functions, the least healthy first.

import { chart, sparkline } from './charts.js';
import { h } from './dom.js';
import { count, rate, share, span } from './format.js';
import { healthOf, lastFailure } from './health.js';
import { badge, functionLink, redraw, section, table } from './parts.js';
import { backlogs, ended, lately, rateOf, rates, readStats, rowsOf, sum } from './rows.js';

/** These bound the rows that are drawn, the failures that are looked up, and the lines of a chart. */
const [mostRows, mostQuotes, mostLines] = [200, 8, 4];
const palette = ['one', 'two', 'three', 'four', 'five', 'six', 'seven', 'eight'];
/** A function keeps its colour in every chart, unless another in the chart has it. @type {Map<string, string>} */
const colours = new Map();

/** @param {Row} row */
const p95Of = (row) => lately(row)?.run?.p95 ?? 0;

/** @type {Record<string, (row: Row) => number>} */
const orders = {
  Function: () => 0,
  Backlog: (row) => row.fn?.backlog ?? 0,
  Rate: rateOf,
  'Run p95': p95Of,
  Failed: (row) => row.stats?.total.failed ?? 0,
};

/** @returns {View} */
export function overview() {
  let [filter, order] = ['', 'Function'];
  /** @param {string} name */
  const heading = (name) => h('button', {
    type: 'button', class: 'sort', 'aria-pressed': String(order === name), onclick: () => { order = name; redraw(); },
  }, name);
  const search = () => h('input', {
    type: 'search', placeholder: 'Filter by name', 'aria-label': 'Filter by name',
    oninput: (event) => { filter = /** @type {HTMLInputElement} */ (event.target).value.trim(); redraw(); },
  });

  return async ({ fleet }) => {
    await readStats();
    const all = rowsOf(fleet);
    const rows = all.filter((row) => row.name.includes(filter)).map((row) => ({ ...row, health: healthOf(row) }))
      .sort((a, b) => orders[order](b) - orders[order](a) || a.health.rank - b.health.rank || a.name.localeCompare(b.name));
    const failing = rows.filter((row) => row.health.word === 'failing').slice(0, mostQuotes);
    const quotes = new Map(await Promise.all(failing.map(async ({ name }) => /** @type {const} */ ([name, await lastFailure(name)]))));
    return [
      charts(all),
      section('Functions', search(),
        table([heading('Function'), heading('Backlog'), heading('Rate'), heading('Run p95'), heading('Failed'), '#Running', '#Pods'],
          rows.slice(0, mostRows).map((row) => cells(row, row.health, quotes.get(row.name))), 'No function has such a name.'),
        rows.length > mostRows && h('p', { class: 'empty' }, `${count(rows.length - mostRows)} more are not shown. Filter by name to find one.`)),
    ];
  };
}

/** @param {Row[]} rows @param {(row: Row) => number} weight @param {(row: Row) => Series['values']} values @returns {Series[]} */
function heaviest(rows, weight, values) {
  const chosen = rows.filter((row) => weight(row) > 0).sort((a, b) => weight(b) - weight(a)).slice(0, mostLines);
  const taken = new Set();
  return chosen.sort((a, b) => a.name.localeCompare(b.name)).map((row) => {
    const own = colours.get(row.name) ?? palette[colours.size % palette.length];
    const tone = [own, ...palette].find((colour) => !taken.has(colour)) ?? own;
    colours.set(row.name, own);
    taken.add(tone);
    return { name: row.name, tone, values: values(row) };
  });
}

/** @param {Row[]} rows */
function charts(rows) {
  const [failed, jobs] = [sum(rows, (row) => row.stats?.total.failed), sum(rows, (row) => ended(row.stats?.total))];
  const slowest = Math.max(0, ...rows.map(p95Of));
  return h('div', { class: 'charts' },
    chart('Backlog', count(sum(rows, (row) => row.fn?.backlog)), 'bars',
      heaviest(rows, (row) => Math.max(row.stats?.total.backlog ?? 0, row.fn?.backlog ?? 0), (row) => backlogs([row])), count),
    chart('Rate', rate(sum(rows, rateOf)), 'bars', outcomes(rows), rate),
    chart('Slowest runs, p95', slowest > 0 && span(slowest), 'lines',
      heaviest(rows, (row) => row.stats?.total.run?.p95 ?? 0, (row) => row.steps.map((step) => step?.run?.p95)), span),
    chart('Failures', failed > 0 ? `${count(failed)} (${share(failed, jobs)})` : '0', 'bars',
      heaviest(rows, (row) => row.stats?.total.failed ?? 0, (row) => rates([row], (t) => t.failed)), rate));
}

/** @param {Row[]} rows @returns {Series[]} */
export function outcomes(rows) {
  return [
    { name: 'succeeded', tone: 'good', values: rates(rows, (t) => t.succeeded) },
    { name: 'failed', tone: 'bad', values: rates(rows, (t) => t.failed) },
    { name: 'cancelled', tone: 'quiet', values: rates(rows, (t) => t.cancelled) },
  ];
}

/** @param {Row} row @param {import('./health.js').Health} health @param {Child} quote @returns {Child[]} */
function cells(row, health, quote) {
  const { fn, stats } = row;
  /** @param {number | undefined} n @param {(n: number) => string} format @param {'bars' | 'lines'} kind @param {Series} series */
  const trend = (n, format, kind, series) => h('div', { class: 'trend' }, h('span', {}, n ? format(n) : '–'), sparkline(kind, [series]));
  return [
    h('div', { class: 'subject' }, badge(health.word, health.tone),
      h('div', {}, functionLink(row.name), health.why && h('p', { class: 'why' }, health.why, quote))),
    trend(fn?.backlog, count, 'bars', { name: 'Backlog', tone: 'warn', values: backlogs([row]) }),
    trend(rateOf(row), rate, 'bars', { name: 'Rate', tone: 'busy', values: rates([row], ended) }),
    trend(p95Of(row), span, 'lines', { name: 'Run p95', tone: 'busy', values: row.steps.map((step) => step?.run?.p95) }),
    trend(stats?.total.failed, count, 'bars', { name: 'Failures', tone: 'bad', values: rates([row], (t) => t.failed) }),
    fn?.running || '–',
    fn?.readyPods ? `${fn.readyPods} of ${fn.maxPods}` : '–',
  ];
}
