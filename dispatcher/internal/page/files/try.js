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
      const job = await post('jobs', { function: String(form.get('function')).trim() }, file instanceof File && file.name ? file : String(form.get('input')));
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
      h('div', { class: 'heading' }, h('button', { class: 'primary' }, 'Run'), h('label', {}, 'Or send a file ', h('input', { type: 'file', name: 'file' })))),
    await detail?.(),
  ];
}
