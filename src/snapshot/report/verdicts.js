// The answers at the top of the page.

const HEADLINES = {
  full: "the device was really full",
  fragmented: "fragmentation",
  held_elsewhere: "held by another stream or pool",
  outside_allocator: "used outside the allocator",
  too_large: "the request was too large",
};

function drawVerdicts(view, update) {
  const { device } = view;
  const { summary } = device;
  const paragraph = (...parts) => element("p", {}, ...parts);
  const card = (tone, title, ...body) =>
    element("article", { className: `verdict ${tone}` }, element("h2", {}, title), ...body);
  const link = (text, title, act) =>
    element("button", { className: "link code", title, onclick: () => (act(), update()) }, text);
  const frameLink = (label, position, stack, heading) =>
    link(view.stackName(stack), label, () => {
      view.moveTo(position);
      view.chosen = { stack, heading };
    });

  function oomCard(oom) {
    const options = device.ooms.map(
      (other, i) =>
        new Option(
          `Event ${grouped(other.event)}: ${bytes(other.requested_bytes)}, ${HEADLINES[other.verdict]}`,
          i,
          false,
          other === oom,
        ),
    );
    const picker = element("select", { ariaLabel: "Failure" }, ...options);
    const node = card(
      "bad",
      `Out of memory: ${HEADLINES[oom.verdict]}`,
      paragraph(oom.explanation),
      paragraph(
        "Requested at ",
        frameLink(
          oom.label,
          oom.event + 1,
          oom.stack,
          `The request for ${bytes(oom.requested_bytes)} that failed`,
        ),
      ),
      oom.setting && paragraph("Try ", element("code", { className: "setting" }, oom.setting)),
      paragraph(oom.advice),
      options.length > 1 && paragraph(`${counted(device.oomEvents.length, "failure")}. `, picker),
    );
    picker.onchange = () => {
      const other = device.ooms[picker.value];
      node.replaceWith(oomCard(other));
      view.moveTo(other.event + 1);
      update();
    };
    return node;
  }

  function leakCard() {
    const { verdict, reason, steps, leaks, leak_count: leakCount } = device.leaks;
    if (verdict === "cannot_tell") {
      return card("plain", "Cannot tell whether anything leaks", paragraph(reason));
    }
    if (!leakCount) {
      return card(
        "good",
        device.oomEvents.length ? "No leak found" : "No failure or leak found",
        paragraph(`No stack keeps growing over the ${counted(steps, "step")}.`),
      );
    }
    const lines = leaks.slice(0, 4).map((leak) =>
      paragraph(
        `+${bytes(leak.growth_bytes)} in ${counted(leak.rises, "rise")} at `,
        link(view.stackName(leak.stack), leak.label, () => {
          view.search((byId("search").value = leak.label));
          view.moveTo(leak.last_event + 1);
          view.chosen = {
            stack: leak.stack,
            heading: `This stack grew by ${bytes(leak.growth_bytes)}`,
          };
        }),
      ),
    );
    const more = leakCount > lines.length && paragraph("npukit snapshot leaks lists them all.");
    return card(
      "warn",
      `Likely leak: ${counted(leakCount, "stack")} still growing`,
      ...lines,
      more,
    );
  }

  function peakCard() {
    const lines = groupBlocks(view, device.blocksAt(device.peak), "frame")
      .slice(0, 3)
      .map(({ stack, size }) =>
        paragraph(
          `${bytes(size)} at `,
          frameLink("Show at the peak", device.peak, stack, `${bytes(size)} at the peak`),
        ),
      );
    const shares = Object.values(summary.peak_categories)
      .map((size, category) => ({ size, category }))
      .filter(({ size }) => size > 0)
      .sort((a, b) => b.size - a.size);
    const categories =
      shares.some(({ category }) => category !== UNKNOWN) &&
      paragraph(
        shares.map(({ size, category }) => `${bytes(size)} ${CATEGORIES[category]}`).join(", "),
      );
    const where = device.isHost ? " of pinned host memory" : "";
    return card(
      "plain",
      `What filled the ${bytes(summary.peak_allocated_bytes)} peak${where}`,
      categories,
      ...lines,
    );
  }

  const cards = [];
  if (device.ooms.length) cards.push(oomCard(device.ooms.at(-1)));
  if (summary.mismatches) {
    cards.push(
      card(
        "warn",
        "The trace contradicts itself",
        paragraph(
          `${counted(summary.mismatches, "event")} did not fit the state, so the past shown here may be wrong.`,
        ),
      ),
    );
  } else if (summary.events <= 1 && !device.isHost) {
    cards.push(
      card(
        "warn",
        "No history",
        paragraph(summary.notes[0] ?? "Only the final state was recorded."),
      ),
    );
  }
  if (device.leaks.leak_count || (summary.events > 1 && !summary.mismatches)) {
    cards.push(leakCard());
  }
  if (summary.peak_allocated_bytes) cards.push(peakCard());
  byId("verdicts").replaceChildren(...cards);

  const figures = {
    "Peak reserved": bytes(summary.peak_reserved_bytes),
    "Peak allocated": bytes(summary.peak_allocated_bytes),
    "Reserved at the end": bytes(summary.reserved_bytes),
    "Allocated at the end": bytes(summary.allocated_bytes),
    "Fragmentation at the end": `${(100 * summary.fragmentation).toFixed(1)}%`,
    Events: grouped(summary.events),
  };
  const host = view.report.devices.find((other) => other.isHost && other !== device);
  if (host) figures["Pinned host memory"] = bytes(host.summary.reserved_bytes);
  byId("figures").replaceChildren(
    ...Object.entries(figures).map(([name, value]) =>
      element("div", {}, element("dt", {}, name), element("dd", {}, value)),
    ),
  );
  byId("notes").replaceChildren(...summary.notes.map((note) => element("li", {}, note)));
}
