// Elements are made by these alone, and text only ever becomes a text node or an attribute's value.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

const handlers = /** @type {const} */ (['onclick', 'onsubmit', 'onchange', 'oninput']);

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child === false || child === null || child === undefined) return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/** @param {Element} element @param {Attributes} attributes @param {Child} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === 'function') Reflect.set(element, name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? '' : String(value));
  }
  for (const node of nodesOf(children)) element.append(node);
  return element;
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

/**
 * Makes an element's children like the given ones, and changes no more than differs. So focus, scrolling and what was typed stay.
 * @param {Element} parent @param {Child} children
 */
export function patch(parent, children) {
  const wanted = nodesOf(children);
  wanted.forEach((node, i) => {
    const present = parent.childNodes[i];
    if (!present) parent.append(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (present instanceof Element && node instanceof Element) update(present, node);
    else if (present.nodeValue !== node.nodeValue) present.nodeValue = node.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Element} present @param {Element} wanted */
function update(present, wanted) {
  for (const name of present.getAttributeNames()) {
    if (name !== 'open' && !wanted.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  for (const name of handlers) Reflect.set(present, name, Reflect.get(wanted, name));
  patch(present, [...wanted.childNodes]);
}
