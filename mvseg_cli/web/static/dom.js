// Making elements. Text only ever goes in as text.

const SVG = "http://www.w3.org/2000/svg";

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) => filled(document.createElementNS(SVG, tag), attributes, children);
export const swatch = (color) => html("span", { class: "swatch", style: `--color:${color}` });

// What a reload should keep lies in the address.
export const remembered = (name) => new URLSearchParams(location.hash.slice(1)).get(name);

export function remember(values) {
  const all = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(values)) all.set(name, value);
  history.replaceState(null, "", `#${all}`);
}
