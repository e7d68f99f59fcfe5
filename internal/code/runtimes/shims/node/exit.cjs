// Guards process.exit() when each call has the process to itself. An exit by any code but the current call is postponed.
'use strict';

const { currentCall } = require('./calls.cjs');
const { Refusal } = require('./errors.cjs');
const { notifyAgent } = require('./output.cjs');

const exitNow = process.exit.bind(process);

/** @type {import('node:http').ServerResponse | undefined} The response of the call that began last. */
let latest;
/** @type {{code: Parameters<typeof exitNow>[0]} | undefined} */
let postponed;

/** @returns {void} */
function exitIfDue() {
  if (!postponed || latest?.closed === false) return;
  if (latest?.writableEnded) notifyAgent('exited', 'fnfleet: the process exits between two calls\n');
  exitNow(postponed.code);
}

/**
 * Postpones an exit by other code until this response is sent.
 * @param {import('node:http').ServerResponse} res
 * @returns {void}
 */
function holdExitFor(res) {
  latest = res.on('close', exitIfDue);
}

/** @returns {void} */
function guardExit() {
  let handlingUncaught = false;
  process.on('uncaughtExceptionMonitor', () => {
    handlingUncaught = true;
    process.nextTick(() => { handlingUncaught = false; });
  });
  process.exit = /** @type {typeof process.exit} */ ((code = process.exitCode) => {
    if (currentCall()?.res.writableEnded === false) exitNow(code);
    const first = !postponed;
    postponed ??= { code };
    exitIfDue();
    if (first) notifyAgent('exiting', `fnfleet: process.exit(${code ?? 0}) waits for the call under way\n`);
    // Throw, so that the code after the exit does not run. In a listener for uncaught errors, a throw would kill Node.
    if (!handlingUncaught) throw new Refusal(500, 'the process is about to exit');
  });
}

module.exports = { exitNow, guardExit, holdExitFor };
