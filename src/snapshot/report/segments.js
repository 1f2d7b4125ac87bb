// Every segment at the chosen moment, to one scale, flowing like text: pale is free.

class SegmentMap {
  static ROW = 18;
  static GAP = 4;

  constructor(view, update) {
    this.view = view;
    this.canvas = byId("segments");
    this.canvas.onclick = (event) => {
      const block = boxAt(this.boxes, event.offsetX, event.offsetY)?.block;
      if (block === undefined) return;
      view.chosen = { stack: view.device.stack[block], heading: this.describeBlock(block) };
      update();
      byId("detail").scrollIntoView({ block: "nearest" });
    };
    addTooltip(this.canvas, (x, y) => {
      const box = boxAt(this.boxes, x, y);
      if (!box) return "";
      const { segment, block, free } = box;
      const where = `in a segment of ${bytes(segment.size)} at ${hex(segment.address)}`;
      if (block === undefined) return `${bytes(free)} free\n${where}`;
      return `${this.describeBlock(block)}\n${view.stackName(view.device.stack[block])}\n${where}`;
    });
  }

  describeBlock(block) {
    const { device, position } = this.view;
    const born =
      device.born[block] < 0 ? "before the trace" : `at event ${grouped(device.born[block])}`;
    const fate =
      device.died[block] < device.end
        ? `freed at event ${grouped(device.died[block])}`
        : "live at the end";
    const waiting = device.released[block] < position ? ", waiting for a stream" : "";
    return `${bytes(device.size[block])} at ${hex(device.address[block])}: allocated ${born}, ${fate}${waiting}`;
  }

  // The segments, each tiled by its pieces: { address, size, block }, with no block if it is free.
  layout() {
    const { device, position, live } = this.view;
    const segments = device.segments
      .filter(({ born, died }) => born < position && position <= died)
      .sort((a, b) => a.stream - b.stream || a.address - b.address);
    const blocks = [...live].sort(
      (a, b) => device.stream[a] - device.stream[b] || device.address[a] - device.address[b],
    );
    let next = 0;
    return segments.map((segment) => {
      const pieces = [];
      const end = segment.address + segment.size;
      let reached = segment.address;
      const freeUntil = (address) =>
        address > reached && pieces.push({ address: reached, size: address - reached });
      for (; next < blocks.length; next++) {
        const block = blocks[next];
        const address = device.address[block];
        if ((device.stream[block] - segment.stream || address - end) >= 0) break;
        if (device.stream[block] !== segment.stream || address < reached) continue;
        freeUntil(address);
        reached = Math.min(end, address + device.size[block]);
        pieces.push({ address, size: reached - address, block });
      }
      freeUntil(end);
      return {
        ...segment,
        pieces,
        group: `stream ${device.streams[segment.stream]}${segment.pool && `, ${segment.pool}`}`,
      };
    });
  }

  draw() {
    const { ROW, GAP } = SegmentMap;
    const { device, matches } = this.view;
    const segments = this.layout().sort(
      (a, b) => a.group.localeCompare(b.group) || b.size - a.size,
    );
    const width = Math.max(this.canvas.clientWidth, 100);
    const total = segments.reduce((sum, { size }) => sum + size, 0);
    const scale = (width * Math.min(14, 3 + segments.length / 12)) / total;
    const headings = [];
    this.boxes = [];
    let [x, y] = [0, -ROW - GAP];
    const newRow = () => ([x, y] = [0, y + ROW + GAP]);
    for (const segment of segments) {
      if (segment.group !== headings.at(-1)?.text) {
        newRow();
        headings.push({ text: segment.group, y });
        newRow();
      }
      const stretch = Math.max(scale, 6 / segment.size); // Small segments stay visible.
      for (const { size, block } of segment.pieces) {
        for (let left = size * stretch; left > 0; ) {
          if (x >= width) newRow();
          const part = Math.min(left, width - x);
          this.boxes.push({ x, y, width: part, height: ROW, segment, block, free: size });
          x += part;
          left -= part;
        }
      }
      x += GAP;
    }

    const { pen } = surface(this.canvas, Math.max(0, y + ROW));
    const [free, other, match, panel] = ["free", "other", "match", "panel"].map(theme);
    for (const box of this.boxes) {
      if (box.block === undefined) pen.fillStyle = free;
      else if (matches) pen.fillStyle = matches[box.block] ? match : other;
      else pen.fillStyle = PALETTE[this.view.colorOf(box.block)] ?? other;
      pen.fillRect(box.x, box.y, box.width, ROW);
    }
    // A sliver that pins a segment matters, so every block gets at least a pixel.
    for (const box of this.boxes) {
      if (box.block === undefined) continue;
      pen.fillStyle = box.width > 3 ? panel : matches?.[box.block] ? match : other;
      if (box.width > 3) pen.fillRect(box.x, box.y, 0.5, ROW);
      else if (box.width < 1) pen.fillRect(box.x, box.y, 1, ROW);
    }
    pen.fillStyle = theme("muted");
    for (const heading of headings) pen.fillText(heading.text, 0, heading.y + ROW - 5);

    const gaps = segments.flatMap(({ pieces }) =>
      pieces.filter(({ block }) => block === undefined),
    );
    const freeBytes = gaps.reduce((sum, { size }) => sum + size, 0);
    const largest = gaps.reduce((most, { size }) => Math.max(most, size), 0);
    byId("segment-facts").textContent =
      `${counted(segments.length, "segment")}. Pale is free: ${bytes(freeBytes)} in ` +
      `${counted(gaps.length, "block")}, the largest ${bytes(largest)}. Click a block for its stack`;
  }
}
