// Express's request, for a function that does not bring Express.
'use strict';

const http = require('node:http');
const { isIP } = require('node:net');

const { essence, fitsType, listOf, listsTag, mediaType, negotiate, parseAccept, parseRanges } = require('./headers.cjs');

/** @typedef {(string | string[])[]} Names Given one by one, or as an array. */

/** The one route of Kyma's server. */
const ROUTE = { path: '*path' };
/** The names that `is` knows besides extensions. */
const BODY_KINDS = new Map([['multipart', 'multipart/*'], ['urlencoded', 'application/x-www-form-urlencoded']]);

/**
 * @param {string} member
 * @returns {() => never} A method that says how to get the real one.
 */
function needsExpress(member) {
  return () => {
    throw new Error(`${member} needs Express: add express 5 to package.json, and import it in the handler's file`);
  };
}

/** The application, as far as a handler can read it. Only the real one can be configured. */
const app = {
  locals: {},
  /** @type {(setting: string) => string | undefined} */
  get: (setting) => (setting === 'env' ? process.env.NODE_ENV || 'development' : undefined),
  ...Object.fromEntries(['disable', 'enable', 'engine', 'render', 'set', 'use'].map((name) => [name, needsExpress(`app.${name}`)])),
};

/** Its fields are the request's own, so they stay when the real Express takes the place of its prototype. */
class Request extends http.IncomingMessage {
  /** @type {unknown} */
  body;
  /** @type {import('node:querystring').ParsedUrlQuery} */
  query = {};
  /** @type {Record<string, unknown>} */
  params = {};
  route = ROUTE;
  originalUrl = '';
  baseUrl = '';
  /** @type {import('./response.cjs').Response | undefined} */
  res;
  /** @type {(error?: unknown) => void} */
  next = () => {};

  get app() {
    return app;
  }

  /** @returns {string} */
  get path() {
    return String(this.url).split('?', 1)[0];
  }

  /** @returns {string | undefined} */
  get host() {
    return this.headers.host;
  }

  /** @returns {string | undefined} */
  get hostname() {
    return this.host?.replace(/:\d*$/, '');
  }

  /** @returns {string[]} */
  get subdomains() {
    const { hostname = '' } = this;
    return isIP(hostname) ? [] : hostname.split('.').slice(0, -2).reverse();
  }

  // Like Express by default, these four trust no X-Forwarded header.

  /** @returns {string} */
  get protocol() {
    return 'http';
  }

  /** @returns {boolean} */
  get secure() {
    return false;
  }

  /** @returns {string | undefined} */
  get ip() {
    return this.socket.remoteAddress;
  }

  /** @returns {string[]} */
  get ips() {
    return [];
  }

  /** @returns {boolean} */
  get xhr() {
    return String(this.headers['x-requested-with']).toLowerCase() === 'xmlhttprequest';
  }

  /** @returns {boolean} Whether the caller's cache has the response as its headers now describe it. */
  get fresh() {
    const { res, headers: { 'if-none-match': tags, 'if-modified-since': since } } = this;
    if (!res || !(tags || since) || !['GET', 'HEAD', 'QUERY'].includes(String(this.method))) return false;
    if (!(res.statusCode < 300 || res.statusCode === 304) || listOf(this.headers['cache-control']).includes('no-cache')) return false;
    return tags ? listsTag(tags, res.get('ETag')) : Date.parse(String(res.get('Last-Modified'))) <= Date.parse(String(since));
  }

  /** @returns {boolean} */
  get stale() {
    return !this.fresh;
  }

  /**
   * @param {string} name
   * @returns {string | string[] | undefined}
   */
  get(name) {
    const key = name.toLowerCase();
    return key === 'referer' || key === 'referrer' ? (this.headers.referer ?? this.headers.referrer) : this.headers[key];
  }

  /**
   * @param {string} name
   * @returns {string | string[] | undefined}
   */
  header(name) {
    return this.get(name);
  }

  /**
   * @param {Names} names
   * @returns {string | false | null} The first name that fits the body's type, or that type if the name is a pattern.
   */
  is(...names) {
    if (this.headers['content-length'] === undefined) return null;
    const type = essence(this.headers['content-type']);
    const fits = (names.length === 0 ? ['*/*'] : names.flat()).find((name) =>
      fitsType(BODY_KINDS.get(name) ?? mediaType(name.replace(/^\+/, '*/*+')) ?? '', type));
    return fits !== undefined && (/^\+|\*/.test(fits) ? type : fits);
  }

  /**
   * @param {Names} types
   * @returns {string | false | string[]}
   */
  accepts(...types) {
    const offers = types.flat();
    const { accept } = this.headers;
    return !accept && offers.length > 0 ? offers[0] : negotiate(accept ?? '*/*', offers, 'type');
  }

  /**
   * @param {Names} charsets
   * @returns {string | false | string[]}
   */
  acceptsCharsets(...charsets) {
    return negotiate(String(this.headers['accept-charset'] ?? '*'), charsets.flat(), 'name');
  }

  /**
   * @param {Names} encodings
   * @returns {string | false | string[]}
   */
  acceptsEncodings(...encodings) {
    const header = String(this.headers['accept-encoding'] ?? '');
    const accepted = parseAccept(header);
    // A body with no encoding is acceptable as a last resort, unless the header rules on it.
    const least = Math.min(1, ...accepted.map(({ quality }) => quality || 1));
    const ruled = accepted.some(({ full }) => full === 'identity' || full === '*');
    return negotiate(ruled ? header : `${header},identity;q=${least}`, encodings.flat(), 'name');
  }

  /**
   * @param {Names} languages
   * @returns {string | false | string[]}
   */
  acceptsLanguages(...languages) {
    return negotiate(this.headers['accept-language'] ?? '*', languages.flat(), 'language');
  }

  /**
   * @param {number} size
   * @param {{combine?: boolean}} [options]
   * @returns {ReturnType<typeof parseRanges> | undefined}
   */
  range(size, { combine = false } = {}) {
    return this.headers.range ? parseRanges(this.headers.range, size, combine) : undefined;
  }
}

exports.Request = Request;
exports.needsExpress = needsExpress;
