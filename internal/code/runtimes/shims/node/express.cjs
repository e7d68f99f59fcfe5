// Using the real Express, where a function has imported it.
'use strict';

const { Response } = require('./response.cjs');
const { waitBeforeEnding } = require('./result.cjs');

/** @typedef {{request: object, response: Response & {render: (...args: unknown[]) => void}}} Application */

/**
 * Looks only among the modules that are loaded already, as loading Express takes several times as long as a first call.
 * @returns {Application | undefined} An application of Express 5, the version that Kyma has.
 */
function importedExpress() {
  const isExpress5 = (/** @type {string} */ file) =>
    file.endsWith('/node_modules/express/index.js') && require(file.replace(/index\.js$/, 'package.json')).version.startsWith('5.');
  const file = Object.keys(require.cache).find(isExpress5);
  if (!file) return undefined;

  /** @type {Application} */
  const app = require(file)();
  // Express's own sendFile takes a function in a hidden folder for a hidden file, and tags a file by its time.
  app.response.sendFile = Response.prototype.sendFile;
  const { render } = app.response;
  Object.assign(app.response, {
    /**
     * Keeps the call open until the view is rendered.
     * @this {Response}
     * @param {string} view
     * @param {unknown[]} rest Options, and then a callback. Either may be left out.
     * @returns {void}
     */
    render(view, ...rest) {
      /** @type {(error: unknown, html: string) => unknown} */
      const send = (error, html) => (error ? this.req.next(error) : this.send(html));
      const callback = /** @type {typeof send} */ (rest.find((each) => typeof each === 'function') ?? send);
      const options = rest.find((each) => typeof each === 'object');
      waitBeforeEnding(this, new Promise((resolve) => {
        /** @type {typeof send} */
        const rendered = (error, html) => resolve(callback(error, html));
        Reflect.apply(render, this, [view, options, rendered]);
      }));
    },
  });
  return app;
}

module.exports = { importedExpress };
