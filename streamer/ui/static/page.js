// Building elements and wording numbers. Names from the topic reach the page only as text nodes.

export const byId = (id) => document.getElementById(id);
export const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function showFigures(list, figures) {
  const entry = ([label, text]) => element("div", "", element("dt", "", label), element("dd", "", text));
  list.replaceChildren(...Object.entries(figures).map(entry));
}

const worded = (options) => {
  const format = new Intl.NumberFormat(undefined, { signDisplay: "negative", ...options });
  return (value) => (value == null ? "–" : format.format(value));
};
export const count = worded({});
export const percent = worded({ style: "percent" });
export const score = worded({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const amount = worded({ maximumSignificantDigits: 4, maximumFractionDigits: 1, roundingPriority: "morePrecision" });
export const moment = (milliseconds) => new Date(milliseconds).toLocaleString();
