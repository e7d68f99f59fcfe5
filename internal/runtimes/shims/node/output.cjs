// What a handler prints: it is written at once, and in a shared process it is marked with its call's tag.
'use strict';

const { AsyncLocalStorage } = require('node:async_hooks');

/** A write of up to this size to a pipe is never mixed with another. */
const MAX_RECORD_BYTES = 4096;

/**
 * The call that the running code belongs to, followed through callbacks and promises.
 * Node does no such tracking until the first `run`.
 * @type {AsyncLocalStorage<{tag: string | undefined, fail: (error: unknown) => void}>}
 */
const currentCall = new AsyncLocalStorage();

/**
 * @param {string} tag
 * @param {Uint8Array} bytes
 * @returns {Generator<Buffer>} The records that shims.go describes.
 */
function* records(tag, bytes) {
  const room = MAX_RECORD_BYTES - `\x1e${tag} ${MAX_RECORD_BYTES}\n`.length;
  for (let at = 0; at < bytes.length; at += room) {
    const piece = bytes.subarray(at, at + room);
    yield Buffer.concat([Buffer.from(`\x1e${tag} ${piece.length}\n`, 'latin1'), piece]);
  }
}

/**
 * @param {NodeJS.WriteStream & {_handle?: {setBlocking?: (blocking: boolean) => void}}} stream
 * @returns {void}
 */
function capture(stream) {
  // Node queues what a full pipe does not take, and drops the queue on exit. A file has no handle, and blocks already.
  stream._handle?.setBlocking?.(true);
  // A log that nobody reads any more must not raise errors that are logged in turn.
  stream.on('error', () => {});

  const write = /** @type {(...args: unknown[]) => boolean} */ (stream.write.bind(stream));
  /** @type {(chunk: string | Uint8Array, ...rest: unknown[]) => boolean} */
  stream.write = (chunk, ...rest) => {
    const tag = currentCall.getStore()?.tag;
    if (tag === undefined) return write(chunk, ...rest);
    const encoding = /** @type {BufferEncoding | undefined} */ (rest.find((each) => typeof each === 'string'));
    for (const record of records(tag, Buffer.from(/** @type {string} */ (chunk), encoding))) write(record);
    return write('', rest.find((each) => typeof each === 'function'));
  };
}

/** @returns {void} */
function captureOutput() {
  capture(process.stdout);
  capture(process.stderr);
}

module.exports = { captureOutput, currentCall };
