// fnfleet's Node runtime: loads one handler and serves it on the socket at descriptor 3.
// shims.go has the protocol, and docs/runtimes.md what a handler sees.
'use strict';

const { randomUUID } = require('node:crypto');
const fs = require('node:fs');
const http = require('node:http');
const path = require('node:path');
const querystring = require('node:querystring');
const { pathToFileURL } = require('node:url');
const util = require('node:util');
const vm = require('node:vm');
const zlib = require('node:zlib');

const { captureOutput, currentCall } = require('./output.cjs');

const LISTENER_FD = 3;
const MAX_LOG_BYTES = 4096;
const MEBIBYTE = 1 << 20;
const DEFAULT_TIMEOUT_SECONDS = 180;
const SCRIPT_EXTENSIONS = ['.js', '.mjs', '.cjs'];
const STRUCTURED_EVENT = 'application/cloudevents+json';

/**
 * @typedef {Record<string, unknown>} Fields
 * @typedef {string | number | string[]} HeaderValue
 * @typedef {(body?: unknown, status?: number, headers?: Record<string, HeaderValue>) => void} Respond
 * @typedef {(event: Fields, context: Fields, respond: Respond) => unknown} Handler
 * @typedef {{dir: string, handler?: string, env?: Record<string, string> | null,
 *   function?: string, namespace?: string, runtime?: string}} Specialization
 * @typedef {{handler: Handler, context: Fields, maxBodyBytes: number}} Loaded
 */

/** A fault whose message is complete as it stands, and the status that answers it. */
class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Requests and responses

/** @type {Record<string, string | undefined>} */
const MEDIA_TYPES = {
  bin: 'application/octet-stream',
  css: 'text/css',
  csv: 'text/csv',
  gif: 'image/gif',
  html: 'text/html',
  jpeg: 'image/jpeg',
  jpg: 'image/jpeg',
  js: 'text/javascript',
  json: 'application/json',
  multipart: 'multipart/*',
  pdf: 'application/pdf',
  png: 'image/png',
  svg: 'image/svg+xml',
  text: 'text/plain',
  txt: 'text/plain',
  urlencoded: 'application/x-www-form-urlencoded',
  xml: 'application/xml',
  yaml: 'text/yaml',
  zip: 'application/zip',
};

/**
 * @param {string} name A media type, or a short name such as "json" or ".png".
 * @returns {string}
 */
function mediaType(name) {
  return name.includes('/') ? name : (MEDIA_TYPES[name.replace(/^.*\./, '')] ?? 'application/octet-stream');
}

/**
 * @param {string} [contentType]
 * @returns {string} The type without its parameters.
 */
function essence(contentType = '') {
  return contentType.split(';', 1)[0].trim().toLowerCase();
}

/** The members of Express's request that handlers commonly use. */
class Request extends http.IncomingMessage {
  /** @type {unknown} */
  body;
  /** @type {querystring.ParsedUrlQuery} */
  query = {};
  /** @type {Fields} */
  params = {};
  path = '';
  originalUrl = '';
  baseUrl = '';
  protocol = 'http';

  /** @returns {string | undefined} */
  get hostname() {
    return this.headers.host?.replace(/:\d+$/, '');
  }

  /**
   * @param {string} name
   * @returns {string | string[] | undefined}
   */
  get(name) {
    return this.headers[name.toLowerCase()];
  }

  /**
   * @param {string} name
   * @returns {string | string[] | undefined}
   */
  header(name) {
    return this.get(name);
  }

  /**
   * @param {(string | string[])[]} names
   * @returns {string | false} The first name that fits the body's type, or that type if the name has a wildcard.
   */
  is(...names) {
    const actual = essence(this.headers['content-type']);
    const parts = actual.split('/');
    const fits = names.flat().find((name) =>
      mediaType(name).split('/').every((part, i) => part === '*' || part === parts[i]));
    return fits !== undefined && actual !== '' && (fits.includes('*') ? actual : fits);
  }
}

/**
 * The members of Express's response that handlers commonly use.
 * @template {http.IncomingMessage} [R=Request]
 * @extends {http.ServerResponse<R>}
 */
class Response extends http.ServerResponse {
  /**
   * @param {number} code
   * @returns {this}
   */
  status(code) {
    this.statusCode = code;
    return this;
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
    if (name.toLowerCase() === 'content-type') {
      const type = mediaType(String(value));
      return this.setHeader(name, /^(text\/[^;]*|application\/json)$/.test(type) ? `${type}; charset=utf-8` : type);
    }
    return this.setHeader(name, Array.isArray(value) ? value : String(value));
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
   * @param {string} name
   * @returns {HeaderValue | undefined}
   */
  get(name) {
    return this.getHeader(name);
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
   * @param {string} url
   * @returns {this}
   */
  location(url) {
    return this.set('Location', url.replace(/[^!-~]+/g, encodeURI));
  }

  /**
   * @param {[url: string] | [status: number, url: string]} args
   * @returns {this}
   */
  redirect(...args) {
    const [status, url] = args.length === 1 ? [302, args[0]] : args;
    return this.status(status).location(url).end();
  }

  /**
   * @param {unknown} value
   * @returns {this}
   */
  json(value) {
    return endAs(this, 'json', Buffer.from(JSON.stringify(value) ?? ''));
  }

  /**
   * @param {unknown} [body]
   * @returns {this}
   */
  send(body) {
    if (body === undefined || body === null) return this.end();
    if (typeof body === 'string') return endAs(this, 'html', Buffer.from(body));
    if (body instanceof Uint8Array) return endAs(this, 'bin', body);
    return this.json(body);
  }

  /**
   * @param {number} code
   * @returns {this}
   */
  sendStatus(code) {
    return this.status(code).type('text').send(http.STATUS_CODES[code] ?? String(code));
  }
}

/**
 * Ends a response, with a content type unless the handler has chosen one.
 * @template {Response<http.IncomingMessage>} T
 * @param {T} res
 * @param {string} type
 * @param {Uint8Array} body
 * @returns {T}
 */
function endAs(res, type, body) {
  if (!res.headersSent && !res.hasHeader('Content-Type')) res.type(type);
  return res.end(body);
}

/**
 * Reads the whole body even if it is too large, so that the connection can carry the answer.
 * @param {Request} req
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
 * Parses a form in which a[b]=1 is an object, and a[]=1 and a[0]=1 are arrays.
 * @param {string} text
 * @returns {Fields}
 */
function parseForm(text) {
  /** @type {Fields} */
  const form = {};
  for (const [name, value] of new URLSearchParams(text)) {
    const keys = /^[^[]+(\[[^[\]]*\])+$/.test(name) ? name.replaceAll(']', '').split('[') : [name];
    if (keys.includes('__proto__')) continue;
    let parent = form;
    keys.forEach((written, i) => {
      const key = written === '' && Array.isArray(parent) ? parent.length : written;
      const present = Object.hasOwn(parent, key) ? parent[key] : undefined;
      if (i === keys.length - 1) {
        parent[key] = present === undefined ? value : [present, value].flat();
        return;
      }
      // Only a short index makes an array: a[999999999] is a key.
      if (typeof present !== 'object') parent[key] = /^\d{0,2}$/.test(keys[i + 1]) ? [] : {};
      parent = /** @type {Fields} */ (parent[key]);
    });
  }
  return form;
}

/** @type {Map<string | undefined, (body: Buffer, options: {maxOutputLength: number}) => Buffer>} */
const DECOMPRESSORS = new Map([
  ['br', zlib.brotliDecompressSync],
  ['deflate', zlib.inflateSync],
  ['gzip', zlib.gunzipSync],
]);

/**
 * @param {Request} req
 * @param {Buffer} sent
 * @param {number} maxBytes
 * @returns {unknown} The body as its content type says to read it.
 */
function parseBody(req, sent, maxBytes) {
  if (sent.length > maxBytes) {
    throw new Refusal(413, `the body is over ${maxBytes} bytes; REQ_MB_LIMIT sets the limit`);
  }
  const contentType = req.headers['content-type'] ?? '';
  const type = essence(contentType);
  if (sent.length === 0) return type === MEDIA_TYPES.json ? {} : undefined;
  try {
    const body = DECOMPRESSORS.get(req.headers['content-encoding'])?.(sent, { maxOutputLength: maxBytes }) ?? sent;
    if (type === MEDIA_TYPES.json || type === STRUCTURED_EVENT) return JSON.parse(new TextDecoder().decode(body));
    if (type === MEDIA_TYPES.urlencoded) return parseForm(body.toString());
    if (!type.startsWith('text/')) return body;
    return new TextDecoder(new util.MIMEType(contentType).params.get('charset') ?? 'utf-8').decode(body);
  } catch (error) {
    throw new Refusal(400, `cannot read the body as ${type || 'bytes'}: ${error}`);
  }
}

// Events

/** An OpenTelemetry span that records nothing. */
const span = {
  ...Object.fromEntries(
    ['addEvent', 'addLink', 'addLinks', 'end', 'recordException', 'setAttribute', 'setAttributes', 'setStatus', 'updateName']
      .map((name) => [name, /** @returns {object} */ () => span])),
  isRecording: () => false,
  spanContext: () => ({ traceId: '0'.repeat(32), spanId: '0'.repeat(16), traceFlags: 0 }),
};

const tracer = {
  startSpan: () => span,
  /** @type {(...args: [...unknown[], (span: object) => unknown]) => unknown} */
  startActiveSpan: (...args) => /** @type {(span: object) => unknown} */ (args.at(-1))(span),
};

/**
 * @param {Request} req
 * @returns {Fields} The event's data and, for a CloudEvent, its attributes.
 */
function eventFields(req) {
  const type = essence(req.headers['content-type']);
  if (type === STRUCTURED_EVENT) {
    const { data, data_base64: encoded, ...attributes } = Object(req.body);
    if (!attributes.type || !attributes.source) throw new Refusal(400, 'a CloudEvent needs a type and a source');
    return {
      ...Object.fromEntries(Object.entries(attributes).map(([name, value]) => [`ce-${name}`, value])),
      data: typeof encoded === 'string' ? Buffer.from(encoded, 'base64') : data,
    };
  }
  const data = type.startsWith('multipart/') ? undefined : req.body;
  if (!req.headers['ce-type'] || !req.headers['ce-source']) return { data };
  return {
    'ce-datacontenttype': req.headers['content-type'],
    ...Object.fromEntries(Object.entries(req.headers).filter(([name]) => name.startsWith('ce-'))),
    data,
  };
}

/**
 * @param {unknown} data
 * @returns {Fields} The members that carry data in a structured CloudEvent.
 */
function dataMembers(data) {
  if (data instanceof Uint8Array) {
    return { datacontenttype: MEDIA_TYPES.bin, data_base64: Buffer.from(data).toString('base64') };
  }
  return { datacontenttype: typeof data === 'string' ? MEDIA_TYPES.text : MEDIA_TYPES.json, data };
}

/**
 * Posts a structured CloudEvent. The result and the error have the shape of axios's, which handlers expect.
 * @param {unknown} cloudEvent
 * @returns {Promise<Fields>}
 */
async function publishCloudEvent(cloudEvent) {
  const address = process.env.PUBLISHER_PROXY_ADDRESS;
  if (!address) throw new Error('cannot emit a CloudEvent: PUBLISHER_PROXY_ADDRESS is not set');
  const answer = await fetch(address, {
    method: 'POST',
    headers: { 'Content-Type': `${STRUCTURED_EVENT}; charset=utf-8` },
    body: typeof cloudEvent === 'string' ? cloudEvent : JSON.stringify(cloudEvent),
  });
  const { status, statusText } = answer;
  const response = { status, statusText, headers: Object.fromEntries(answer.headers), data: await answer.text() };
  if (!answer.ok) throw Object.assign(new Error(`the event publisher answered ${status}`), { response });
  return response;
}

/**
 * @param {string} type
 * @param {string} source
 * @param {unknown} data
 * @param {Fields} [attributes]
 * @returns {Promise<Fields>}
 */
function emitCloudEvent(type, source, data, attributes) {
  const time = new Date().toISOString();
  return publishCloudEvent({ specversion: '1.0', id: randomUUID(), time, type, source, ...dataMembers(data), ...attributes });
}

/**
 * @param {Request} req
 * @param {Response} res
 * @returns {Fields}
 */
function newEvent(req, res) {
  const fields = eventFields(req);
  return {
    ...fields,
    extensions: { request: req, response: res },
    tracer,
    emitCloudEvent,
    publishCloudEvent,
    /** @type {(id: string, type: string, data: unknown) => Fields} */
    buildResponseCloudEvent: (id, type, data) => ({
      id,
      type,
      source: fields['ce-source'],
      specversion: fields['ce-specversion'],
      eventtypeversion: fields['ce-eventtypeversion'],
      ...dataMembers(data),
    }),
    /** @type {(status: number) => void} */
    setResponseStatus: (status) => void res.status(status),
    /** @type {(name: string, value: HeaderValue) => void} */
    setResponseHeader: (name, value) => void res.set(name, value),
    /** @type {(type: string) => void} */
    setResponseContentType: (type) => void res.type(type),
  };
}

// Loading

/**
 * @param {string} name
 * @returns {string | undefined} The script that name means, with or without its extension.
 */
function findScript(name) {
  const candidates = [name, ...SCRIPT_EXTENSIONS.map((extension) => name + extension), path.join(name, 'index.js')];
  return candidates.find((file) =>
    SCRIPT_EXTENSIONS.includes(path.extname(file)) && fs.existsSync(file) && fs.statSync(file).isFile());
}

/** @returns {string | undefined} The script that package.json names. */
function packageMain() {
  if (!fs.existsSync('package.json')) return undefined;
  try {
    const manifest = JSON.parse(new TextDecoder().decode(fs.readFileSync('package.json')));
    return manifest.main && findScript(manifest.main);
  } catch (error) {
    throw new Refusal(422, `package.json: ${error}`);
  }
}

/**
 * @param {string} handler FILE.EXPORT, FILE or nothing.
 * @returns {{file: string, name: string}}
 */
function findEntry(handler) {
  const whole = handler ? findScript(handler) : (findScript('handler') ?? packageMain());
  if (whole) return { file: whole, name: 'main' };
  const suffix = path.extname(handler);
  const stem = handler.slice(0, handler.length - suffix.length);
  const file = suffix && findScript(stem);
  if (file) return { file, name: suffix.slice(1) };

  const scripts = fs.readdirSync('.').filter((each) => SCRIPT_EXTENSIONS.includes(path.extname(each)));
  if (!handler && scripts.length === 1) return { file: scripts[0], name: 'main' };
  throw new Refusal(422, `there is no ${stem || 'handler'}.js; scripts: ${scripts.join(', ') || 'none'}`);
}

/**
 * @param {string} file
 * @param {string} name
 * @param {Fields} namespace What import() gave. A CommonJS module's exports are its default.
 * @returns {Handler}
 */
function findExport(file, name, namespace) {
  const inner = Object(namespace.default);
  const fallback = [namespace.default, inner.default].find((each) => typeof each === 'function');
  const found = namespace[name] ?? inner[name] ?? (name === 'main' ? fallback : undefined);
  if (typeof found === 'function') return found.bind(inner);
  if (found !== undefined) {
    throw new Refusal(422, `${file}: the export "${name}" is not a function: its type is ${typeof found}`);
  }
  const names = new Set([...Object.keys(namespace), ...Object.keys(inner)]);
  if (!fallback) names.delete('default');
  names.delete('module.exports');
  throw new Refusal(422, `${file} has no export "${name}"; exports: ${[...names].join(', ') || 'none'}`);
}

/**
 * Node keeps the place of an ES module's syntax error out of its stack, until it passes through a vm script.
 * @param {Error} error
 * @returns {string}
 */
function stackWithSource(error) {
  try {
    vm.runInNewContext('throw error', { error });
  } catch {
    // It is the same error.
  }
  return String(error.stack);
}

/**
 * Node's error for an import that it cannot resolve names the importer, and no line.
 * @param {string} message
 * @returns {string | undefined} FILE:LINE
 */
function placeOfImport(message) {
  const [, missing, importer] = /^Cannot find \w+ '(.+)' imported from (.+)/.exec(message) ?? [];
  if (!importer || !fs.existsSync(importer)) return undefined;
  const name = path.basename(missing);
  const line = fs.readFileSync(importer, 'utf8').split('\n').findIndex((text) =>
    /(?:from|import)[\s(]*['"]([^'"]+)/.exec(text)?.[1].split('/').includes(name));
  return path.relative('.', importer) + (line < 0 ? '' : `:${line + 1}`);
}

/**
 * @param {unknown} error What importing file threw.
 * @param {string} file
 * @param {string} dir
 * @returns {string} The cause, after the innermost place in the user's own code.
 */
function describeImportError(error, file, dir) {
  if (!(error instanceof Error)) return `${file}: threw ${util.inspect(error)}`;
  /** @type {(text: string) => string} */
  const shorten = (text) => text.replace(/file:\/\/\S+/g, (url) => querystring.unescape(url.slice('file://'.length)))
    .replaceAll(`${dir}/`, '');
  const places = shorten(stackWithSource(error)).split('\n')
    .map((line) => /^(?:\s+at (?:.*? \(|async )?)?([^:]+:\d+)(?::\d+\)?)?$/.exec(line)?.[1] ?? '')
    .filter((place) => place && !path.isAbsolute(place) && fs.existsSync(place.split(':')[0]));
  const place = placeOfImport(error.message) ?? places.find((each) => !each.startsWith('node_modules/')) ?? places[0];
  return `${place ?? file}: ${error.name}: ${shorten(error.message.split('\nRequire stack:')[0])}`;
}

/**
 * @param {Specialization} spec
 * @returns {Promise<Loaded>}
 */
async function load(spec) {
  const { function: name = '', namespace = '', runtime = '' } = spec;
  Object.assign(process.env, { FUNC_NAME: name, FUNC_RUNTIME: runtime, SERVICE_NAMESPACE: namespace }, spec.env);
  const limit = Number(process.env.REQ_MB_LIMIT || 1);
  if (!(limit > 0)) throw new Refusal(422, `REQ_MB_LIMIT is "${process.env.REQ_MB_LIMIT}", not a positive number`);

  process.chdir(spec.dir);
  const dir = process.cwd();
  const entry = findEntry(spec.handler ?? '');
  const exported = await import(pathToFileURL(entry.file).href).catch((error) => {
    console.error(error);
    throw new Refusal(422, describeImportError(error, entry.file, dir));
  });
  return {
    handler: findExport(entry.file, entry.name, exported),
    context: { 'function-name': name, namespace, runtime, 'body-size-limit': limit },
    maxBodyBytes: Math.floor(limit * MEBIBYTE),
  };
}

// Serving

/**
 * @param {Request} req
 * @param {string} name In lower case.
 * @returns {string | undefined} The value of one of the agent's headers, which the handler then cannot see.
 */
function takeHeader(req, name) {
  const value = req.headers[name];
  if (value === undefined) return undefined;
  // Node derives headersDistinct from rawHeaders on first use, by their original count.
  delete req.headersDistinct[name];
  delete req.headers[name];
  req.rawHeaders.splice(req.rawHeaders.findIndex((each, i) => i % 2 === 0 && each.toLowerCase() === name), 2);
  return String(value);
}

/**
 * Leaves out an error's other members, which often hold the credentials of a failed request.
 * @param {unknown} error
 * @returns {string} The stack, and that of the error's cause.
 */
function stackOf(error) {
  if (!(error instanceof Error)) return util.inspect(error);
  return error.cause instanceof Error ? `${error.stack}\nCaused by ${error.cause.stack}` : String(error.stack);
}

/**
 * @param {string} text
 * @returns {string} As many whole characters as fit in the header, percent-encoded.
 */
function encodeLog(text) {
  let encoded = '';
  for (const character of text.toWellFormed()) {
    const next = encodeURIComponent(character);
    if (encoded.length + next.length > MAX_LOG_BYTES) break;
    encoded += next;
  }
  return encoded;
}

/**
 * @param {Response} res
 * @param {unknown} error
 * @returns {void}
 */
function fail(res, error) {
  if (error instanceof Refusal) {
    res.status(error.status).type('text').send(error.message.replace(/\s*\n\s*/g, ' '));
    return;
  }
  const stack = stackOf(error);
  console.error(stack);
  if (res.writableEnded) return;
  if (res.headersSent) {
    res.destroy();
    return;
  }
  res.getHeaderNames().forEach((name) => res.removeHeader(name));
  res.status(500).type('text').set('Fnfleet-Log', encodeLog(stack));
  res.send(typeof error === 'string' ? error : 'Internal server error');
}

/**
 * @param {Loaded} loaded
 * @param {Request} req
 * @param {Response} res
 * @returns {Promise<void>}
 */
async function call({ handler, context, maxBodyBytes }, req, res) {
  const timeout = Number(takeHeader(req, 'fnfleet-timeout') ?? DEFAULT_TIMEOUT_SECONDS);
  req.originalUrl = req.url ?? '/';
  req.path = req.originalUrl.split('?', 1)[0];
  req.query = querystring.parse(req.originalUrl.slice(req.path.length + 1));
  req.body = parseBody(req, await readBody(req), maxBodyBytes);

  /** @type {Respond} */
  const respond = (body, status, headers) => {
    if (res.writableEnded) return;
    if (headers) res.set(headers);
    if (status) res.status(status);
    if (typeof body === 'string') res.end(Buffer.from(body));
    else res.send(body);
  };
  respond(await handler(newEvent(req, res), { ...context, timeout }, respond));
}

/** @returns {boolean} Whether the import or an earlier call left a timer, a request or a connection going. */
function hasBackgroundWork() {
  // The runtime's own sockets and its output are pipes.
  return process.getActiveResourcesInfo().some((kind) => kind !== 'PipeWrap');
}

/** @returns {Promise<void>} */
async function main() {
  captureOutput();
  /** @type {Loaded | undefined} */
  let loaded;
  let calls = 0;
  let stopping = false;
  /**
   * Fails the call under way, if nothing else runs in the process that could have caused an uncaught error.
   * @type {((error: unknown) => void) | undefined}
   */
  let failLoneCall;

  /** @type {(req: Request, res: Response) => Promise<void>} */
  const specialize = async (req, res) => {
    if (req.method === 'POST') {
      try {
        loaded = await load(JSON.parse((await readBody(req)).toString()));
      } catch (error) {
        throw error instanceof Refusal ? error : new Refusal(422, String(error));
      }
    }
    res.status(204).end();
  };
  /** @type {() => void} */
  const exitIfDone = () => {
    if (stopping && calls === 0) process.exit(0);
  };

  // The fleet has the timeouts and the limits, so none of Node's may end a call or an idle connection.
  const server = http.createServer({
    IncomingMessage: Request,
    ServerResponse: Response,
    headersTimeout: 0,
    keepAliveTimeout: 0,
    requestTimeout: 0,
    maxHeaderSize: MEBIBYTE,
  }, (req, res) => {
    calls++;
    res.on('close', () => {
      calls--;
      failLoneCall = undefined;
      exitIfDone();
    });
    if (stopping) res.shouldKeepAlive = false;
    /** @type {(error: unknown) => void} */
    const failCall = (error) => fail(res, error);
    const serve = () => (loaded ? call(loaded, req, res) : specialize(req, res)).catch(failCall);
    const tag = takeHeader(req, 'fnfleet-log-tag');
    // Following a call slows each of its promises, so it is done only where there is other work to tell it from.
    const alone = tag === undefined && calls === 1 && !hasBackgroundWork();
    failLoneCall = alone ? failCall : undefined;
    if (alone) serve();
    else currentCall.run({ tag, fail: failCall }, serve);
  });

  // Node loads its module loader and its CommonJS lexer on the first import, which must not be the handler's.
  await import(pathToFileURL(__filename).href);
  process.on('SIGTERM', () => {
    stopping = true;
    server.close();
    exitIfDone();
  });
  server.listen({ fd: LISTENER_FD }, () => {
    // Unhandled rejections arrive here too. Only the call that caused the error fails, and the process goes on.
    process.on('uncaughtException', (error) => {
      const failCall = currentCall.getStore()?.fail ?? failLoneCall;
      if (failCall) failCall(error);
      else console.error(stackOf(error));
    });
  });
}

main();
