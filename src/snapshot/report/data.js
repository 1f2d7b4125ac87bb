// Unpacks what report.cpp wrote. A position counts the events that have happened, and something
// exists at a position if born < position <= died.

const PALETTE = [
  "#4c86e0",
  "#f0983c",
  "#3fae8a",
  "#9b7be0",
  "#e3c13f",
  "#4fbdd6",
  "#e07b7b",
  "#8cb84a",
];

// In the order of the Category enum. Unknown memory gets the colour of "other".
const CATEGORIES = [
  "weights",
  "gradients",
  "optimizer state",
  "activations",
  "KV cache",
  "temporary",
  "unknown",
];
const UNKNOWN = CATEGORIES.length - 1;
const HOST = -1;

async function numberReader(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let at = 0;
  const next = () => {
    const first = bytes[at];
    let magnitude = (first & 127) >> 1;
    for (let scale = 64; bytes[at++] & 128; scale *= 128) magnitude += (bytes[at] & 127) * scale;
    return first & 1 ? -magnitude - 1 : magnitude;
  };
  const column = (Type, count) => {
    const values = new Type(count);
    for (let i = 0; i < count; i++) values[i] = next();
    return values;
  };
  return { next, column };
}

function runningSum(values) {
  for (let i = 1; i < values.length; i++) values[i] += values[i - 1];
  return values;
}

// Gives each span the first row in which it overlaps no other.
function readSpans({ count, names }, numbers) {
  const rowEnds = [];
  return Array.from({ length: count }, () => {
    const [name, number, start, end] = numbers.column(Float64Array, 4);
    let row = rowEnds.findIndex((last) => last <= start);
    if (row < 0) row = Math.min(rowEnds.length, SpanRows.MAX_ANNOTATION_ROWS);
    rowEnds[row] = end;
    return { name: names[name], number, start, end, row };
  });
}

class Device {
  constructor(facts, numbers, stacks) {
    Object.assign(this, facts);
    this.end = facts.summary.events;
    const count = facts.blockCount;
    this.died = runningSum(numbers.column(Int32Array, count));
    this.released = numbers.column(Int32Array, count).map((back, i) => this.died[i] - back);
    this.born = numbers.column(Int32Array, count).map((back, i) => this.died[i] - back);
    this.address = numbers.column(Float64Array, count);
    this.size = numbers.column(Float64Array, count);
    this.stack = numbers.column(Int32Array, count);
    this.stream = numbers.column(Int32Array, count);
    this.category = numbers.column(Uint8Array, count);
    this.segments = Array.from({ length: facts.segmentCount }, () => {
      const [born, died, address, size, stream, pool] = numbers.column(Float64Array, 6);
      return { born, died, address, size, stream, pool: ["", "private pool", "workspace"][pool] };
    });

    const reserved = new Float64Array(this.end + 1);
    for (let i = 0; i < facts.reserveChanges; i++) reserved[numbers.next() + 1] = numbers.next();
    this.reserved = Device.curve(reserved, facts.summary.reserved_bytes);
    this.steps = readSpans(facts.steps, numbers);
    this.annotations = readSpans(facts.annotations, numbers);
    const allocated = new Float64Array(this.end + 1);
    for (let i = 0; i < count; i++) {
      allocated[this.born[i] + 1] += this.size[i];
      if (this.released[i] < this.end) allocated[this.released[i] + 1] -= this.size[i];
    }
    this.allocated = Device.curve(allocated, facts.summary.allocated_bytes);
    this.peak = (facts.summary.peak_allocated_event ?? -1) + 1;
    this.chooseColors(stacks);
  }

  // Totals at every position, from their changes and the final value.
  static curve(changes, last) {
    const shift = last - runningSum(changes).at(-1);
    return shift === 0 ? changes : changes.map((value) => value + shift);
  }

  // The frames that hold the most, over time, at the peak and at the end, each keep one colour.
  chooseColors(stacks) {
    const byStack = new Float64Array(stacks.length);
    for (let i = 0; i < this.blockCount; i++) {
      const share = (this.died[i] - this.born[i]) / (this.end + 1);
      const atPeak = this.born[i] < this.peak && this.peak <= this.died[i];
      byStack[this.stack[i]] += this.size[i] * (share + atPeak + (this.died[i] === this.end));
    }
    const byFrame = new Map();
    stacks.forEach(
      ({ own }, id) => byStack[id] && byFrame.set(own, (byFrame.get(own) ?? 0) + byStack[id]),
    );
    this.colored = [...byFrame]
      .sort((a, b) => b[1] - a[1])
      .slice(0, PALETTE.length)
      .map(([own]) => own);
    this.colorOfStack = Int8Array.from(stacks, ({ own }) => this.colored.indexOf(own));
  }

  get isHost() {
    return this.summary.device === HOST;
  }

  peakIn({ start, end }) {
    let peak = start;
    for (let at = start; at <= end; at++) if (this.allocated[at] > this.allocated[peak]) peak = at;
    return peak;
  }

  // The step and the annotations that the event before a position belongs to.
  spansAt(position) {
    const holds = ({ start, end }) => start < position && position <= end;
    return [...this.steps.filter(holds), ...this.annotations.filter(holds)];
  }

  blocksAt(position) {
    const live = [];
    for (let i = 0; i < this.blockCount; i++) {
      if (this.born[i] < position && position <= this.died[i]) live.push(i);
    }
    return live;
  }
}

async function loadReport() {
  const data = JSON.parse(document.getElementById("data").textContent);
  const numbers = await numberReader(data.numbers);
  const frames = data.frames.map(([file, line, name, python]) => ({
    python,
    text: `${file}:${line} ${name}`,
    short: line > 0 ? `${file.split(/[\\/]/).slice(-2).join("/")}:${line} ${name}` : name,
  }));
  const stacks = Array.from({ length: data.stackCount }, () => ({
    own: numbers.next(),
    frames: numbers.column(Int32Array, numbers.next()),
  }));
  const devices = data.devices.map((facts) => new Device(facts, numbers, stacks));
  return { title: data.title, frames, stacks, devices };
}

// What the reader has chosen. Every view draws from this.
class View {
  constructor(report) {
    this.report = report;
    this.query = "";
    this.native = false;
    this.byCategory = false;
  }

  // An index into PALETTE, or -1 for the colour of all other blocks.
  colorOf(block) {
    const { category, colorOfStack, stack } = this.device;
    if (!this.byCategory) return colorOfStack[stack[block]];
    return category[block] === UNKNOWN ? -1 : category[block];
  }

  showSpan(span) {
    const margin = (span.end - span.start) / 10;
    const width = Math.max(1, this.range[1] - this.range[0]);
    this.zoom((span.end - span.start + 2 * margin) / width, (span.start + span.end) / 2);
    this.moveTo(this.device.peakIn(span));
  }

  showDevice(device) {
    this.device = device;
    this.range = [0, device.end];
    this.search(this.query);
    this.moveTo(device.oomEvents.length ? device.oomEvents.at(-1) + 1 : device.peak);
  }

  moveTo(position) {
    this.position = Math.max(0, Math.min(this.device.end, Math.round(position)));
    this.live = this.device.blocksAt(this.position);
    this.chosen = null;
    if (this.position < this.range[0] || this.position > this.range[1]) this.zoom(1, this.position);
  }

  zoom(factor, centre) {
    const end = this.device.end;
    const width = Math.min(end, Math.max(8, Math.round((this.range[1] - this.range[0]) * factor)));
    const first = Math.max(0, Math.min(end - width, Math.round(centre - width / 2)));
    this.range = [first, first + width];
  }

  // Sets `matches`: for each block, whether the query is in its stack or is an address inside it.
  search(query) {
    const { device } = this;
    this.query = query.trim().toLowerCase();
    this.matches = null;
    if (!this.query) return;
    const stacks = this.stackMatches();
    const address = /^(0x[0-9a-f]+|\d{8,})$/.test(this.query) ? Number(this.query) : NaN;
    this.matches = new Uint8Array(device.blockCount).map(
      (_, i) =>
        stacks[device.stack[i]] ||
        (device.address[i] <= address && address < device.address[i] + device.size[i]),
    );
  }

  stackMatches() {
    const frames = this.report.frames.map(({ text }) => text.toLowerCase().includes(this.query));
    return this.report.stacks.map((stack) => stack.frames.some((id) => frames[id]));
  }

  get matchingLive() {
    return this.matches ? this.live.filter((block) => this.matches[block]) : this.live;
  }

  shownFrames(stack) {
    const { frames, stacks } = this.report;
    const python = stacks[stack].frames.filter((id) => frames[id].python);
    return this.native || !python.length ? stacks[stack].frames : python;
  }

  frameName(id) {
    return this.report.frames[id]?.short ?? "(no stack recorded)";
  }

  stackName(stack) {
    return this.frameName(this.report.stacks[stack].own);
  }
}
