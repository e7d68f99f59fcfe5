// Asks for a caller's token.

import { hasToken } from './api.js';
import { h } from './dom.js';

/** @param {string} refusal @param {(token: string) => void} use */
export function signIn(refusal, use) {
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    use(String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get('token')).trim());
  };
  return h('form', { class: 'signin', onsubmit: submit },
    h('h1', {}, 'Sign in'),
    h('p', {}, 'This fleet admits only listed callers. Your token stays in this tab, until you close it or sign out.'),
    h('label', {}, 'Token', h('input', { type: 'password', name: 'token', required: true, autocomplete: 'off', pattern: '\\s*[!-~]+\\s*', title: 'One word, in ASCII' })),
    h('button', { class: 'primary' }, 'Sign in'),
    hasToken() && h('p', { class: 'notice bad' }, refusal));
}
