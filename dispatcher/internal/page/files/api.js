// The HTTP API, called with the user's token. That lasts as long as the tab, and is never in an address or a cookie.

const tokenKey = 'fnfleet-token';

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(tokenKey) !== null;

/** @param {string} token is empty to forget it */
export function setToken(token) {
  if (token) sessionStorage.setItem(tokenKey, token);
  else sessionStorage.removeItem(tokenKey);
}

/** @typedef {Record<string, string | null | undefined>} Query */

/** Leaves out what is empty. @param {Query} query */
export function encode(query) {
  const text = String(new URLSearchParams(Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []))));
  return text && `?${text}`;
}

/** @param {string} method @param {string} path @param {Query} query @param {BodyInit} [body] */
export async function send(method, path, query = {}, body) {
  const token = sessionStorage.getItem(tokenKey);
  const response = await fetch(`../v1/${path}${encode(query)}`, {
    method, body, cache: 'no-store', signal: AbortSignal.timeout(90_000), headers: token ? { Authorization: `Bearer ${token}` } : {},
  }).catch(() => {
    throw new Refusal(0, 'The dispatcher does not answer');
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => undefined);
  throw new Refusal(response.status, answer?.error?.message ?? `The answer has the status ${response.status}`);
}

/** @param {string} path @param {Query} [query] */
export const get = async (path, query) => (await send('GET', path, query)).json();

/** @param {string} path @param {Query} [query] @param {BodyInit} [body] */
export const post = async (path, query, body) => (await send('POST', path, query, body)).json();

/** @param {string} id */
export const jobPath = (id) => `jobs/${encodeURIComponent(id)}`;
