// Helpers that all of a page's scripts share. The page defines PALETTE.
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

const getElement = (id) => document.getElementById(id);
const getColor = (index) => PALETTE[index % PALETTE.length];

function clearElements(...ids) {
  for (const id of ids) getElement(id).replaceChildren();
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

// Returns the new element.
function appendSvg(parent, tag, attributes, text) {
  const child = parent.appendChild(document.createElementNS(SVG_NAMESPACE, tag));
  if (text !== undefined) child.textContent = text;
  setAttributes(child, attributes);
  return child;
}

// Returns the new element.
function appendElement(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}
