// Turning what a handler returns or throws into the response.
'use strict';

const { once } = require('node:events');
const { PassThrough, pipeline } = require('node:stream');
const { finished } = require('node:stream/promises');
const { types } = require('node:util');

const { Refusal, stackOf } = require('./errors.cjs');

/**
 * @typedef {import('./response.cjs').Response} Response
 * @typedef {(body?: unknown, status?: number, headers?: Record<string, string | number | string[]>) => void} Respond
 */

/** The headers that describe a body, and so must go when another is sent in its place. */
const BODY_HEADERS = ['content-disposition', 'content-encoding', 'content-length', 'content-type', 'etag', 'transfer-encoding'];

/**
 * What is still writing to a response, although its handler may have returned.
 * @type {WeakMap<Response, Promise<unknown>>}
 */
const writers = new WeakMap();
/** @type {WeakSet<Response>} */
const brokenOff = new WeakSet();

/**
 * @param {Response} res
 * @param {Promise<unknown>} writer
 * @returns {void}
 */
function waitBeforeEnding(res, writer) {
  writers.set(res, Promise.all([writers.get(res), writer.catch((error) => fail(res, error))]));
}

/**
 * Listens to a response's "pipe" event, so that `stream.pipe(response)` is not cut short when the handler returns.
 * @this {Response}
 * @param {NodeJS.ReadableStream} source
 * @returns {void}
 */
function onPipe(source) {
  waitBeforeEnding(this, finished(source, { writable: false }));
}

/**
 * Writes each piece as it comes, so that the agent can end an endless stream at the limit on output.
 * @param {Response} res
 * @param {AsyncIterable<unknown> | Iterable<unknown>} pieces
 * @returns {Promise<void>}
 */
async function writePieces(res, pieces) {
  const closed = new AbortController();
  res.once('close', () => closed.abort());
  for await (const piece of pieces) {
    if (typeof piece !== 'string' && !(piece instanceof Uint8Array)) {
      throw new TypeError(`a returned stream must give text or bytes, and gave a value of the type ${typeof piece}`);
    }
    if (typeof piece !== 'string' && !res.headersSent && !res.hasHeader('Content-Type')) res.type('bin');
    if (!res.write(Buffer.from(piece))) await once(res, 'drain', { signal: closed.signal });
  }
}

/**
 * @param {Response} res
 * @param {object} body
 * @returns {AsyncIterable<unknown> | Iterable<unknown> | undefined} Its pieces, if body is any kind of stream.
 */
function piecesOf(res, body) {
  if (Symbol.asyncIterator in body || types.isGeneratorObject(body)) return /** @type {AsyncIterable<unknown>} */ (body);
  // The streams of older packages can only be piped.
  if (typeof Reflect.get(body, 'pipe') === 'function') return pipeline(/** @type {NodeJS.ReadableStream} */ (body), new PassThrough(), () => {});
  // These types are recognised by their tags, because the first use of the global Response makes Node load its whole HTTP client.
  const tag = Reflect.get(body, Symbol.toStringTag);
  if (tag === 'Blob' || tag === 'File') {
    const blob = /** @type {Blob} */ (body);
    if (blob.type && !res.hasHeader('Content-Type')) res.setHeader('Content-Type', blob.type);
    return blob.stream();
  }
  if (tag !== 'Response') return undefined;
  const answer = /** @type {globalThis.Response} */ (body);
  res.status(answer.status);
  // Of a fetch() response's headers only the type is passed on, as the others were meant for this function.
  for (const [name, value] of answer.headers) {
    if (name === 'set-cookie' && !answer.url) res.appendHeader(name, value);
    else if ((name === 'content-type' || !answer.url) && !res.hasHeader(name)) res.setHeader(name, value);
  }
  return answer.body ?? [];
}

/**
 * @param {Response} res
 * @param {unknown} body
 * @returns {void}
 */
function sendBody(res, body) {
  const pieces = typeof body === 'object' && body !== null && piecesOf(res, body);
  if (pieces) waitBeforeEnding(res, writePieces(res, pieces).then(() => res.end()));
  else if (body === undefined || body === null) res.end();
  // Node writes the headers in the encoding of a first piece that is text, which would change their bytes.
  else if (typeof body === 'string') res.end(Buffer.from(body));
  else if (res.headersSent) res.end(body instanceof Uint8Array ? body : JSON.stringify(body));
  else res.send(types.isAnyArrayBuffer(body) ? new Uint8Array(body) : body);
}

/**
 * @param {Response} res
 * @returns {Respond} A handler's third argument.
 */
function responder(res) {
  return (body, status, headers) => {
    if (res.writableEnded || brokenOff.has(res)) return;
    if (headers) res.set(headers);
    if (status && (body ?? '') === '') res.sendStatus(status);
    else sendBody(status ? res.status(status) : res, body);
  };
}

/**
 * @param {Response} res
 * @param {unknown} result What the handler returned.
 * @returns {Promise<void>}
 */
async function sendResult(res, result) {
  if (writers.has(res)) await writers.get(res);
  // Express's methods return the response, and so does pipe().
  if (!res.writableEnded && !brokenOff.has(res)) sendBody(res, result === res ? undefined : result);
}

/**
 * Closes the connection after the head of an answer. Without a head, the agent would retry on a new connection.
 * @param {Response} res
 * @returns {void}
 */
function breakOff(res) {
  brokenOff.add(res);
  // A response has no socket until the one before it on the connection is done.
  if (!res.socket) res.once('socket', () => process.nextTick(breakOff, res));
  res.flushHeaders();
  res.socket?.destroySoon();
}

/**
 * @param {Response} res
 * @param {unknown} error
 * @returns {void}
 */
function fail(res, error) {
  const refused = error instanceof Refusal;
  if (!refused) console.error(stackOf(error));
  if (res.writableEnded || brokenOff.has(res)) return;
  if (res.headersSent) {
    breakOff(res);
    return;
  }
  BODY_HEADERS.filter((name) => res.hasHeader(name)).forEach((name) => res.removeHeader(name));
  const text = refused ? error.message.replace(/\s*\n\s*/g, ' ') : error;
  const body = Buffer.from(typeof text === 'string' ? text : 'Internal server error');
  res.status(refused ? error.status : 500).type('text').set('Content-Length', body.length).end(body);
}

/**
 * Takes the place of a response's own `destroy`, which pipeline() calls when its source fails, and which sends nothing.
 * @this {Response}
 * @param {Error} [error]
 * @returns {Response}
 */
function destroy(error) {
  if (!this.writableEnded) fail(this, error ?? new Error('the handler destroyed its response'));
  return this;
}

/**
 * Does what Express does with a request that no route answers, or that one passes on with an error.
 * @param {Response} res
 * @param {unknown} [error]
 * @returns {void}
 */
function passOn(res, error) {
  const status = error ? Number(Object(error).status) : 404;
  fail(res, status >= 400 && status < 600 ? new Refusal(status) : error);
}

module.exports = { destroy, fail, onPipe, passOn, responder, sendResult, waitBeforeEnding };
