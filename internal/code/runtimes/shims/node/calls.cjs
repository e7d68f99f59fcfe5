// Tracks which call the running code belongs to, so that work that one call leaves running cannot harm a later call.
'use strict';

const { AsyncLocalStorage } = require('node:async_hooks');

/** @typedef {{tag: string | undefined, res: import('node:http').ServerResponse, fail: (error: unknown) => void}} Call */

/**
 * Follows a call through callbacks and promises. Node does no such tracking until the first `run`.
 * @type {AsyncLocalStorage<Call>}
 */
const followed = new AsyncLocalStorage();

/** @type {Call | undefined} The call that began last. */
let latest;
/** Tracking slows every promise, so it starts only once a call may overlap other work. It then stays on. */
let following = false;
let hasUnfollowedCalls = false;
let hasUnrefTimers = false;

/**
 * Notes from now on whether a timer is unref'd, which hides it from Node's list of active resources.
 * @returns {void}
 */
function watchTimers() {
  const timer = setTimeout(() => {});
  clearTimeout(timer);
  const prototype = Object.getPrototypeOf(timer);
  const { unref } = prototype;
  /** @type {(this: NodeJS.Timeout) => NodeJS.Timeout} */
  prototype.unref = function noteUnref() {
    hasUnrefTimers = true;
    return unref.call(this);
  };
}

/** @returns {boolean} Whether the import or an earlier call left a timer, a request or a connection going. */
function hasBackgroundWork() {
  // The runtime's own sockets and its output are pipes.
  return hasUnrefTimers || process.getActiveResourcesInfo().some((kind) => kind !== 'PipeWrap');
}

/**
 * @param {Call} call
 * @param {() => void} serve
 * @returns {void}
 */
function runCall(call, serve) {
  following ||= call.tag !== undefined || latest?.res.writableEnded === false || hasBackgroundWork();
  hasUnfollowedCalls ||= !following;
  latest = call;
  if (following) followed.run(call, serve);
  else serve();
}

/** @returns {Call | undefined} The call that started the running code, if that is known. */
function currentCall() {
  return following ? followed.getStore() : latest;
}

/** @returns {boolean} Whether a call that has answered, and not the import, left the running code behind. */
function isLeftBehind() {
  const call = currentCall();
  return call ? call !== latest || call.res.closed : hasUnfollowedCalls;
}

module.exports = { currentCall, isLeftBehind, runCall, watchTimers };
