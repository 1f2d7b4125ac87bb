// Small helpers for the views. A profile's text only ever becomes text nodes.

const grouped = (number) => number.toLocaleString("en-US");
const percent = (ratio) => `${(100 * ratio).toFixed(1)}%`;
const signedPercent = (number) => `${number > 0 ? "+" : ""}${number.toFixed(1)}%`;
const signedTime = (us) => `${us > 0 ? "+" : ""}${time(us)}`;
const sentence = (words) => `${words}.`;
const largest = (rows, value) => rows.reduce((most, row) => Math.max(most, value(row)), 0);

function time(us) {
  const size = Math.abs(us);
  if (size >= 1e6) return `${(us / 1e6).toFixed(2)} s`;
  return size >= 1e3 ? `${(us / 1e3).toFixed(2)} ms` : `${us.toFixed(2)} µs`;
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child));
  return node;
}

const hint = (words) => element("p", { className: "hint" }, words);

function section(title, ...children) {
  const id = title.toLowerCase().replaceAll(" ", "-");
  return element("section", { id }, element("h2", {}, title), ...children);
}

// Messages put commands and options in backticks.
const withCode = (words) =>
  words.split(/`((?:--|npukit )[^`]*)`/).map((part, index) => (index % 2 ? element("code", {}, part) : part));

function card(tone, title, messages) {
  const paragraphs = messages.map((message) => element("p", {}, ...withCode(message)));
  return element("div", { className: `card ${tone}` }, element("h3", {}, title), ...paragraphs);
}

// Each figure is a title, a value and perhaps a remark.
function figures(list) {
  const figure = ([title, value, remark]) =>
    element("div", {}, element("dt", {}, title),
      element("dd", {}, value, remark && element("small", {}, ` ${remark}`)));
  return element("dl", {}, ...list.filter((entry) => entry).map(figure));
}

// Shows one view at a time. Each is a title and a function that draws it.
function chooser(label, views) {
  const shown = element("div", {});
  const select = element("select", { ariaLabel: label, hidden: views.length === 1 });
  views.forEach(([title]) => select.append(element("option", {}, title)));
  select.onchange = () => shown.replaceChildren(views[select.selectedIndex][1]());
  select.onchange();
  return [!select.hidden && element("div", { className: "row" }, select), shown];
}
