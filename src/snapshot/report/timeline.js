// Allocated bytes, stacked by category or by the frames that hold the most, under the reserved bytes.

class Timeline {
  static HEIGHT = 260;
  static LEFT = 62;
  static TOP = 18;
  static BOTTOM = 238;

  constructor(view, update) {
    this.view = view;
    const canvas = (this.canvas = byId("timeline"));
    canvas.onpointerdown = (event) => {
      this.drag = [event.offsetX, event.offsetX];
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!this.drag) return;
      this.drag[1] = event.offsetX;
      this.draw();
    };
    canvas.onpointercancel = () => (this.drag = null);
    canvas.onpointerup = (event) => {
      if (!this.drag) return;
      const [from, to] = [this.drag[0], event.offsetX].sort((a, b) => a - b);
      const [first, last] = [this.positionAt(from), this.positionAt(to)];
      this.drag = null;
      if (to - from < 5) view.moveTo(last);
      else view.zoom((last - first) / (view.range[1] - view.range[0]), (first + last) / 2);
      update();
    };
    canvas.onkeydown = (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step) return;
      view.moveTo(view.position + step * (event.shiftKey ? 100 : 1));
      update();
    };
    canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      view.zoom(event.deltaY < 0 ? 0.7 : 1.4, this.positionAt(event.offsetX));
      update();
    };
    addTooltip(canvas, (x) => {
      const at = this.positionAt(x);
      const { allocated, reserved } = view.device;
      return `${momentName(at)}\n${bytes(allocated[at])} allocated, ${bytes(reserved[at])} reserved`;
    });
  }

  positionAt(x) {
    const { positions } = this.columns;
    return positions[Math.max(0, Math.min(positions.length - 1, Math.floor(x - Timeline.LEFT)))];
  }

  // Each pixel column shows the highest moment within it, so no peak is lost at any zoom.
  thin(count) {
    const {
      device,
      range: [first, last],
      matches,
      byCategory,
    } = this.view;
    const perColumn = (last - first + 1) / count;
    const positions = new Int32Array(count);
    const reserved = new Float64Array(count);
    const columnFrom = new Int32Array(last - first + 2).fill(count);
    for (let x = 0; x < count; x++) {
      const from = first + Math.floor(x * perColumn);
      const to =
        x === count - 1 ? last + 1 : Math.max(from + 1, first + Math.floor((x + 1) * perColumn));
      positions[x] = from;
      for (let at = from; at < to; at++) {
        if (device.allocated[at] > device.allocated[positions[x]]) positions[x] = at;
        reserved[x] = Math.max(reserved[x], device.reserved[at]);
      }
    }
    for (let x = 0, at = first; x < count; x++) {
      for (; at <= positions[x]; at++) columnFrom[at - first] = x;
    }
    const column = (position) => columnFrom[Math.max(0, Math.min(last + 1, position) - first)];
    const layers = Array.from(
      { length: matches ? 1 : byCategory ? UNKNOWN : device.colored.length },
      () => new Float64Array(count + 1),
    );
    for (let i = 0; i < device.blockCount; i++) {
      const layer = matches ? matches[i] - 1 : this.view.colorOf(i);
      if (layer < 0) continue;
      layers[layer][column(device.born[i] + 1)] += device.size[i];
      layers[layer][column(device.released[i] + 1)] -= device.size[i];
    }
    layers.forEach(runningSum);
    return {
      positions,
      reserved,
      layers,
      allocated: Float64Array.from(positions, (at) => device.allocated[at]),
    };
  }

  draw() {
    const { HEIGHT, LEFT, TOP, BOTTOM } = Timeline;
    const { device, range, matches, position } = this.view;
    const { pen, width } = surface(this.canvas, HEIGHT);
    const count = Math.max(1, width - LEFT - 4);
    const inputs = [device, range, matches, count, this.view.byCategory];
    if (!this.inputs?.every((input, i) => input === inputs[i])) this.columns = this.thin(count);
    this.inputs = inputs;
    const { reserved, allocated, layers } = this.columns;
    // A search rescales to its matches: a leak is often too thin to see beside the weights.
    const top = Math.max(1024, ...(matches ? layers[0] : [...reserved, ...allocated])) * 1.04;
    const y = (size) => BOTTOM - (Math.min(size, top) / top) * (BOTTOM - TOP);
    const x = (at) => LEFT + ((at - range[0] + 0.5) / (range[1] - range[0] + 1)) * count;
    const fill = (color, lower, upper) => {
      pen.fillStyle = color;
      for (let i = 0; i < count; i++)
        pen.fillRect(LEFT + i, y(upper[i]), 1, y(lower[i]) - y(upper[i]));
    };

    const colors = matches ? [theme("match")] : PALETTE;
    let floor = new Float64Array(count);
    if (!matches) {
      fill(theme("free"), floor, reserved);
      fill(theme("other"), floor, allocated);
    }
    layers.forEach((layer, i) => {
      const ceiling = floor.map((base, column) => base + layer[column]);
      fill(colors[i], floor, ceiling);
      floor = ceiling;
    });
    if (!matches) {
      pen.strokeStyle = theme("muted");
      pen.beginPath();
      reserved.forEach((size, i) => pen.lineTo(LEFT + i, y(size)));
      pen.stroke();
    }
    this.drawAxes(pen, count, top, x, y);

    const inRange = (at) => at >= range[0] && at <= range[1];
    pen.fillStyle = theme("bad");
    for (const at of device.oomEvents.map((event) => event + 1).filter(inRange)) {
      pen.fillRect(x(at) - 1, 2, 2, TOP - 6);
    }
    pen.fillStyle = theme("ink");
    if (inRange(position)) pen.fillRect(x(position) - 0.75, TOP - 4, 1.5, BOTTOM - TOP + 8);
    if (this.drag) {
      pen.globalAlpha = 0.15;
      pen.fillRect(this.drag[0], TOP, this.drag[1] - this.drag[0], BOTTOM - TOP);
    }
    this.canvas.dataset.range = range.join(" ");
    this.canvas.dataset.highest = Math.max(...allocated);
    this.drawLegend();
  }

  drawAxes(pen, count, top, x, y) {
    const { LEFT, BOTTOM } = Timeline;
    const [first, last] = this.view.range;
    pen.fillStyle = theme("muted");
    pen.textAlign = "right";
    for (let size = 0, step = 2 ** Math.ceil(Math.log2(top / 7)); size <= top; size += step) {
      pen.fillText(bytes(size), LEFT - 8, y(size));
      pen.fillRect(LEFT - 4, y(size) - 0.5, 4, 1);
    }
    const rough = Math.max(1, ((last - first) * 110) / count);
    const decade = 10 ** Math.floor(Math.log10(rough));
    const step = [1, 2, 5, 10].map((factor) => factor * decade).find((size) => size >= rough);
    pen.textAlign = "center";
    for (let event = Math.ceil(first / step) * step; event < last; event += step) {
      pen.fillRect(x(event + 1) - 0.5, BOTTOM, 1, 4);
      if (x(event + 1) < LEFT + count - 24) pen.fillText(grouped(event), x(event + 1), BOTTOM + 13);
    }
  }

  drawLegend() {
    const { device, matches, query, byCategory } = this.view;
    const names = byCategory
      ? CATEGORIES.slice(0, UNKNOWN)
      : device.colored.map((frame) => this.view.frameName(frame));
    const entries = matches
      ? [[theme("match"), `only blocks that match “${query}”`]]
      : [
          ...names
            .map((name, i) => [PALETTE[i], name])
            .filter((_, i) => !byCategory || device.category.includes(i)),
          [theme("other"), byCategory ? "unknown" : "other frames"],
          [theme("free"), "reserved, not allocated"],
        ];
    if (device.oomEvents.length) entries.push([theme("bad"), "out of memory"]);
    byId("legend").replaceChildren(
      ...entries.map(([color, name]) => element("span", {}, swatch(color), name)),
    );
  }
}
