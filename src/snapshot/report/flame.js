// Live bytes by call stack, outermost frame on top. Frames that never branch share one row.

class FlameGraph {
  static ROW = 20;

  constructor(view, update) {
    this.view = view;
    this.canvas = byId("flame");
    this.canvas.onclick = (event) => {
      const node = boxAt(this.boxes, event.offsetX, event.offsetY)?.node;
      if (!node) return;
      this.focus = node;
      if (node.parent)
        view.chosen = {
          stack: node.stack,
          heading: `One of the stacks through ${this.name(node)}`,
        };
      update();
    };
    addTooltip(this.canvas, (x, y) => {
      const node = boxAt(this.boxes, x, y)?.node;
      const lines = node?.frames.map((id) => view.frameName(id));
      if (lines?.length > 12) lines.splice(4, lines.length - 11, "…");
      return node && [bytes(node.size), ...lines].join("\n");
    });
  }

  name(node) {
    if (!node.parent) return "all";
    const own = this.view.report.stacks[node.stack].own;
    const more = node.frames.length > 1 ? ` (+${node.frames.length - 1})` : "";
    return this.view.frameName(node.frames.includes(own) ? own : node.frames.at(-1)) + more;
  }

  build() {
    const { device } = this.view;
    const sizes = new Map();
    for (const block of this.view.matchingLive) {
      sizes.set(device.stack[block], (sizes.get(device.stack[block]) ?? 0) + device.size[block]);
    }
    const root = { size: 0, frames: [], children: new Map() };
    for (const [stack, size] of [...sizes].sort((a, b) => b[1] - a[1])) {
      const frames = [...this.view.shownFrames(stack)].reverse();
      let node = root;
      root.size += size;
      for (const id of frames.length ? frames : [-1]) {
        if (!node.children.has(id))
          node.children.set(id, { size: 0, frames: [id], children: new Map(), stack });
        node = node.children.get(id);
        node.size += size;
      }
    }
    for (const pending = [root]; pending.length; ) {
      const node = pending.pop();
      for (const child of node.children.values()) {
        for (
          let only;
          child.children.size === 1 && (only = [...child.children.values()][0]).size === child.size;
        ) {
          child.frames.push(only.frames[0]);
          child.children = only.children;
        }
        child.parent = node;
        pending.push(child);
      }
    }
    return root;
  }

  draw() {
    const { ROW } = FlameGraph;
    const { device, live, matches, native } = this.view;
    const inputs = [live, matches, native];
    if (!this.inputs?.every((input, i) => input === inputs[i])) this.focus = this.build();
    this.inputs = inputs;
    const width = this.canvas.clientWidth;
    const above = [];
    for (let node = this.focus.parent; node; node = node.parent) above.unshift(node);
    this.boxes = [...above, this.focus].map((node, row) => ({
      node,
      x: 0,
      y: row * ROW,
      width,
      height: ROW,
    }));
    for (let i = above.length; i < this.boxes.length; i++) {
      let { x, y, node: parent } = this.boxes[i];
      for (const node of [...parent.children.values()].sort((a, b) => b.size - a.size)) {
        const share = (node.size / this.focus.size) * width;
        if (share >= 1) this.boxes.push({ node, x, y: y + ROW, width: share, height: ROW });
        x += share;
      }
    }

    const { pen } = surface(this.canvas, this.boxes.at(-1).y + ROW);
    const [free, ink] = ["free", "ink"].map(theme);
    for (const { node, x, y, width: share } of this.boxes) {
      const isOwn = node.parent && node.frames.includes(this.view.report.stacks[node.stack].own);
      const color =
        (isOwn || !node.children.size) && !this.view.byCategory
          ? PALETTE[device.colorOfStack[node.stack]]
          : undefined;
      pen.fillStyle = color ?? free;
      pen.fillRect(x, y, Math.max(share - 1, 0.5), ROW - 1);
      if (share < 30) continue;
      pen.save();
      pen.beginPath();
      pen.rect(x, y, share - 4, ROW);
      pen.clip();
      pen.fillStyle = color ? "#10151d" : ink;
      pen.fillText(`${this.name(node)} · ${bytes(node.size)}`, x + 4, y + ROW / 2);
      pen.restore();
    }
  }
}
