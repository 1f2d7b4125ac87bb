// The table of who holds the memory at the chosen moment, and the chosen call stack.

const HOLDERS_SHOWN = 200;

// Largest first. Each group's `stack` is the largest within it.
function groupBlocks(view, blocks, grouping) {
  const { device, report } = view;
  const groups = new Map();
  for (const block of blocks) {
    const stack = device.stack[block];
    const key = {
      frame: report.stacks[stack].own,
      stack,
      category: device.category[block],
      stream: device.stream[block],
    }[grouping];
    if (!groups.has(key)) groups.set(key, { key, size: 0, count: 0, stack, stacks: new Map() });
    const group = groups.get(key);
    group.size += device.size[block];
    group.count++;
    group.stacks.set(stack, (group.stacks.get(stack) ?? 0) + device.size[block]);
    if (group.stacks.get(stack) > group.stacks.get(group.stack)) group.stack = stack;
  }
  return [...groups.values()].sort((a, b) => b.size - a.size);
}

function drawHolders(view, update) {
  const { device } = view;
  const grouping = byId("grouping").value;
  const groups = groupBlocks(view, view.matchingLive, grouping);
  const total = view.live.reduce((sum, block) => sum + device.size[block], 0);
  const choice = ({ stack, size, count, stacks }) => ({
    stack,
    heading:
      `${bytes(size)} in ${counted(count, "block")}` +
      (stacks.size > 1 ? `. The largest of its ${grouped(stacks.size)} stacks:` : ""),
  });
  const first = groups.find(({ stack }) => stack !== 0) ?? groups[0];
  const chosen = view.chosen ?? (first && choice(first));
  const rows = groups.slice(0, HOLDERS_SHOWN).map((group) => {
    const choose = () => {
      view.chosen = choice(group);
      update();
    };
    // A row has a colour only if the charts use the same one.
    const byCategory = grouping === "category";
    const color = byCategory ? group.key < UNKNOWN && group.key : device.colorOfStack[group.stack];
    const name =
      grouping === "stream"
        ? [`stream ${device.streams[group.key]}`]
        : [
            byCategory === view.byCategory && swatch(PALETTE[color] ?? theme("other")),
            byCategory ? CATEGORIES[group.key] : view.stackName(group.stack),
          ];
    const numbers = [
      bytes(group.size),
      `${((100 * group.size) / total).toFixed(1)}%`,
      counted(group.count, "block"),
    ];
    return element(
      "tr",
      {
        tabIndex: 0,
        className: group.stack === chosen?.stack ? "chosen" : "",
        onclick: choose,
        onkeydown: (event) => event.key === "Enter" && choose(),
      },
      element("td", { className: "code" }, ...name),
      ...numbers.map((text) => element("td", { className: "number" }, text)),
    );
  });
  const remark = (text) =>
    rows.push(element("tr", {}, element("td", { className: "hint", colSpan: 4 }, text)));
  if (!groups.length)
    remark(
      view.matches
        ? "Nothing that is live at this moment matches."
        : "Nothing is live at this moment.",
    );
  if (groups.length > HOLDERS_SHOWN)
    remark(`and ${grouped(groups.length - HOLDERS_SHOWN)} more: search to narrow the list`);
  byId("holders").tBodies[0].replaceChildren(...rows);
  drawStack(view, chosen);
}

function drawStack(view, chosen) {
  if (!chosen) return byId("detail").replaceChildren();
  const { frames, stacks } = view.report;
  const lines = Array.from(view.shownFrames(chosen.stack), (id) => {
    const own = id === stacks[chosen.stack].own ? " own" : "";
    const match = view.query && frames[id].text.toLowerCase().includes(view.query) ? " match" : "";
    return element("div", { className: `code${own}${match}` }, frames[id].text);
  });
  const missing = "No stack was recorded: the block is older than the trace, or stacks were off.";
  byId("detail").replaceChildren(
    element("p", {}, chosen.heading),
    lines.length ? element("div", {}, ...lines) : element("p", { className: "hint" }, missing),
  );
}
