// Express's response, for a function that does not bring Express.
'use strict';

const { createHmac } = require('node:crypto');
const http = require('node:http');
const path = require('node:path');
const { MIMEType } = require('node:util');

const { Refusal } = require('./errors.cjs');
const { sendFile } = require('./file.cjs');
const { entityTag, listOf, mediaType } = require('./headers.cjs');
const { needsExpress } = require('./request.cjs');

/**
 * @typedef {import('./request.cjs').Request} Request
 * @typedef {string | number | string[]} HeaderValue
 * @typedef {{domain?: string, encode?: (value: string) => string, expires?: Date, httpOnly?: boolean, maxAge?: number,
 *   partitioned?: boolean, path?: string, priority?: string, sameSite?: boolean | string, secure?: boolean,
 *   signed?: boolean}} CookieOptions
 */

const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
/** The types that get a charset when they are set without one. */
const TEXTUAL = /^(text\/|application\/(javascript|json|manifest\+json)\s*(;|$))/i;

/**
 * @param {string} contentType
 * @returns {string} The same type, for text in UTF-8.
 */
function inUTF8(contentType) {
  if (contentType.endsWith('; charset=utf-8')) return contentType;
  const type = new MIMEType(contentType);
  type.params.set('charset', 'utf-8');
  return String(type).replace(';', '; ');
}

/**
 * @param {string} [file]
 * @returns {string} The Content-Disposition of a download.
 */
function attachmentHeader(file) {
  const name = path.basename(file ?? '');
  if (name === '') return 'attachment';
  const ascii = name.replace(/[^ -~]/g, '?');
  const header = `attachment; filename=${TOKEN.test(ascii) ? ascii : JSON.stringify(ascii)}`;
  if (ascii === name) return header;
  const encoded = encodeURIComponent(name).replace(/['()*]/g, (each) => `%${each.charCodeAt(0).toString(16).toUpperCase()}`);
  return `${header}; filename*=UTF-8''${encoded}`;
}

/**
 * @param {string} option
 * @param {string | false | undefined} value
 * @param {string[]} choices
 * @returns {string | undefined} The choice that value spells, in whichever case.
 */
function cookieChoice(option, value, choices) {
  if (!value) return undefined;
  const choice = choices.find((each) => each.toLowerCase() === value.toLowerCase());
  if (!choice) throw new TypeError(`a cookie's ${option} is "${value}"; use ${choices.join(', ')}`);
  return choice;
}

/**
 * @param {string} name
 * @param {string} value
 * @param {CookieOptions} options
 * @returns {string} The value of a Set-Cookie header.
 */
function cookieHeader(name, value, options) {
  const { encode = encodeURIComponent, sameSite } = options;
  const maxAge = Number(options.maxAge ?? NaN);
  const lasts = !Number.isNaN(maxAge);
  const attributes = Object.entries({
    'Max-Age': lasts && String(Math.floor(maxAge / 1000)),
    Domain: options.domain,
    Path: options.path ?? '/',
    Expires: (lasts ? new Date(Date.now() + maxAge) : options.expires || undefined)?.toUTCString(),
    HttpOnly: Boolean(options.httpOnly),
    Secure: Boolean(options.secure),
    Partitioned: Boolean(options.partitioned),
    Priority: cookieChoice('priority', options.priority, ['Low', 'Medium', 'High']),
    SameSite: cookieChoice('sameSite', sameSite === true ? 'strict' : sameSite, ['Strict', 'Lax', 'None']),
  }).filter(([, each]) => each).map(([key, each]) => (each === true ? key : `${key}=${each}`));
  const parts = [`${name}=${encode(value)}`, ...attributes];
  if (!TOKEN.test(name) || parts.some((part) => part.includes(';'))) {
    throw new TypeError(`the cookie "${name}" has a character that is not allowed in its name, its value or an option`);
  }
  return parts.join('; ');
}

/**
 * Its fields are the response's own, so they stay when the real Express takes the place of its prototype.
 * @extends {http.ServerResponse<Request>}
 */
class Response extends http.ServerResponse {
  /** @type {Record<string, unknown>} */
  locals = {};

  get app() {
    return this.req.app;
  }

  /**
   * @param {number} code
   * @returns {this}
   */
  status(code) {
    this.statusCode = Number(code);
    return this;
  }

  /**
   * @param {string} name
   * @returns {HeaderValue | undefined}
   */
  get(name) {
    return this.getHeader(name);
  }

  /**
   * @param {string | Record<string, HeaderValue>} name
   * @param {HeaderValue} [value]
   * @returns {this}
   */
  set(name, value) {
    if (typeof name !== 'string') {
      Object.entries(name).forEach(([key, each]) => this.set(key, each));
      return this;
    }
    if (name.toLowerCase() !== 'content-type') return this.setHeader(name, Array.isArray(value) ? value.map(String) : String(value));
    if (Array.isArray(value)) throw new TypeError('a response has one Content-Type, not an array');
    const type = mediaType(String(value)) ?? 'application/octet-stream';
    return this.setHeader(name, TEXTUAL.test(type) && !/charset=/i.test(type) ? `${type}; charset=utf-8` : type);
  }

  /**
   * @param {string | Record<string, HeaderValue>} name
   * @param {HeaderValue} [value]
   * @returns {this}
   */
  header(name, value) {
    return this.set(name, value);
  }

  /**
   * @param {string} name
   * @param {string | string[]} value
   * @returns {this}
   */
  append(name, value) {
    return this.appendHeader(name, value);
  }

  /**
   * @param {string} type
   * @returns {this}
   */
  type(type) {
    return this.set('Content-Type', type);
  }

  /**
   * @param {string} type
   * @returns {this}
   */
  contentType(type) {
    return this.type(type);
  }

  /**
   * @param {string | string[]} fields
   * @returns {this}
   */
  vary(fields) {
    const all = [...listOf(this.get('Vary')), ...listOf(fields)];
    const distinct = all.filter((field, i) => all.findIndex((each) => each.toLowerCase() === field.toLowerCase()) === i);
    return this.set('Vary', all.includes('*') ? '*' : distinct.join(', '));
  }

  /**
   * @param {Record<string, string | string[]>} byRelation
   * @returns {this}
   */
  links(byRelation) {
    const added = Object.entries(byRelation).flatMap(([relation, urls]) => [urls].flat().map((url) => `<${url}>; rel="${relation}"`));
    return this.set('Link', [this.get('Link') ?? [], added].flat().join(', '));
  }

  /**
   * @param {string | URL} url
   * @returns {this}
   */
  location(url) {
    return this.set('Location', String(url).toWellFormed().replace(/[^!-~]+|["<>`{}]|%(?![\da-f]{2})/gi, (each) => encodeURI(each)));
  }

  /**
   * @param {string} [file]
   * @returns {this}
   */
  attachment(file) {
    if (file) this.type(path.extname(file));
    return this.set('Content-Disposition', attachmentHeader(file));
  }

  /**
   * @param {string} name
   * @param {unknown} value
   * @param {CookieOptions} [options]
   * @returns {this}
   */
  cookie(name, value, options) {
    // The prefixes are those that the package cookie-parser reads.
    let text = typeof value === 'object' ? `j:${JSON.stringify(value)}` : String(value);
    if (options?.signed) {
      const secret = Reflect.get(this.req, 'secret');
      if (!secret) throw new Error('a signed cookie needs request.secret, which cookie-parser sets');
      text = `s:${text}.${createHmac('sha256', secret).update(text).digest('base64').slice(0, -1)}`;
    }
    return this.append('Set-Cookie', cookieHeader(name, text, options ?? {}));
  }

  /**
   * @param {string} name
   * @param {CookieOptions} [options]
   * @returns {this}
   */
  clearCookie(name, options) {
    return this.cookie(name, '', { ...options, maxAge: undefined, expires: new Date(0) });
  }

  /**
   * @param {unknown} [body]
   * @returns {this}
   */
  send(body) {
    if (body === undefined) return this.end();
    const type = this.get('Content-Type');
    if (typeof body === 'string') {
      this.setHeader('Content-Type', inUTF8(String(type ?? 'text/html; charset=utf-8')));
      return endWith(this, Buffer.from(body));
    }
    if (body === null) return endWith(this, Buffer.alloc(0));
    if (!ArrayBuffer.isView(body)) return this.json(body);
    if (!type) this.type('bin');
    return endWith(this, Buffer.from(body.buffer, body.byteOffset, body.byteLength));
  }

  /**
   * @param {unknown} value
   * @returns {this}
   */
  json(value) {
    const text = JSON.stringify(value);
    if (!this.hasHeader('Content-Type')) this.setHeader('Content-Type', 'application/json; charset=utf-8');
    return this.send(text);
  }

  /**
   * @param {unknown} value
   * @returns {this}
   */
  jsonp(value) {
    this.set('X-Content-Type-Options', 'nosniff');
    const callback = [this.req.query.callback].flat()[0]?.replace(/[^\w$.[\]]/g, '');
    if (!callback) return this.json(value);
    // Older JavaScript takes these two characters for the end of a line.
    const json = (JSON.stringify(value) ?? '').replaceAll('\u2028', '\\u2028').replaceAll('\u2029', '\\u2029');
    // The leading comment keeps a caller from choosing the first bytes, by which a plug-in may guess another type.
    return this.type('js').send(`/**/ typeof ${callback} === 'function' && ${callback}(${json});`);
  }

  /**
   * @param {number} code
   * @returns {this}
   */
  sendStatus(code) {
    return this.status(code).type('text').send(http.STATUS_CODES[code] ?? String(code));
  }

  /**
   * @param {Record<string, (req: Request, res: Response, next: Request['next']) => void>} byType
   * @returns {this}
   */
  format(byType) {
    const { req } = this.vary('Accept');
    const offers = Object.keys(byType).filter((type) => type !== 'default');
    const chosen = offers.length > 0 && /** @type {string | false} */ (req.accepts(offers));
    if (chosen) this.type(chosen);
    const answer = byType[chosen || 'default'];
    if (answer) answer(req, this, req.next);
    else req.next(new Refusal(406));
    return this;
  }

  /**
   * @param {[url: string] | [status: number, url: string]} args
   * @returns {this}
   */
  redirect(...args) {
    const [status, url] = args.length === 1 ? [302, args[0]] : args;
    const reason = http.STATUS_CODES[status];
    const note = `${reason}. Redirecting to ${this.status(status).location(url).get('Location')}`;
    // Of the characters that mean something in HTML text, location() leaves only the ampersand.
    const page = `<!DOCTYPE html><head><title>${reason}</title></head><body><p>${note.replaceAll('&', '&amp;')}</p></body>`;
    return this.format({ text: () => this.end(note), html: () => this.end(page), default: () => this.end() });
  }

  /**
   * @param {string} file
   * @param {unknown[]} rest Options, and then a callback. Either may be left out.
   * @returns {void}
   */
  sendFile(file, ...rest) {
    const callback = /** @type {((error?: unknown) => void) | undefined} */ (rest.find((each) => typeof each === 'function'));
    try {
      sendFile(this, file, rest.find((each) => typeof each === 'object') ?? {});
    } catch (error) {
      (callback ?? this.req.next)(error);
      return;
    }
    callback?.();
  }

  /**
   * @param {string} file
   * @param {unknown[]} rest The name to save it as, options, and then a callback. Any may be left out.
   * @returns {void}
   */
  download(file, ...rest) {
    const options = Object(rest.find((each) => each && typeof each === 'object'));
    const headers = { ...options.headers, 'Content-Disposition': attachmentHeader(rest.find((each) => typeof each === 'string') || file) };
    this.sendFile(options.root ? file : path.resolve(file), { ...options, headers }, rest.find((each) => typeof each === 'function'));
  }

  /** @returns {never} */
  render() {
    return needsExpress('response.render')();
  }
}

/**
 * @template {Response} T
 * @param {T} res
 * @param {Buffer} body
 * @returns {T}
 */
function endWith(res, body) {
  if (!res.hasHeader('ETag')) res.setHeader('ETag', entityTag(body));
  if (res.req.fresh) res.statusCode = 304;
  if (res.statusCode === 204 || res.statusCode === 304) {
    ['Content-Length', 'Content-Type'].forEach((name) => res.removeHeader(name));
    return res.end();
  }
  const sent = res.statusCode === 205 ? body.subarray(0, 0) : body;
  return res.setHeader('Content-Length', sent.length).end(sent);
}

exports.Response = Response;
