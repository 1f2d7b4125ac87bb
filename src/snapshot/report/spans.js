// The steps and the annotations, in rows under the timeline and on its scale.

class SpanRows {
  static MAX_ANNOTATION_ROWS = 4;
  static ROW = 19;

  constructor(view, update) {
    this.view = view;
    this.boxes = [];
    const canvas = (this.canvas = byId("spans"));
    canvas.onclick = (event) => {
      const box = boxAt(this.boxes, event.offsetX, event.offsetY);
      if (!box) return;
      view.showSpan(box.span);
      update();
    };
    addTooltip(canvas, (x, y) => {
      const span = boxAt(this.boxes, x, y)?.span;
      if (!span) return "";
      const { allocated } = view.device;
      const [start, peak, end] = [span.start, view.device.peakIn(span), span.end].map((at) =>
        bytes(allocated[at]),
      );
      return `${span.name}\n${start} at its start, ${peak} at its peak, ${end} at its end`;
    });
  }

  draw() {
    const { ROW, MAX_ANNOTATION_ROWS } = SpanRows;
    const { LEFT } = Timeline;
    const { device, range } = this.view;
    const stepRows = device.steps.length ? 1 : 0;
    const annotations = device.annotations.filter(({ row }) => row < MAX_ANNOTATION_ROWS);
    const rows = annotations.reduce((most, { row }) => Math.max(most, row + 1), 0);
    this.canvas.hidden = stepRows + rows === 0;
    this.boxes = [];
    if (this.canvas.hidden) return;
    const { pen, width } = surface(this.canvas, (stepRows + rows) * ROW);
    const count = Math.max(1, width - LEFT - 4);
    const x = (at) =>
      LEFT + Math.max(0, Math.min(1, (at - range[0] + 0.5) / (range[1] - range[0] + 1))) * count;
    const place = (span, row) => {
      if (span.end < range[0] || span.start > range[1]) return;
      const box = { span, x: x(span.start), y: row * ROW, height: ROW - 2 };
      this.boxes.push({ ...box, width: Math.max(2, x(span.end) - box.x - 1) });
    };
    for (const step of device.steps) place(step, 0);
    for (const span of annotations) place(span, stepRows + span.row);

    const [accent, other, ink] = ["accent", "other", "ink"].map(theme);
    for (const box of this.boxes) {
      pen.globalAlpha = 0.35;
      pen.fillStyle = box.y < stepRows * ROW ? accent : other;
      pen.fillRect(box.x, box.y, box.width, box.height);
      pen.globalAlpha = 1;
      if (box.width < 30) continue;
      pen.save();
      pen.beginPath();
      pen.rect(box.x, box.y, box.width - 3, box.height);
      pen.clip();
      pen.fillStyle = ink;
      pen.fillText(box.span.name, box.x + 4, box.y + box.height / 2);
      pen.restore();
    }
    pen.fillStyle = theme("muted");
    pen.textAlign = "right";
    if (stepRows) pen.fillText("Steps", LEFT - 8, ROW / 2 - 1);
    if (rows) pen.fillText("Marked", LEFT - 8, (stepRows + 0.5) * ROW - 1);
  }
}

// Fills the list that offers each step, and each name's annotation with the highest peak.
function listSpans(device) {
  const MAX_OPTIONS = 1000;
  const highest = new Map();
  // The work for one name is bounded, however many of its annotations overlap.
  for (const span of device.annotations) {
    if (!highest.has(span.name) && highest.size >= MAX_OPTIONS) continue;
    const best = highest.get(span.name) ?? { peak: -Infinity, covered: -1 };
    if (span.end <= best.covered) continue;
    const from = Math.max(span.start, best.covered);
    const peak = device.allocated[device.peakIn({ start: from, end: span.end })];
    highest.set(span.name, { ...(peak > best.peak ? { span, peak } : best), covered: span.end });
  }
  const group = (label, spans) =>
    spans.length > 0 &&
    element(
      "optgroup",
      { label },
      ...spans.map((span) => Object.assign(new Option(span.name), { span })),
    );
  const groups = [
    group(
      device.stepsAnnotated ? "Steps" : "Steps, inferred from the stacks",
      device.steps.slice(0, MAX_OPTIONS),
    ),
    group(
      "Annotations",
      Array.from(highest.values(), ({ span }) => span),
    ),
  ].filter(Boolean);
  byId("go-span").replaceChildren(new Option("Step or annotation…"), ...groups);
  byId("go-span").hidden = !groups.length;
}
