// A drawing that can be moved and zoomed, with the mouse or the keys.

import { h } from "../lib/dom.js";
import { iconButton } from "./basics.js";

const MARGIN = 20;
const LEGIBLE = 0.68; // a large drawing opens at this scale, rather than whole
const KEYS = { ArrowLeft: [80, 0], ArrowRight: [-80, 0], ArrowUp: [0, 80], ArrowDown: [0, -80] };
const cameras = new WeakMap();

/** It is framed anew when its `subject` changes, or its size does before the user has moved it. */
export function canvas({ label, subject, width, height }, edges, nodes) {
  const cameraOf = (event) => cameras.get(event.target.closest(".canvas"));
  function drawn(element) {
    if (!cameras.has(element)) cameras.set(element, new Camera(element));
    cameras.get(element).show(subject, width, height);
  }
  return h(
    "div.canvas",
    {
      key: "canvas",
      tabindex: 0,
      role: "group",
      "aria-label": `${label}. Arrow keys move it, and + and - zoom.`,
      drawn,
    },
    h("div.world", h("svg.edges", { width, height }, edges), nodes),
    h(
      "div.zoom",
      iconButton("plus", "Zoom in", (event) => cameraOf(event).zoom(1.3)),
      iconButton("removed", "Zoom out", (event) => cameraOf(event).zoom(1 / 1.3)),
      iconButton("fit", "Show all", (event) => cameraOf(event).frame(0)),
    ),
  );
}

export const placed = ({ x, y, width, height }) => ({
  left: `${x}px`,
  top: `${y}px`,
  width: `${width}px`,
  height: `${height}px`,
});

class Camera {
  constructor(element) {
    Object.assign(this, { element, x: 0, y: 0, scale: 1, isMoved: false });
    new ResizeObserver(() => this.isMoved || this.frame()).observe(element);
    element.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    element.addEventListener("pointerdown", (event) => this.onPress(event));
    element.addEventListener("keydown", (event) => this.onKey(event));
    element.addEventListener("focusin", ({ target }) => target.matches(".world :focus-visible") && this.reveal(target));
    element.addEventListener("dragstart", (event) => event.preventDefault());
  }

  show(subject, width, height) {
    const isNew = subject !== this.subject || (!this.isMoved && (width !== this.width || height !== this.height));
    Object.assign(this, { subject, width, height });
    if (isNew) requestAnimationFrame(() => this.frame());
  }

  frame(least = LEGIBLE) {
    const { clientWidth, clientHeight } = this.element;
    const fitting = Math.min((clientWidth - 2 * MARGIN) / this.width, (clientHeight - 2 * MARGIN) / this.height);
    this.scale = Math.max(Math.min(fitting, 1.1), least);
    const [x, y] = [clientWidth - this.width * this.scale, clientHeight - this.height * this.scale].map(
      (room) => room / 2,
    );
    Object.assign(this, { x: Math.max(x, MARGIN), y: Math.max(y, MARGIN) });
    this.move(0, 0);
    const first = this.element.querySelector(".node.chosen") ?? this.element.querySelector(".node");
    if (first && fitting < least) this.reveal(first);
    this.isMoved = least === 0;
  }

  move(x, y) {
    Object.assign(this, { x: this.x + x, y: this.y + y, isMoved: true });
    this.element.firstChild.style.transform = `translate(${Math.round(this.x)}px, ${Math.round(this.y)}px) scale(${this.scale})`;
  }

  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const change = Math.min(Math.max(this.scale * factor, 0.02), 2.5) / this.scale;
    this.scale *= change;
    this.move((this.x - x) * (change - 1), (this.y - y) * (change - 1));
  }

  reveal(node) {
    const [box, view] = [node, this.element].map((each) => each.getBoundingClientRect());
    const shift = (low, high) =>
      box[low] < view[low] || box[high] > view[high] ? (view[low] + view[high] - box[low] - box[high]) / 2 : 0;
    this.move(shift("left", "right"), shift("top", "bottom"));
  }

  onWheel(event) {
    event.preventDefault();
    const view = this.element.getBoundingClientRect();
    this.zoom(
      Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.0015)),
      event.clientX - view.left,
      event.clientY - view.top,
    );
  }

  onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in KEYS) this.move(...KEYS[event.key]);
    else if ("+=-".includes(event.key)) this.zoom(event.key === "-" ? 1 / 1.3 : 1.3);
    else return;
    event.preventDefault();
  }

  /** Capturing the pointer once it has moved keeps a drag that began on a node from being a click on it. */
  onPress(press) {
    let last = press;
    this.element.onpointermove = (event) => {
      if (event.buttons !== 1) this.element.onpointermove = null;
      else if (last !== press || Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > 4) {
        this.element.setPointerCapture(event.pointerId);
        this.move(event.clientX - last.clientX, event.clientY - last.clientY);
        last = event;
      }
    };
  }
}
