// A table that sorts by any column, and that can be filtered once it is long.

const FIRST_ROWS = 15;
const MORE_ROWS = 500;

// A column's value is what it sorts by. One that is null or undefined shows as a dash.
const column = (className, show) => (title, key) =>
  ({ title, className, show, value: typeof key === "string" ? (row) => row[key] : key });
const textColumn = column("text", String);
const wordColumn = column("word", String);
const shapesColumn = column("shapes", (shapes) => element("div", { title: shapes }, shapes));
const countColumn = column("number", grouped);
const timeColumn = column("number", time);
const ratioColumn = column("number", percent);

function compareValues(a, b) {
  return typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b;
}

function sortedRows(rows, by, descending) {
  const known = rows.filter((row) => by.value(row) != null);
  known.sort((a, b) => (descending ? -1 : 1) * compareValues(by.value(a), by.value(b)));
  return known.concat(rows.filter((row) => by.value(row) == null));
}

function tableRow(row, columns, isMarked) {
  const cells = columns.map(({ className, show, value }) =>
    element("td", { className }, value(row) == null ? "–" : show(value(row), row)));
  return element("tr", { className: isMarked(row) ? "marked" : "" }, ...cells);
}

function table(rows, wanted, isMarked = () => false) {
  const columns = wanted.filter((entry) => entry && rows.some((row) => entry.value(row) != null));
  const words = columns.filter(({ className }) => ["text", "word", "shapes"].includes(className));
  const body = element("tbody", {});
  const more = element("button", {});
  const filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  let ordered = rows;
  let limit = FIRST_ROWS;

  function draw() {
    const sought = filter.value.toLowerCase();
    const matches = (row) => words.some(({ value }) => `${value(row) ?? ""}`.toLowerCase().includes(sought));
    const kept = sought ? ordered.filter(matches) : ordered;
    body.replaceChildren(...kept.slice(0, limit).map((row) => tableRow(row, columns, isMarked)));
    more.hidden = kept.length <= limit;
    more.textContent = `Show more (${grouped(kept.length - limit)} left)`;
  }

  const heads = columns.map((by) => {
    const button = element("button", {}, by.title);
    const head = element("th", { className: by.className }, button);
    button.onclick = () => {
      const order = head.getAttribute("aria-sort");
      const descending = order ? order === "ascending" : !words.includes(by);
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", descending ? "descending" : "ascending");
      ordered = sortedRows(rows, by, descending);
      draw();
    };
    return head;
  });
  filter.oninput = draw;
  more.onclick = () => {
    limit += MORE_ROWS;
    draw();
  };
  draw();
  const whole = element("table", {}, element("thead", {}, element("tr", {}, ...heads)), body);
  const controls = element("div", { className: "row" }, words.length > 0 && filter, more);
  return element("div", { className: "chart" }, element("div", { className: "scroll" }, whole),
    rows.length > FIRST_ROWS && controls);
}
