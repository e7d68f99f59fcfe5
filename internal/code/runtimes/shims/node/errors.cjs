// Errors, as the caller and the log get them.
'use strict';

const http = require('node:http');
const util = require('node:util');

/** A fault whose message is complete as it stands, and the status that answers it. */
class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} [message]
   */
  constructor(status, message = http.STATUS_CODES[status]) {
    super(message);
    this.status = status;
    this.statusCode = status;
  }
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

exports.Refusal = Refusal;
exports.stackOf = stackOf;
