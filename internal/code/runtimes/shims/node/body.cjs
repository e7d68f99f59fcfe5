// Reading a request's body: its compression, its charset and its format.
'use strict';

const zlib = require('node:zlib');

const { Refusal } = require('./errors.cjs');
const { charsetOf, essence } = require('./headers.cjs');

const STRUCTURED_EVENT = 'application/cloudevents+json';
const FORM = 'application/x-www-form-urlencoded';
/** In a form, a[99] is an item of an array, and so is any index below the number of fields. A larger one is a key. */
const ARRAY_INDEXES = 100;

const UTF8 = new TextDecoder();

/** @type {Map<string, ((body: Buffer, options: {maxOutputLength: number}) => Buffer) | undefined>} */
const DECOMPRESSORS = new Map([
  ['br', zlib.brotliDecompressSync],
  ['deflate', zlib.inflateSync],
  ['gzip', zlib.gunzipSync],
  ['zstd', Reflect.get(zlib, 'zstdDecompressSync')], // since Node 22.15
]);

/** @typedef {{bytes: number, setting: string}} Limit The most that a body may have, and the name of what sets that. */

/**
 * Reads the whole body even if it is too large, so that the connection can carry the answer.
 * @param {NodeJS.ReadableStream} req
 * @returns {Promise<Buffer>}
 */
function readBody(req) {
  return new Promise((resolve, reject) => {
    /** @type {Buffer[]} */
    const chunks = [];
    req.on('data', (chunk) => chunks.push(chunk));
    req.on('end', () => resolve(Buffer.concat(chunks)));
    req.on('error', reject);
  });
}

/**
 * @param {Limit} limit
 * @returns {Refusal}
 */
function tooLarge({ bytes, setting }) {
  return new Refusal(413, `the body is over ${bytes} bytes; ${setting} sets the limit`);
}

/**
 * @param {Buffer} sent
 * @param {string} encoding
 * @param {Limit} limit
 * @returns {Buffer}
 */
function decompress(sent, encoding, limit) {
  if (encoding === 'identity' || sent.length === 0) return sent;
  const decompressor = DECOMPRESSORS.get(encoding);
  if (!decompressor) throw new Refusal(415, `cannot read a body with the encoding "${encoding}"; use gzip, deflate or br`);
  try {
    return decompressor(sent, { maxOutputLength: limit.bytes });
  } catch (error) {
    throw Object(error).code === 'ERR_BUFFER_TOO_LARGE' ? tooLarge(limit) : error;
  }
}

/**
 * @param {Buffer} body
 * @param {boolean} bigEndian
 * @returns {string}
 */
function decodeUTF32(body, bigEndian) {
  let text = '';
  for (let at = 0; at < body.length; at += 4) text += String.fromCodePoint(bigEndian ? body.readUInt32BE(at) : body.readUInt32LE(at));
  return text.replace(/^\uFEFF/, '');
}

/**
 * TextDecoder follows browsers. They have no UTF-32, read UTF-16 as little-endian whatever its byte order mark says,
 * and take ISO-8859-1 for Windows-1252.
 * @param {Buffer} body
 * @param {string} charset
 * @returns {string}
 */
function decodeText(body, charset) {
  if (charset === 'utf-8') return UTF8.decode(body);
  if (charset === 'iso-8859-1' || charset === 'latin1') return body.toString('latin1');
  if (charset.startsWith('utf-32')) return decodeUTF32(body, charset === 'utf-32' ? body[0] + body[1] === 0 : charset.endsWith('be'));
  let decoder;
  try {
    decoder = new TextDecoder(charset === 'utf-16' && body[0] === 0xfe && body[1] === 0xff ? 'utf-16be' : charset);
  } catch {
    throw new Refusal(415, `cannot read a body in the charset "${charset}"; use UTF-8`);
  }
  // Without `stream`, some versions of Node take a shortcut that gets Windows-1252 wrong.
  return decoder.decode(body, { stream: true }) + decoder.decode();
}

/**
 * @param {string} encoded A form's name or value.
 * @param {string} charset
 * @returns {string} Escapes that are not valid stay as they were sent.
 */
function decodeField(encoded, charset) {
  const text = encoded.replaceAll('+', ' ');
  if (charset !== 'utf-8') {
    const bytes = text.replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
    return decodeText(Buffer.from(bytes, 'latin1'), charset);
  }
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** @typedef {{values: string[], children?: Map<string, Field>}} Field What a form has under a name, and under NAME[KEY]. */

/**
 * @param {Field} field
 * @param {number} indexes The first number that is a key and not an index.
 * @returns {unknown} A string, an array or an object.
 */
function valueOfField({ values, children }, indexes) {
  if (!children) return values.length === 1 ? values[0] : values;
  const named = [...children].map(([key, child]) => /** @type {const} */ ([key, valueOfField(child, indexes)]));
  const keyed = named.filter(([key]) => key !== '');
  const appended = named.filter(([key]) => key === '').flatMap(([, value]) => value);
  if (keyed.every(([key]) => /^(0|[1-9]\d*)$/.test(key) && Number(key) < indexes)) {
    return [...values, ...keyed.sort(([a], [b]) => Number(a) - Number(b)).map(([, value]) => value), ...appended];
  }
  const object = Object.fromEntries(keyed.filter(([key]) => key !== '__proto__'));
  let next = 0;
  for (const value of appended) {
    while (next in object) next++;
    object[next] = value;
  }
  return values.length === 0 ? object : [...values, object];
}

/**
 * Parses a form in which a[b]=1 is an object, and a[]=1 and a[0]=1 are arrays. Node's own parsers know only flat ones.
 * @param {string} text
 * @param {string} charset
 * @returns {unknown}
 */
function parseForm(text, charset) {
  /** @type {Field} */
  const form = { values: [] };
  const pairs = text.split('&').filter((pair) => pair !== '' && !pair.startsWith('='));
  if (pairs.length === 0) return {};
  for (const pair of pairs) {
    const [encodedName] = pair.split('=', 1);
    const name = decodeField(encodedName, charset);
    const keys = /^[^[\]]*(\[[^[\]]*\])+$/.test(name) ? name.replaceAll(']', '').replace(/^\[/, '').split('[') : [name];
    let field = form;
    for (const key of keys) {
      const children = (field.children ??= new Map());
      field = children.get(key) ?? { values: [] };
      children.set(key, field);
    }
    field.values.push(decodeField(pair.slice(encodedName.length + 1), charset));
  }
  // The form itself is an object, even if all its names are numbers.
  const children = [...form.children ?? []].filter(([name]) => name !== '__proto__');
  return Object.fromEntries(children.map(([name, field]) => [name, valueOfField(field, Math.max(ARRAY_INDEXES, pairs.length))]));
}

/**
 * @param {import('node:http').IncomingHttpHeaders} headers
 * @param {Buffer} sent
 * @param {Limit} limit
 * @returns {unknown} The body as its content type says to read it.
 */
function parseBody(headers, sent, limit) {
  if (sent.length > limit.bytes) throw tooLarge(limit);
  const contentType = headers['content-type'] ?? '';
  // The fleet gives every POST a length, so an empty body with no type counts as none.
  if (sent.length === 0 && !(contentType && headers['content-length'])) return undefined;
  const type = essence(contentType);
  const isJSON = type === 'application/json' || type === STRUCTURED_EVENT;
  try {
    const body = decompress(sent, headers['content-encoding']?.toLowerCase() || 'identity', limit);
    if (!isJSON && type !== FORM && !type.startsWith('text/')) return body;
    const charset = charsetOf(contentType);
    if (type === FORM) return parseForm(decodeText(body, charset === 'utf-8' ? charset : 'latin1'), charset);
    const text = decodeText(body, charset);
    return isJSON ? JSON.parse(text || '{}') : text;
  } catch (error) {
    throw error instanceof Refusal ? error : new Refusal(400, `cannot read the body as ${type || 'bytes'}: ${error}`);
  }
}

module.exports = { STRUCTURED_EVENT, parseBody, readBody };
