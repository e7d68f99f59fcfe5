// Submits pasted input as a job, and shows that below. Nothing in the address can submit one.

import { post } from './api.js';
import { h } from './dom.js';
import { jobDetail } from './job.js';
import { act } from './parts.js';

/** @type {Record<string, string>} */
const hints = {
  krm: 'A ResourceList, with any config as its functionConfig',
  http: 'The body of a POST to /',
  crossplane: 'Choose a file with a RunFunctionRequest, in protobuf',
};

const mediaTypes = ['application/json', 'text/plain', 'application/x-www-form-urlencoded'];

/** @returns {View} */
export function tryView() {
  /** @type {ReturnType<typeof jobDetail> | undefined} */
  let detail;
  let submitting = false;

  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
    const file = form.get('file');
    if (submitting) return;
    submitting = true;
    act(async () => {
      const input = file instanceof File && file.name ? file : String(form.get('input'));
      // A Blob is sent with exactly its type, where a string would always go as text/plain.
      const body = new Blob([input], { type: String(form.get('type')).trim() || (input instanceof File ? input.type : '') });
      const job = await post('jobs', { function: String(form.get('function')).trim() }, body);
      detail = jobDetail(job.id, true);
    }).finally(() => { submitting = false; });
  };

  return async ({ fleet, query }) => [
    h('form', { class: 'try', onsubmit: submit },
      h('div', { class: 'heading' }, h('h1', {}, 'Try a function')),
      h('label', {}, 'Function or image',
        h('input', { name: 'function', list: 'functions', value: query.get('function') ?? '', required: true, autocomplete: 'off', spellcheck: 'false' })),
      h('datalist', { id: 'functions' }, fleet.functions.map((f) => h('option', { value: f.name }))),
      h('label', {}, 'Input', h('textarea', {
        name: 'input', rows: 8, spellcheck: 'false',
        placeholder: hints[fleet.functions.find((f) => f.name === query.get('function'))?.protocol ?? ''] ?? 'What the function reads',
      })),
      h('label', {}, 'Content type, for an HTTP function',
        h('input', { name: 'type', list: 'types', pattern: '[ -~]*', placeholder: "None, or the file's own", autocomplete: 'off', spellcheck: 'false' })),
      h('datalist', { id: 'types' }, mediaTypes.map((value) => h('option', { value }))),
      h('div', { class: 'heading' }, h('button', { class: 'primary' }, 'Run'), h('label', {}, 'Or send a file ', h('input', { type: 'file', name: 'file' })))),
    await detail?.(),
  ];
}
