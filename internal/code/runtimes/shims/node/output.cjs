// What a handler prints: it is written at once, and marked with a tag if it could be taken for another call's.
'use strict';

const { currentCall, isLeftBehind } = require('./calls.cjs');

/** A write of up to this size to a pipe is never mixed with another. */
const MAX_RECORD_BYTES = 4096;

const writePlain = process.stderr.write.bind(process.stderr);

/** @type {string | undefined} Tags output that belongs only in the pod's log. It is set if each call has the process to itself. */
let podTag;

/**
 * @param {string} tag
 * @param {Uint8Array} bytes
 * @returns {Generator<Buffer>} The records that PROTOCOL.md describes.
 */
function* records(tag, bytes) {
  const capacity = MAX_RECORD_BYTES - `\x1e${tag} ${MAX_RECORD_BYTES}\n`.length;
  for (let at = 0; at < bytes.length; at += capacity) {
    const piece = bytes.subarray(at, at + capacity);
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
    const tag = podTag && isLeftBehind() ? podTag : currentCall()?.tag;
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

/**
 * @param {string} tag
 * @returns {void}
 */
function setPodTag(tag) {
  podTag = tag;
}

/**
 * @param {'exiting' | 'exited'} notice As PROTOCOL.md describes.
 * @param {string} line For the pod's log.
 * @returns {void}
 */
function notifyAgent(notice, line) {
  for (const record of records(`${podTag}-${notice}`, Buffer.from(line))) writePlain(record);
}

module.exports = { captureOutput, notifyAgent, setPodTag };
