// Finding a function's handler and importing it, or saying why that fails.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const querystring = require('node:querystring');
const { pathToFileURL } = require('node:url');
const util = require('node:util');
const vm = require('node:vm');

const { Refusal } = require('./errors.cjs');
const { importedExpress } = require('./express.cjs');

const SCRIPT_EXTENSIONS = ['.js', '.mjs', '.cjs'];

/**
 * @typedef {Record<string, unknown>} Fields
 * @typedef {(event: Fields, context: Fields, respond: import('./result.cjs').Respond) => unknown} Handler
 * @typedef {{dir: string, handler?: string, env?: Record<string, string> | null,
 *   function?: string, namespace?: string, runtime?: string}} Specialization
 * @typedef {{handler: Handler, context: Fields, maxMebibytes: number, express: ReturnType<typeof importedExpress>}} Loaded
 */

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
    // The script throws the same error, now with its place in the stack.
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
  const limit = Number(process.env.REQ_MB_LIMIT || Infinity);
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
    context: { 'function-name': name, namespace, runtime },
    maxMebibytes: limit,
    express: importedExpress(),
  };
}

module.exports = { load };
