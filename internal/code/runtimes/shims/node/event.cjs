// A handler's first argument: the request's data, CloudEvents in and out, and a tracer.
'use strict';

const { randomUUID } = require('node:crypto');

const { STRUCTURED_EVENT } = require('./body.cjs');
const { Refusal } = require('./errors.cjs');
const { essence } = require('./headers.cjs');

/**
 * @typedef {Record<string, unknown>} Fields
 * @typedef {import('./request.cjs').Request} Request
 * @typedef {import('./response.cjs').Response} Response
 */

const SPAN_METHODS = ['addEvent', 'addLink', 'addLinks', 'end', 'recordException', 'setAttribute', 'setAttributes', 'setStatus', 'updateName'];

/**
 * @param {Request} req
 * @returns {object} An OpenTelemetry span that records nothing, and has the ids of the request's trace.
 */
function newSpan(req) {
  const [, traceId = '0'.repeat(32), spanId = '0'.repeat(16), flags = '0'] =
    /^\w\w-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})/.exec(String(req.headers.traceparent)) ?? [];
  const span = {
    ...Object.fromEntries(SPAN_METHODS.map((name) => [name, /** @returns {object} */ () => span])),
    isRecording: () => false,
    spanContext: () => ({ traceId, spanId, traceFlags: parseInt(flags, 16) }),
  };
  return span;
}

/**
 * @param {Request} req
 * @returns {Fields}
 */
function newTracer(req) {
  return {
    startSpan: () => newSpan(req),
    /** @type {(...args: [...unknown[], (span: object) => unknown]) => unknown} */
    startActiveSpan: (...args) => /** @type {(span: object) => unknown} */ (args.at(-1))(newSpan(req)),
  };
}

/** @returns {Fields} The attributes that Kyma's handlers can count on, even if the sender left them out. */
function defaultAttributes() {
  return { 'ce-specversion': '1.0', 'ce-time': new Date().toISOString() };
}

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
      ...defaultAttributes(),
      ...Object.fromEntries(Object.entries(attributes).map(([name, value]) => [`ce-${name}`, value])),
      data: typeof encoded === 'string' ? Buffer.from(encoded, 'base64') : data,
    };
  }
  const data = type.startsWith('multipart/') ? undefined : req.body;
  if (!req.headers['ce-type'] || !req.headers['ce-source']) return data === undefined ? {} : { data };
  return {
    ...defaultAttributes(),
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
    return { datacontenttype: 'application/octet-stream', data_base64: Buffer.from(data).toString('base64') };
  }
  return { datacontenttype: typeof data === 'string' ? 'text/plain' : 'application/json', data };
}

/**
 * @param {string} text
 * @returns {unknown}
 */
function jsonOrText(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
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
  const response = { status, statusText, headers: Object.fromEntries(answer.headers), data: jsonOrText(await answer.text()) };
  if (!answer.ok) throw Object.assign(new Error(`the event publisher answered ${status}`), { response, status });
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
    extensions: { request: req, response: res },
    tracer: newTracer(req),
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
    /** @type {(name: string, value: string | number | string[]) => void} */
    setResponseHeader: (name, value) => void res.set(name, value),
    /** @type {(type: string) => void} */
    setResponseContentType: (type) => void res.type(type),
    // This comes last, as V8 is several microseconds slower at adding members to a copy.
    ...fields,
  };
}

module.exports = { newEvent };
