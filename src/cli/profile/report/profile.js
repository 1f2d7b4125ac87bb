// The sections for one profile. `profile` is the JSON of `summary`, with that of `efficiency`.

const FINDINGS = {
  host_bound: ["warn", "The device waits for the host"],
  communication: ["warn", "Communication is exposed"],
  late_rank: ["bad", "One rank holds up the others"],
  slow_rank: ["bad", "The ranks' work is uneven"],
  slow_steps: ["bad", "Some steps are far slower"],
  kernel_efficiency: ["plain", "Kernels have time to gain"],
  ai_cpu: ["warn", "Operators run on the AI CPU"],
  format_conversion: ["warn", "Conversions take time"],
  top_operator: ["plain", "The largest operator"],
};

const OVERLAP_HINT = "Some compute tasks run at the same time. “Computing” counts that time once, " +
  "while “Compute tasks” adds up every task, as the summary does.";
const tasksOverlap = ({ timeline, total_task_time_us: sum }) => Boolean(timeline) && sum > 1.001 * timeline.compute_us;

function findingCards(profile) {
  return profile.findings.map(({ kind, message }, index) =>
    card(FINDINGS[kind][0], `${index + 1}. ${FINDINGS[kind][1]}`, [message]));
}

function totalsSection({ timeline, ranks, ...profile }) {
  const part = ([key, title]) =>
    [title, time(timeline[`${key}_us`]), percent(timeline[`${key}_us`] / (timeline.span_us || 1))];
  return section("Totals", figures([
    timeline && [ranks.length > 1 ? `Device time, ${ranks.length} ranks` : "Device time", time(timeline.span_us)],
    ...(timeline ? PARTS.map(part) : []),
    ["Compute tasks", grouped(profile.tasks), `in ${time(profile.total_task_time_us)}`],
    ["Communication tasks", grouped(profile.communication_tasks), `in ${time(profile.communication_task_time_us)}`],
  ]), ranks.length === 1 && tasksOverlap(ranks[0]) && hint(OVERLAP_HINT));
}

function stepsView(steps) {
  const columns = [
    column("number", String)("Step", "step"),
    timeColumn("Start", "start_us"),
    ...activityColumns(steps, (step) => step),
    column("number", (excess, step) => `${signedTime(excess)}, ${step.outlier.cause}`)(
      "Outlier", (step) => step.outlier?.excess_us),
  ];
  const chart = steps.length > 1 && stepChart(steps, largest(steps, (step) => step.span_us));
  return element("div", { className: "chart" }, legend(), chart, table(steps, columns, (step) => step.outlier));
}

function stepsSection({ steps, ranks }) {
  if (!steps.length) {
    return section("Steps", hint("The profile has no timed steps. --step-end names the operator that ends each."));
  }
  const own = ranks.filter((rank) => ranks.length > 1 && rank.steps.length);
  const views = own.map((rank) => [rank.name, () => stepsView(rank.steps)]);
  return section("Steps", ...chooser("Rank", [["Mean of the ranks", () => stepsView(steps)], ...views]));
}

// Rows may have `side`, to tell two profiles' ranks apart.
function ranksSection(ranks, isSlowest) {
  const overlaps = ranks.some(tasksOverlap);
  const columns = [
    textColumn("Name", "name"),
    wordColumn("Profile", "side"),
    countColumn("Rank", "rank"),
    countColumn("Steps", (rank) => rank.step_count || null),
    ...activityColumns(ranks, (rank) => rank.timeline),
    (overlaps || !ranks.every((rank) => rank.timeline)) && timeColumn("Compute tasks", "total_task_time_us"),
    timeColumn("Waits", "wait_us"),
    timeColumn("Others wait for it", (rank) => rank.waited_for_us || null),
  ];
  const marks = ranks.some(isSlowest) && hint("The slowest rank is marked in red.");
  return section("Ranks", legend(), table(ranks, columns, isSlowest), marks, overlaps && hint(OVERLAP_HINT));
}

function totalsColumns(whole) {
  return [
    countColumn("Count", "count"),
    timeColumn("Total", "total_us"),
    whole > 0 && ratioColumn("Share", (row) => row.total_us / whole),
    timeColumn("Mean", "mean_us"),
    timeColumn("Longest", "max_us"),
  ];
}

function collectivesSection({ collectives, communication_task_time_us: whole, wait_us: wait }) {
  const columns = [
    textColumn("Collective", "name"),
    ...totalsColumns(whole),
    timeColumn("Waiting", "wait_us"),
    timeColumn("Transfer", "transfer_us"),
    timeColumn("Other", (row) =>
      row.wait_us === null ? null : Math.max(row.total_us - row.wait_us - row.transfer_us, 0)),
    textColumn("Waits most for", "waited_for"),
  ];
  const note = wait === null && hint("Telling waiting from transfer takes several ranks, or the profiler's own analysis.");
  return section("Collectives", table(collectives, columns), note);
}

const known = (key) => (row) => (row[key] === "N/A" ? null : row[key]);

function operatorsSection(profile) {
  const totals = totalsColumns(profile.total_task_time_us);
  const lists = [
    ["By operator type", profile.op_types, [textColumn("Operator type", "op_type"), ...totals]],
    ["By kernel", profile.kernels, [textColumn("Kernel", "name"), textColumn("Type", known("op_type")), ...totals]],
    ["By core type", profile.core_types, [textColumn("Core type", "core_type"), ...totals]],
    ["Host calls", profile.host_calls,
      [textColumn("Call", "name"), wordColumn("Level", known("level")), ...totalsColumns(0)]],
  ].filter(([, rows]) => rows.length);
  const views = lists.map(([title, rows, columns]) => [title, () => table(rows, columns)]);
  return views.length > 0 && section("Operators", ...chooser("List", views));
}

function efficiencySection({ bounds, kernels, total_task_time_us: whole }) {
  const columns = [
    textColumn("Kernel", "name"),
    shapesColumn("Input shapes", known("shapes")),
    countColumn("Count", "count"),
    timeColumn("Total", "total_us"),
    timeColumn("To gain", "gain_us"),
    wordColumn("Bound by", "bound"),
    ...["Cube", "Vector", "Memory", "Scalar"].map((pipe) => ratioColumn(pipe, `${pipe.toLowerCase()}_ratio`)),
  ];
  return section("Kernel efficiency",
    figures(bounds.map((line) => [`Bound by ${line.bound}`, time(line.total_us), percent(line.total_us / whole)])),
    table(kernels, columns),
    hint("The time to gain is what a kernel would save if its busiest cube, vector or memory pipe never stood still."));
}

function profileSections(profile) {
  return [
    totalsSection(profile),
    stepsSection(profile),
    profile.ranks.length > 1 && ranksSection(profile.ranks, (rank) => rank.name === profile.slowest_rank.name),
    profile.collectives.length > 0 && collectivesSection(profile),
    operatorsSection(profile),
    profile.efficiency.kernels.length > 0 && efficiencySection(profile.efficiency),
  ];
}
