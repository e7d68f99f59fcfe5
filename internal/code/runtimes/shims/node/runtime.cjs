// fnfleet's Node runtime: loads one handler and serves it on the socket at descriptor 3.
// PROTOCOL.md has the protocol, and docs/runtimes.md what a handler sees.
'use strict';

const http = require('node:http');
const querystring = require('node:querystring');
const { pathToFileURL } = require('node:url');

const { parseBody, readBody } = require('./body.cjs');
const { currentCall, runCall, watchTimers } = require('./calls.cjs');
const { Refusal, stackOf } = require('./errors.cjs');
const { newEvent } = require('./event.cjs');
const { exitNow, guardExit, holdExitFor } = require('./exit.cjs');
const { entityTag } = require('./headers.cjs');
const { load } = require('./load.cjs');
const { captureOutput, setPodTag } = require('./output.cjs');
const { Request } = require('./request.cjs');
const { Response } = require('./response.cjs');
const { destroy, fail, onPipe, passOn, responder, sendResult } = require('./result.cjs');

const LISTENER_FD = 3;
const MEBIBYTE = 1 << 20;
const DEFAULT_TIMEOUT_SECONDS = 180;
const DEFAULT_PAYLOAD_BYTES = 16 * MEBIBYTE;
const AGENT_HEADERS = new Set(['fnfleet-log-tag', 'fnfleet-payload-limit', 'fnfleet-timeout']);

/**
 * @typedef {import('./load.cjs').Loaded} Loaded
 * @typedef {Record<string, string | undefined>} AgentHeaders By their names in lower case.
 */

/**
 * @param {Request} req
 * @returns {AgentHeaders} The headers that are meant for the runtime, which the handler then cannot see.
 */
function takeAgentHeaders(req) {
  /** @type {AgentHeaders} */
  const taken = {};
  /** @type {Record<string, string[]>} */
  const distinct = Object.create(null);
  const { headers, rawHeaders } = req;
  req.rawHeaders = [];
  for (let i = 0; i < rawHeaders.length; i += 2) {
    const name = rawHeaders[i].toLowerCase();
    if (AGENT_HEADERS.has(name)) {
      taken[name] = rawHeaders[i + 1];
      delete headers[name];
    } else {
      req.rawHeaders.push(rawHeaders[i], rawHeaders[i + 1]);
      (distinct[name] ??= []).push(rawHeaders[i + 1]);
    }
  }
  // Node would derive this on first use, from as many raw headers as there were at first.
  req.headersDistinct = distinct;
  return taken;
}

/**
 * Gives a request and its response what Express's router does.
 * @param {Request} req
 * @param {Response} res
 * @returns {void}
 */
function route(req, res) {
  const { path, url = '' } = req;
  req.originalUrl = url;
  req.query = querystring.parse(url.slice(path.length + 1), '&', '=', { maxKeys: 0 });
  req.params.path = path.includes('%') ? path.split('/').map((segment) => querystring.unescape(segment)) : path.split('/');
  req.res = res;
  req.next = (error) => passOn(res, error);
}

/**
 * @param {Loaded} loaded
 * @param {AgentHeaders} fromAgent
 * @param {Request} req
 * @param {Response} res
 * @returns {Promise<void>}
 */
async function call({ handler, context, maxMebibytes, express }, fromAgent, req, res) {
  const timeout = Number(fromAgent['fnfleet-timeout'] ?? DEFAULT_TIMEOUT_SECONDS);
  const payloadLimit = Number(fromAgent['fnfleet-payload-limit'] ?? DEFAULT_PAYLOAD_BYTES);
  const limit = maxMebibytes === Infinity
    ? { bytes: payloadLimit, setting: '--max-payload' }
    : { bytes: Math.floor(maxMebibytes * MEBIBYTE), setting: 'REQ_MB_LIMIT' };
  route(req, res);
  req.body = parseBody(req.headers, await readBody(req), limit);
  if (express) {
    Object.setPrototypeOf(req, express.request);
    Object.setPrototypeOf(res, express.response);
  }
  res.on('pipe', onPipe).destroy = destroy;
  const result = await handler(newEvent(req, res), { timeout, 'body-size-limit': limit.bytes / MEBIBYTE, ...context }, responder(res));
  await sendResult(res, result);
}

/** @returns {Promise<void>} */
async function main() {
  captureOutput();
  /** @type {Loaded | undefined} */
  let loaded;
  let calls = 0;
  let stopping = false;

  /** @type {(req: Request, res: Response) => Promise<void>} */
  const specialize = async (req, res) => {
    if (req.method === 'POST') {
      try {
        const spec = JSON.parse((await readBody(req)).toString());
        watchTimers();
        if (spec.podTag) {
          setPodTag(spec.podTag);
          guardExit();
        }
        loaded = await load(spec);
      } catch (error) {
        throw error instanceof Refusal ? error : new Refusal(422, String(error));
      }
    }
    res.status(204).end();
  };
  /** @type {() => void} */
  const exitIfDone = () => {
    if (stopping && calls === 0) exitNow(0);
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
      exitIfDone();
    });
    if (stopping) res.shouldKeepAlive = false;
    /** @type {(error: unknown) => void} */
    const failCall = (error) => fail(res, error);
    if (!loaded) {
      specialize(req, res).catch(failCall);
      return;
    }
    const fromAgent = takeAgentHeaders(req);
    const serve = () => call(/** @type {Loaded} */ (loaded), fromAgent, req, res).catch(failCall);
    holdExitFor(res);
    runCall({ tag: fromAgent['fnfleet-log-tag'], res, fail: failCall }, serve);
  });
  server.maxHeadersCount = 0;
  // A Unix socket has no address. The agent is in the same pod, as the proxy in front of a Kyma function is.
  server.on('connection', (socket) => Object.defineProperty(socket, 'remoteAddress', { value: '127.0.0.1' }));

  // The first hash sets OpenSSL up, which the first call must not wait for.
  entityTag(Buffer.alloc(0));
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
      const culprit = currentCall();
      if (culprit) culprit.fail(error);
      else if (!(error instanceof Refusal)) console.error(stackOf(error));
    });
  });
}

main();
