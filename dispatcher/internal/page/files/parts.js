// What several views show alike.

import { encode } from './api.js';
import { h } from './dom.js';

/** @param {string} view @param {import('./api.js').Query} query */
export const address = (view, query = {}) => `#/${view}${encode(query)}`;

/** @param {string} name */
export const functionLink = (name) => h('a', { href: address('function', { name }) }, name);

/** @param {string} id */
export const jobLink = (id) => h('a', { href: address('job', { id }), class: 'id' }, id);

/** @type {Record<string, string>} */
const tones = { succeeded: 'good', ready: 'good', running: 'busy', starting: 'busy', failed: 'bad', draining: 'warn' };

/** @param {string} word @param {string} tone */
export const badge = (word, tone = tones[word] ?? 'quiet') => h('span', { class: `badge ${tone}` }, word);

/**
 * A heading that begins with # is that of a column of numbers.
 * @param {Child[]} headings @param {Child[][]} rows @param {string} whenEmpty
 */
export function table(headings, rows, whenEmpty) {
  if (rows.length === 0) return h('p', { class: 'empty' }, whenEmpty);
  const kinds = headings.map((heading) => (typeof heading === 'string' && heading.startsWith('#') ? 'number' : undefined));
  return h('div', { class: 'table' }, h('table', {},
    h('thead', {}, h('tr', {}, headings.map((heading, i) => h('th', { class: kinds[i], scope: 'col' }, kinds[i] ? String(heading).slice(1) : heading)))),
    h('tbody', {}, rows.map((row) => h('tr', {}, row.map((cell, i) => h('td', { class: kinds[i] }, cell)))))));
}

/** Leaves out those with no value. @param {[string, Child][]} pairs */
export function facts(pairs) {
  return h('dl', {}, pairs.map(([name, value]) => (value || value === 0) && h('div', {}, h('dt', {}, name), h('dd', {}, value))));
}

/** @param {string} title @param {Child} aside @param {Child[]} content */
export const section = (title, aside, ...content) => h('section', {}, h('div', { class: 'heading' }, h('h2', {}, title), aside), content);

/** Has the page draw itself now, and show a notice if there is one. @param {{text: string, tone: string}} [notice] */
export const redraw = (notice) => dispatchEvent(new CustomEvent('redraw', { detail: notice }));

/** Runs what the user has asked for, and shows what it returns or why it failed. @param {() => Promise<string | void>} work */
export async function act(work) {
  try {
    redraw({ text: (await work()) ?? '', tone: 'good' });
  } catch (error) {
    redraw({ text: error instanceof Error ? error.message : String(error), tone: 'bad' });
  }
}

/** @param {string} label @param {() => Promise<string | void>} work @param {string} [question] is asked first */
export function button(label, work, question) {
  return h('button', { type: 'button', onclick: () => (!question || confirm(question)) && act(work) }, label);
}
