// Answering with a file, for response.sendFile and response.download.
'use strict';

const fs = require('node:fs');
const path = require('node:path');

const { Refusal } = require('./errors.cjs');
const { entityTag, listsTag } = require('./headers.cjs');

/**
 * @typedef {import('./response.cjs').Response} Response
 * @typedef {{acceptRanges?: boolean, cacheControl?: boolean, dotfiles?: string, end?: number, extensions?: string[],
 *   headers?: Record<string, string>, immutable?: boolean, index?: string | string[] | false, lastModified?: boolean,
 *   maxAge?: number | string, root?: string, start?: number}} Options
 */

/** @type {Record<string, number | undefined>} */
const SECONDS_BY_UNIT = { s: 1, m: 60, h: 3600, d: 86400, w: 604800, y: 31557600 };
const LONGEST_CACHE_SECONDS = 365 * 86400;

/**
 * @param {number | string} age Milliseconds, or a text such as "1d" or "2 hours".
 * @returns {number}
 */
function cacheSeconds(age) {
  const [, count, unit = ''] = /^([\d.]+) *(?!ms|mil|$)([a-z])/i.exec(String(age)) ?? [];
  const seconds = Number(count) * (SECONDS_BY_UNIT[unit.toLowerCase()] ?? NaN) || parseFloat(String(age)) / 1000 || 0;
  return Math.floor(Math.min(Math.max(seconds, 0), LONGEST_CACHE_SECONDS));
}

/**
 * A name may come from the caller, so it may lead neither upwards nor to a hidden file.
 * @param {string} name
 * @param {Options} options
 * @returns {string} The path of the file to send.
 */
function findFile(name, { root, dotfiles = 'ignore', extensions = [], index = 'index.html' }) {
  if (!root && !path.isAbsolute(name)) throw new TypeError(`cannot send "${name}": give an absolute path, or the option root`);
  if (name.includes('\0')) throw new Refusal(400);
  // The function's own folder may be inside a hidden one, such as ~/.cache.
  const own = process.cwd() + path.sep;
  const parts = (root ? path.normalize(`./${name}`) : name.slice(name.startsWith(own) ? own.length : 0)).split(/[/\\]/);
  if (parts.includes('..')) throw new Refusal(403);
  if (dotfiles !== 'allow' && parts.some((part) => /^\../.test(part))) throw new Refusal(dotfiles === 'deny' ? 403 : 404);

  const file = path.join(root || '', name);
  const candidates = name.endsWith('/')
    ? [index || []].flat().map((each) => path.join(file, each))
    : [file, ...[extensions || []].flat().map((extension) => `${file}.${extension}`)];
  const found = candidates.find((each) => fs.existsSync(each) && fs.statSync(each).isFile());
  if (!found) throw Object.assign(new Refusal(404), { code: fs.existsSync(file) ? 'EISDIR' : 'ENOENT' });
  return found;
}

/**
 * @param {Response} res
 * @param {string} date A header's.
 * @returns {boolean}
 */
function modifiedSince(res, date) {
  return Date.parse(String(res.get('Last-Modified'))) > Date.parse(date);
}

/**
 * @param {Response} res
 * @param {Buffer} content
 * @returns {Buffer} The one range of content that the caller asks for, or else all of it.
 */
function requestedPart(res, content) {
  const ranges = res.req.range(content.length, { combine: true });
  const known = res.req.get('If-Range');
  if (!res.req.headers.range?.startsWith('bytes=') || (known && known !== res.get('ETag') && known !== res.get('Last-Modified'))) return content;
  if (ranges === -1) {
    res.set('Content-Range', `bytes */${content.length}`);
    throw new Refusal(416);
  }
  if (!Array.isArray(ranges) || ranges.length > 1) return content;
  const [{ start, end }] = ranges;
  res.status(206).set('Content-Range', `bytes ${start}-${end}/${content.length}`);
  return content.subarray(start, end + 1);
}

/**
 * Ends the response before it returns, as the call ends when the handler does. The fleet holds a body whole anyway.
 * @param {Response} res
 * @param {string} name
 * @param {Options} options
 * @returns {void}
 */
function sendFile(res, name, options) {
  const { acceptRanges = true, cacheControl = true, lastModified = true, maxAge = 0, start = 0, end = Infinity } = options;
  const file = findFile(name, options);
  const content = fs.readFileSync(file).subarray(start, end + 1);
  res.set(options.headers ?? {});
  const defaults = {
    'Accept-Ranges': acceptRanges && 'bytes',
    'Cache-Control': cacheControl && `public, max-age=${cacheSeconds(maxAge)}${options.immutable ? ', immutable' : ''}`,
    'Content-Type': path.extname(file) || 'bin',
    // The entity tag comes from the content, as a file's time differs from pod to pod.
    ETag: entityTag(content),
    'Last-Modified': lastModified && fs.statSync(file).mtime.toUTCString(),
  };
  for (const [header, value] of Object.entries(defaults)) {
    if (value && !res.hasHeader(header)) res.set(header, value);
  }

  const { 'if-match': tags, 'if-unmodified-since': since = '' } = res.req.headers;
  if (tags ? !listsTag(tags, res.get('ETag')) : modifiedSince(res, since)) throw new Refusal(412);
  res.send(acceptRanges && !res.req.fresh ? requestedPart(res, content) : content);
}

module.exports = { sendFile };
