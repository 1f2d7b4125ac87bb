// Small helpers for the views. A snapshot's text only ever becomes text nodes.

const byId = (id) => document.getElementById(id);
const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const grouped = (number) => number.toLocaleString("en-US");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const hex = (address) => `0x${address.toString(16)}`;
const momentName = (position) =>
  position ? `After event ${grouped(position - 1)}` : "Before the first event";

function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let unit = 0;
  for (; Math.abs(size) >= 1024; unit++) size /= 1024;
  return `${Number(size.toFixed(1))} ${units[unit]}`;
}

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child));
  return node;
}

function swatch(color) {
  const node = element("span", { className: "swatch" });
  node.style.background = color;
  return node;
}

// Clears a canvas and sizes it for the screen's density.
function surface(canvas, height) {
  const width = canvas.clientWidth;
  const density = Math.min(devicePixelRatio, 16000 / Math.max(height, 1));
  canvas.style.height = `${height}px`;
  canvas.width = width * density;
  canvas.height = height * density;
  const pen = canvas.getContext("2d");
  pen.scale(density, density);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return { pen, width };
}

// Shows describe(x, y) beside the pointer, unless that is empty.
function addTooltip(canvas, describe) {
  const tooltip = byId("tooltip");
  canvas.addEventListener("pointerleave", () => (tooltip.hidden = true));
  canvas.addEventListener("pointermove", (event) => {
    tooltip.textContent = describe(event.offsetX, event.offsetY) ?? "";
    tooltip.hidden = !tooltip.textContent;
    tooltip.style.left = "0";
    tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 24)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 4)}px`;
  });
}

// The last-drawn of the rectangles under a point.
function boxAt(boxes, x, y) {
  return boxes.findLast(
    (box) => x >= box.x && x <= box.x + box.width && y >= box.y && y < box.y + box.height,
  );
}
