// The sections for two profiles. `diff` is the JSON of that command.

function verdictCards({ diff, limit_percent: limit, complete }) {
  const { regressions, within_noise: noise } = diff;
  return [
    regressions.length > 0 && card("bad", `Slower by more than ${limit}%`, regressions.map(sentence)),
    !regressions.length && complete &&
      card("good", "No regression", [`Nothing grew by more than ${limit}% and by more than noise.`]),
    noise.length > 0 && card("plain", `Over ${limit}%, but within noise`, noise.map(sentence)),
  ];
}

function changeSection({ step, before, after, scale, change_percent: change }) {
  const figure = (title, from, to, grown) =>
    [title, `${time(from)} → ${time(to)}`, grown === null ? "" : signedPercent(grown)];
  const part = ([key, title]) => figure(title, step[key].before_us, step[key].after_us, step[key].change_percent);
  const list = figures([
    ...(step ? [["span", "Time of a step"], ...PARTS].map(part) : []),
    figure("All compute tasks", before.total_us, after.total_us * scale, change),
  ]);
  list.className = "wide";
  const single = step && Math.min(step.before_count, step.after_count) === 1;
  return section("Totals", list,
    single && hint("A single step has no spread, so noise is judged by fixed shares. Record several for a finer verdict."));
}

function stepPairSection(before, after) {
  const longest = largest(before.steps.concat(after.steps), (step) => step.span_us);
  return section("Steps", legend(), element("div", { className: "pair" },
    stepChart(before.steps, longest, "Before: "), stepChart(after.steps, longest, "After: ")));
}

// Each rank's two rows are next to each other.
function rankPairSection(before, after) {
  const rows = (profile, side) => profile.ranks.map((rank, index) =>
    ({ ...rank, side, index, isSlowest: rank.name === profile.slowest_rank?.name }));
  const ranks = rows(before, "before").concat(rows(after, "after")).sort((a, b) => a.index - b.index);
  return ranksSection(ranks, (rank) => rank.isSlowest);
}

function changesSection(changes) {
  const mean = (side) => (change) => (change[side].count ? change[side].mean_us : null);
  const columns = [
    textColumn("Operator", "operator"),
    shapesColumn("Input shapes", known("shapes")),
    countColumn("Count before", (change) => change.before.count),
    countColumn("Count after", (change) => change.after.count),
    timeColumn("Mean before", mean("before")),
    timeColumn("Mean after", mean("after")),
    column("number", signedPercent)("Each", "change_percent"),
    column("number", signedTime)("Added", "added_us"),
  ];
  return section("Operators", table(changes, columns));
}

function diffSections({ before, after, diff }) {
  return [
    changeSection(diff),
    before.steps.length > 0 && after.steps.length > 0 && stepPairSection(before, after),
    rankPairSection(before, after),
    changesSection(diff.changes),
  ];
}
