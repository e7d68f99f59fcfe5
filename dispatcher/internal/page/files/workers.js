// The fleet's processes.

import { get } from './api.js';
import { h } from './dom.js';
import { age, count, instant, now } from './format.js';
import { badge, section, table } from './parts.js';

/** A process reports every second. */
const silentSeconds = 4;

/** @param {Member} m */
function stateOf(m) {
  if (now() - instant(m.seenAt) > silentSeconds) return badge(`silent for ${age(m.seenAt)}`, 'bad');
  return badge(m.draining ? 'draining' : 'ready');
}

/** @returns {View} */
export const workersView = () => async () => {
  /** @type {{members: Member[]}} */
  const { members } = await get('members');
  const [workers, others] = [true, false].map((works) => members.filter((m) => m.roles.includes('worker') === works));
  return [
    h('div', { class: 'heading' }, h('h1', {}, 'Workers')),
    table(['Name', 'Roles', 'State', '#Running', '#Attempts done', '#Age', 'Backend', 'Version'],
      workers.map((m) => [m.name, m.roles.join(', '), stateOf(m), count(m.running), count(m.done), age(m.startedAt), m.backend, m.version]), 'No worker runs.'),
    others.length > 0 && section('Dispatchers and schedulers', null, table(['Name', 'Roles', 'State', '#Age', 'Backend', 'Version'],
      others.map((m) => [m.name, m.roles.join(', '), stateOf(m), age(m.startedAt), m.backend, m.version]), '')),
    !members.some((m) => m.roles.includes('scheduler')) && h('p', { class: 'notice warn' }, 'No scheduler runs, so nothing collects pods and results, or builds source.'),
  ];
};
