// Bars that divide a span into compute, exposed communication and idle time.

const PARTS = [["compute", "Computing"], ["exposed_communication", "Only communicating"], ["idle", "Idle"]];
const MAX_BARS = 400;

function legend() {
  const entry = ([part, title]) => element("span", {}, element("span", { className: `swatch ${part}` }), title);
  return element("div", { className: "row hint" }, ...PARTS.map(entry));
}

// `side` is the one that grows with the span: "width" or "height".
function stack(activity, longest, side, name) {
  const lines = PARTS.map(([part, title]) => `${title}: ${time(activity[`${part}_us`])}`);
  const bar = element("div", { className: "stack", title: [name, ...lines].join("\n") });
  bar.style[side] = percent(activity.span_us / longest);
  for (const [part] of PARTS) {
    const piece = bar.appendChild(element("div", { className: part }));
    piece.style[side] = percent(activity[`${part}_us`] / activity.span_us);
  }
  return bar;
}

// Where there are too many steps to draw, each bar is the longest of its neighbours.
function stepChart(steps, longest, title = "") {
  const each = Math.ceil(steps.length / MAX_BARS);
  const plot = element("div", { className: steps.length <= 100 ? "plot spaced" : "plot" });
  for (let first = 0; first < steps.length; first += each) {
    const step = steps.slice(first, first + each).reduce((a, b) => (b.span_us > a.span_us ? b : a));
    const bar = stack(step, longest, "height", `Step ${step.step}: ${time(step.span_us)}`);
    bar.classList.toggle("outlier", Boolean(step.outlier));
    plot.append(bar);
  }
  const range = steps.length === 1 ? `Step ${steps[0].step}` : `Steps ${steps[0].step} to ${steps.at(-1).step}`;
  const thinned = each > 1 ? ` Each bar is the longest of ${each}.` : "";
  return element("div", { className: "chart" }, plot,
    hint(`${title}${range}. The top line is at ${time(longest)}.${thinned}`));
}

// The columns of rows that have an activity, which `of` gives.
function activityColumns(rows, of) {
  const span = (row) => of(row)?.span_us;
  const longest = largest(rows, (row) => span(row) ?? 0);
  const bar = column("bar", (_, row) => stack(of(row), longest, "width", time(span(row))));
  return [
    bar("Where the time went", span),
    timeColumn("Time", span),
    ...PARTS.map(([part, title]) => timeColumn(title, (row) => of(row)?.[`${part}_us`])),
  ];
}
