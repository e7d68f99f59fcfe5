// Charts of the window's steps. Each is an SVG that is stretched to its box, with one unit for a step.

import { h, svg } from './dom.js';
import { timeOfDay } from './format.js';
import { stepTimes } from './rows.js';

/** The least of 1, 2 and 5 times a power of ten that is not below n. @param {number} n */
function ceiling(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * ([1, 2, 5].find((factor) => factor * power >= n) ?? 10);
}

/** @param {Series[]} series @param {boolean} stacked */
function highest(series, stacked) {
  const at = (/** @type {number} */ i) => series.map((s) => s.values[i] ?? 0);
  return Math.max(0, ...stepTimes().map((_, i) => (stacked ? at(i).reduce((a, b) => a + b, 0) : Math.max(0, ...at(i)))));
}

/** @param {Series[]} series @param {number} top */
function bars(series, top) {
  const base = stepTimes().map(() => 100);
  return series.map(({ tone, values }) => svg('path', {
    class: `fill ${tone}`,
    d: values.map((value, i) => {
      if (!value) return '';
      const height = Math.max(1, (100 * value) / top);
      base[i] -= height;
      return `M${i} ${base[i].toFixed(1)}h1v${height.toFixed(1)}h-1z`;
    }).join(''),
  }));
}

/** A line has a gap where a step has no value. @param {Series[]} series @param {number} top */
function lines(series, top) {
  return series.map(({ tone, values }) => svg('path', {
    class: `line ${tone}`,
    d: values.map((value, i) => {
      if (value === undefined) return '';
      return `${values[i - 1] === undefined ? 'M' : 'L'}${i + 0.5} ${(100 - (100 * value) / top).toFixed(1)}h0`;
    }).join(''),
  }));
}

/** @param {string} label @param {Child[]} content */
const canvas = (label, ...content) =>
  svg('svg', { viewBox: `0 0 ${stepTimes().length} 100`, preserveAspectRatio: 'none', role: 'img', 'aria-label': label }, content);

/** @param {'bars' | 'lines'} kind @param {Series[]} series */
export function sparkline(kind, series) {
  const top = highest(series, kind === 'bars');
  return h('span', { class: 'spark' }, top > 0 && canvas(series[0].name, (kind === 'bars' ? bars : lines)(series, top)));
}

/** @param {string} title @param {Child} figure @param {'bars' | 'lines'} kind @param {Series[]} series @param {(n: number) => string} format */
export function chart(title, figure, kind, series, format) {
  const most = highest(series, kind === 'bars');
  const top = ceiling(most || 1);
  const readings = stepTimes().map((time, i) => svg('rect', { x: i, width: 1, height: 100 }, svg('title', {},
    [timeOfDay(time), ...series.flatMap(({ name, values: { [i]: value } }) => (value === undefined ? [] : [`${name}: ${format(value)}`]))].join('\n'))));
  return h('figure', {},
    h('figcaption', {}, h('span', {}, title), h('strong', {}, figure)),
    h('div', { class: 'plot' }, h('span', { class: 'top' }, most > 0 && format(top)), canvas(title, (kind === 'bars' ? bars : lines)(series, top), readings)),
    h('div', { class: 'axis' }, h('span', {}, timeOfDay(stepTimes()[0])), h('span', {}, 'now')),
    h('div', { class: 'legend' }, series.map(({ name, tone }) => h('span', { title: name }, h('i', { class: tone }), name))));
}
