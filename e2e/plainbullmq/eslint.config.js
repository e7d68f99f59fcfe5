'use strict';

module.exports = require('../../internal/code/runtimes/shims/eslint.config.js');
