// Making and finding elements.

export const find = (selector) => document.querySelector(selector);
export const settings = find("main").dataset;

// Strings become text nodes, so nothing from a text or the table is read as markup.
export function element(tag, properties, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) if (child) node.append(child);
  return node;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
