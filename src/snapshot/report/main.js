// Wires the controls to the views.

function describeMoment(view) {
  const { device, position, matches } = view;
  const name = position === device.end ? "At the end" : momentName(position);
  const matching = matches && view.matchingLive;
  const within = device.spansAt(position).slice(0, 4);
  byId("moment").replaceChildren(
    element("strong", {}, name + (position === device.peak && device.end > 1 ? " (the peak)" : "")),
    `: ${bytes(device.allocated[position])} allocated of ${bytes(device.reserved[position])} reserved.`,
    within.length ? ` It is in ${within.map(({ name }) => name).join(" / ")}.` : "",
    matching
      ? ` Matching: ${bytes(matching.reduce((sum, i) => sum + device.size[i], 0))} in ${counted(matching.length, "block")}.`
      : "",
  );
  byId("event").value = position - 1;
}

function start(report) {
  document.title = `${report.title}: memory report`;
  byId("title").textContent = report.title;
  byId("device").hidden = report.devices.length < 2;
  if (!report.devices.length) {
    byId("status").textContent =
      "The snapshot has no segments and no events. To record history, call " +
      "torch_npu.npu.memory._record_memory_history() (or torch.cuda's) before the work starts.";
    return;
  }
  byId("status").hidden = true;
  document.querySelector("main").hidden = false;

  const view = new View(report);
  const charts = [Timeline, SpanRows, SegmentMap, FlameGraph].map(
    (Chart) => new Chart(view, update),
  );
  function update() {
    describeMoment(view);
    drawHolders(view, update);
    for (const chart of charts) chart.draw();
  }
  function showDevice() {
    view.showDevice(report.devices[byId("device").selectedIndex]);
    byId("go-oom").hidden = !view.device.oomEvents.length;
    byId("timeline-panel").hidden = view.device.end === 0;
    listSpans(view.device);
    drawVerdicts(view, update);
  }
  const centre = () =>
    view.position >= view.range[0] && view.position <= view.range[1]
      ? view.position
      : (view.range[0] + view.range[1]) / 2;
  const on = (id, type, act) =>
    byId(id).addEventListener(type, ({ target }) => (act(target), update()));
  on("device", "change", showDevice);
  on("search", "input", ({ value }) => (view.search(value), (view.chosen = null)));
  on("grouping", "change", () => (view.chosen = null));
  on("coloring", "change", ({ value }) => {
    view.byCategory = value === "category";
    byId("grouping").value = value;
    view.chosen = null;
  });
  on("go-span", "change", (list) => {
    if (list.selectedOptions[0].span) view.showSpan(list.selectedOptions[0].span);
    list.selectedIndex = 0;
  });
  on("native", "change", ({ checked }) => (view.native = checked));
  on("event", "change", ({ value }) => view.moveTo(Number(value) + 1));
  on("go-peak", "click", () => view.moveTo(view.device.peak));
  on("go-oom", "click", () => view.moveTo(view.device.oomEvents.at(-1) + 1));
  on("go-end", "click", () => view.moveTo(view.device.end));
  on("zoom-in", "click", () => view.zoom(0.5, centre()));
  on("zoom-out", "click", () => view.zoom(2, centre()));
  on("zoom-reset", "click", () => (view.range = [0, view.device.end]));
  addEventListener("resize", update);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", update);

  byId("device").append(
    ...report.devices.map(
      ({ summary, isHost }) =>
        new Option(
          isHost
            ? "Pinned host memory"
            : `Device ${summary.device}${summary.oom_events ? " (out of memory)" : ""}`,
        ),
    ),
  );
  byId("device").selectedIndex = Math.max(
    0,
    report.devices.findIndex((device) => device.oomEvents.length),
  );
  showDevice();
  update();
}

loadReport()
  .then(start)
  .then(() => (document.body.dataset.state = "ready"))
  .catch((error) => {
    Object.assign(byId("status"), {
      hidden: false,
      textContent: `The report could not be shown: ${error.message}`,
    });
    document.body.dataset.state = "failed";
    throw error;
  });
