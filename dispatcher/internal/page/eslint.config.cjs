'use strict';

const js = require('@eslint/js');
const globals = require('globals');

module.exports = [
  { ignores: ['eslint.config.cjs'] },
  js.configs.recommended,
  {
    languageOptions: { sourceType: 'module', globals: globals.browser },
    rules: { eqeqeq: 'error', 'no-shadow': 'error', 'no-var': 'error', 'prefer-const': 'error' },
  },
];
