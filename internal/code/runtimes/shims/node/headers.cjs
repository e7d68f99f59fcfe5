// Reading the values of HTTP headers: media types, the Accept family, ranges and entity tags.
'use strict';

const { hash } = require('node:crypto');
const { MIMEType } = require('node:util');

const OFFICE = 'application/vnd.openxmlformats-officedocument';

/** Node has no table of file extensions. This one has those that a function is likely to serve. */
const TYPE_BY_EXTENSION = new Map(Object.entries({
  'application/atom+xml': 'atom',
  'application/epub+zip': 'epub',
  'application/gzip': 'gz',
  'application/json': 'json map',
  'application/ld+json': 'jsonld',
  'application/manifest+json': 'webmanifest',
  'application/msword': 'doc',
  'application/octet-stream': 'bin',
  'application/pdf': 'pdf',
  'application/rss+xml': 'rss',
  'application/rtf': 'rtf',
  'application/sql': 'sql',
  'application/toml': 'toml',
  'application/vnd.ms-excel': 'xls',
  'application/vnd.ms-powerpoint': 'ppt',
  'application/vnd.oasis.opendocument.spreadsheet': 'ods',
  'application/vnd.oasis.opendocument.text': 'odt',
  [`${OFFICE}.presentationml.presentation`]: 'pptx',
  [`${OFFICE}.spreadsheetml.sheet`]: 'xlsx',
  [`${OFFICE}.wordprocessingml.document`]: 'docx',
  'application/wasm': 'wasm',
  'application/x-7z-compressed': '7z',
  'application/x-tar': 'tar',
  'application/xhtml+xml': 'xhtml',
  'application/xml': 'xml',
  'application/zip': 'zip',
  'audio/mpeg': 'mp3',
  'audio/ogg': 'ogg',
  'audio/wav': 'wav',
  'font/otf': 'otf',
  'font/ttf': 'ttf',
  'font/woff': 'woff',
  'font/woff2': 'woff2',
  'image/avif': 'avif',
  'image/bmp': 'bmp',
  'image/gif': 'gif',
  'image/jpeg': 'jpeg jpg',
  'image/png': 'png',
  'image/svg+xml': 'svg',
  'image/tiff': 'tif tiff',
  'image/vnd.microsoft.icon': 'ico',
  'image/webp': 'webp',
  'message/rfc822': 'eml',
  'text/calendar': 'ics',
  'text/css': 'css',
  'text/csv': 'csv',
  'text/html': 'htm html',
  'text/javascript': 'js mjs',
  'text/markdown': 'md',
  'text/plain': 'log text txt',
  'text/tab-separated-values': 'tsv',
  'text/x-vcard': 'vcf',
  'text/yaml': 'yaml yml',
  'video/mp4': 'mp4',
  'video/quicktime': 'mov',
  'video/webm': 'webm',
}).flatMap(([type, extensions]) => extensions.split(' ').map((extension) => [extension, type])));

/**
 * @param {string} name A media type, or an extension or a file's name, such as "json" or "a.png".
 * @returns {string | undefined}
 */
function mediaType(name) {
  return name.includes('/') ? name : TYPE_BY_EXTENSION.get(name.slice(name.lastIndexOf('.') + 1).toLowerCase());
}

/**
 * @param {string} [contentType]
 * @returns {string} The type without its parameters.
 */
function essence(contentType = '') {
  return contentType.split(';', 1)[0].trim().toLowerCase();
}

/**
 * @param {string} contentType
 * @returns {string}
 */
function charsetOf(contentType) {
  return (contentType.includes(';') && new MIMEType(contentType).params.get('charset')?.toLowerCase()) || 'utf-8';
}

/**
 * @param {string} pattern A media type, either half of which may be "*". The second may also be "*+SUFFIX".
 * @param {string} type
 * @returns {boolean}
 */
function fitsType(pattern, type) {
  const halves = type.split('/');
  return halves.length === 2 && pattern.split('/').every((half, i) =>
    (half.startsWith('*') ? halves[i].endsWith(half.slice(1)) : half === halves[i]));
}

/**
 * @param {unknown} header
 * @returns {string[]} The items between its commas.
 */
function listOf(header) {
  return String(header ?? '').split(',').map((item) => item.trim()).filter(Boolean);
}

/**
 * How closely an item of an Accept header describes an offer, from 1 up, or 0 if it does not. Both are in lower case.
 * @typedef {(accepted: string, offer: string) => number} Closeness
 * @type {Record<'name' | 'language' | 'type', Closeness>}
 */
const CLOSENESS = {
  name: (accepted, offer) => (accepted === offer ? 2 : Number(accepted === '*')),
  language: (accepted, offer) =>
    [accepted === '*', offer.startsWith(`${accepted}-`), accepted.startsWith(`${offer}-`), accepted === offer].lastIndexOf(true) + 1,
  type: (accepted, offer) => {
    const [pattern, ...parameters] = accepted.split(';');
    const [type, ...offered] = (mediaType(offer) ?? '').split(/\s*;\s*/);
    const fits = fitsType(pattern, type) && parameters.every((each) => offered.includes(each));
    return fits ? 4 - pattern.split('*').length + parameters.length : 0;
  },
};

/**
 * @param {string} header One of the Accept family.
 * @returns {{name: string, full: string, quality: number}[]} `full` is in lower case, and has the item's parameters.
 */
function parseAccept(header) {
  return listOf(header).map((item) => {
    const [value, quality = '1'] = item.replace(/\s*;\s*/g, ';').split(/;q=/i);
    return { name: value.split(';')[0], full: value.toLowerCase(), quality: parseFloat(quality) };
  });
}

/**
 * @param {string} header One of the Accept family.
 * @param {string[]} offers
 * @param {keyof typeof CLOSENESS} kind
 * @returns {string | false | string[]} The offer that the caller likes best or, with none, all that it accepts.
 */
function negotiate(header, offers, kind) {
  const accepted = parseAccept(header);
  if (offers.length === 0) {
    return accepted.filter((each) => each.quality > 0).sort((a, b) => b.quality - a.quality).map((each) => each.name);
  }
  // An offer has the quality of the item that is closest to it: "text/html;q=0" overrules a wildcard.
  const rated = offers.flatMap((offer) => accepted
    .map(({ full, quality }, place) => ({ offer, quality, place, closeness: CLOSENESS[kind](full, offer.toLowerCase()) }))
    .filter((each) => each.closeness > 0)
    .sort((a, b) => b.closeness - a.closeness || b.quality - a.quality)
    .slice(0, 1));
  rated.sort((a, b) => b.quality - a.quality || b.closeness - a.closeness || a.place - b.place);
  return rated.find((each) => each.quality > 0)?.offer ?? false;
}

/** @typedef {{start: number, end: number}} Range Both ends are included. */

/**
 * @param {Range[]} ranges
 * @returns {Range[]} Those that touch or overlap are made one, which takes the place of the first of them.
 */
function combineRanges(ranges) {
  /** @type {(Range & {place: number})[]} */
  const combined = [];
  for (const range of ranges.map((each, place) => ({ ...each, place })).sort((a, b) => a.start - b.start)) {
    const last = combined.at(-1);
    if (!last || range.start > last.end + 1) combined.push(range);
    else Object.assign(last, { end: Math.max(last.end, range.end), place: Math.min(last.place, range.place) });
  }
  return combined.sort((a, b) => a.place - b.place).map(({ start, end }) => ({ start, end }));
}

/**
 * @param {string} header
 * @param {number} size
 * @param {boolean} combine
 * @returns {(Range[] & {type: string}) | -1 | -2} As in Express, -1 if no range is within size and -2 for a bad header.
 */
function parseRanges(header, size, combine) {
  const [type, list] = header.split('=');
  const items = listOf(list);
  if (items.length === 0 || !items.every((item) => /^(\d+-\d*|-\d+)$/.test(item))) return -2;
  const ranges = items.map((item) => {
    const [first, last] = item.split('-');
    if (first === '') return { start: Math.max(size - Number(last), 0), end: size - 1 };
    return { start: Number(first), end: Math.min(Number(last || size), size - 1) };
  }).filter(({ start, end }) => start <= end);
  return ranges.length === 0 ? -1 : Object.assign(combine ? combineRanges(ranges) : ranges, { type });
}

/**
 * @param {Uint8Array} body
 * @returns {string} The tag that Express gives the same body, so that callers' caches stay valid.
 */
function entityTag(body) {
  return `W/"${body.length.toString(16)}-${hash('sha1', body, 'base64').slice(0, -1)}"`;
}

/**
 * @param {string} header If-Match or If-None-Match.
 * @param {unknown} tag
 * @returns {boolean}
 */
function listsTag(header, tag) {
  return header === '*' || listOf(header).some((each) => each.replace('W/', '') === String(tag).replace('W/', ''));
}

module.exports = { charsetOf, entityTag, essence, fitsType, listOf, listsTag, mediaType, negotiate, parseAccept, parseRanges };
