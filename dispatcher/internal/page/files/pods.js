// Pods, and who holds their slots.

import { get } from './api.js';
import { h } from './dom.js';
import { age, count } from './format.js';
import { badge, functionLink, jobLink, table } from './parts.js';

const mostLeases = 8;

/** @returns {View} */
export const podsView = () => async () => [h('div', { class: 'heading' }, h('h1', {}, 'Pods')), podsTable((await get('pods')).pods)];

/** @param {Pod[]} pods */
export function podsTable(pods) {
  return table(['Pod', 'Function', 'State', 'Leases', '#Calls', '#Age', 'Address'], pods.map((pod) => [
    pod.name, functionLink(pod.function), badge(pod.state), leases(pod), count(pod.calls), age(pod.createdAt),
    pod.address ?? (pod.state === 'ready' && 'inside the workers'),
  ]), 'There is no pod. A job starts one.');
}

/** @param {Pod} pod @returns {Child} */
function leases(pod) {
  const shown = (pod.held ?? []).slice(0, mostLeases);
  return [
    pod.idleSince && h('span', { class: 'faint' }, `idle for ${age(pod.idleSince)}`),
    shown.map((lease) => h('div', {}, jobLink(lease.job), h('span', { class: 'faint' }, lease.since && ` for ${age(lease.since)}`, lease.worker && ` on ${lease.worker}`))),
    pod.leases > shown.length && h('span', { class: 'faint' }, `${count(pod.leases - shown.length)} more`),
  ];
}
