// What the pointer does on the photo: click, brush, polygon and eraser.

import { svg } from "dom";

// In pixels: how far a click may slip, how near the first corner closes a polygon, and the least step of a stroke.
const SLIP = 6;
const CLOSING = 10;
const STEP = 2;

export class Tools {
  tool = "click";
  // Of the brush on the screen, so that zooming in makes it finer.
  radius = 14;
  color = "white";
  isMoving = false;
  #points = [];
  #press = null;
  #cursor = null;
  #draft = svg("g");

  // `mark` sends a finished one. `pick` takes the label under the pointer. `isReady` says whether a mark may begin.
  constructor(stage, { mark, pick, isReady }) {
    Object.assign(this, { stage, mark, pick, isReady });
    stage.drawing.append(this.#draft);
    const listeners = { pointerdown: this.#down, pointermove: this.#move, pointerup: this.#up, pointercancel: this.cancel };
    for (const [type, listener] of Object.entries(listeners)) stage.box.addEventListener(type, listener.bind(this));
    stage.box.addEventListener("dblclick", () => this.close());
    stage.box.addEventListener("wheel", () => this.draw(), { passive: true });
    stage.box.addEventListener("contextmenu", (event) => event.preventDefault());
    stage.box.addEventListener("pointerleave", () => {
      this.#cursor = null;
      this.draw();
    });
  }

  get isDrawing() {
    return this.#points.length > 0;
  }

  get #isStroke() {
    return this.tool === "brush" || this.tool === "eraser";
  }

  use(tool) {
    this.tool = tool;
    this.cancel();
  }

  cancel() {
    [this.#points, this.#press] = [[], null];
    this.draw();
  }

  close() {
    if (this.tool === "polygon" && this.#points.length > 2) this.#send();
  }

  dropCorner() {
    this.#points.pop();
    this.draw();
  }

  resize(factor) {
    this.radius = Math.max(2, Math.min(120, this.radius * factor));
    this.draw();
  }

  #down(event) {
    document.activeElement.blur();
    if (event.button === 2 || event.altKey) return this.pick(event);
    const moves = event.button === 1 || this.isMoving;
    if (event.button === 1) event.preventDefault();
    this.stage.box.setPointerCapture(event.pointerId);
    this.#press = { start: event, last: event, moves };
    if (moves || !this.#isStroke) return;
    if (this.isReady()) this.#points = [this.stage.place(event)];
    else this.#press = null;
    this.draw();
  }

  #move(event) {
    const press = this.#press;
    this.#cursor = event;
    if (press && this.#isStroke && !press.moves) {
      if (this.#apart(this.#points.at(-1), this.stage.place(event)) >= STEP) this.#points.push(this.stage.place(event));
    } else if (press) {
      // With nothing to move, a hand that slips has still clicked.
      const slipped = Math.hypot(event.clientX - press.start.clientX, event.clientY - press.start.clientY) > SLIP;
      press.moves ||= slipped && this.stage.isZoomed;
      if (press.moves) this.stage.moveBy(event.clientX - press.last.clientX, event.clientY - press.last.clientY);
      press.last = event;
    }
    this.draw();
  }

  #up() {
    const press = this.#press;
    this.#press = null;
    if (!press || press.moves) return;
    if (this.#isStroke) return this.#send();
    const place = this.stage.place(press.start);
    if (this.tool === "click" && !place.every((share) => share >= 0 && share < 1)) return;
    if (!this.isReady()) return;
    if (this.#points.length > 2 && this.#apart(place, this.#points[0]) < CLOSING) return this.#send();
    if (!this.isDrawing || this.#apart(place, this.#points.at(-1)) >= STEP) this.#points.push(place);
    if (this.tool === "click") this.#send();
    this.draw();
  }

  // What was drawn stays in sight until its labels come.
  #send() {
    const sent = svg("g", {}, ...this.#shapes(this.#points));
    this.#draft.before(sent);
    const points = this.#points.map((place) => place.map((share) => +share.toFixed(5)));
    const radius = Math.min(1, this.radius / this.stage.sheet.offsetWidth);
    this.mark({ tool: this.tool, points, radius }).finally(() => sent.remove());
    this.cancel();
  }

  #apart(a, b) {
    return Math.hypot((a[0] - b[0]) * this.stage.sheet.offsetWidth, (a[1] - b[1]) * this.stage.sheet.offsetHeight);
  }

  #onSheet([x, y]) {
    return [x * this.stage.sheet.offsetWidth, y * this.stage.sheet.offsetHeight];
  }

  #shapes(places) {
    const points = places.map((place) => this.#onSheet(place));
    const color = this.tool === "eraser" ? "white" : this.color;
    if (!points.length) return [];
    if (this.#isStroke) return [svg("polyline", { class: "stroke", points: [points[0], ...points].join(" "), stroke: color, "stroke-width": 2 * this.radius })];
    const corners = points.map(([cx, cy], index) => svg("circle", { class: "dot", cx, cy, r: index ? 3 : 5, fill: color }));
    return [svg("polygon", { class: "outline", points: points.join(" "), fill: color }), ...corners];
  }

  draw() {
    const cursor = this.#cursor && this.stage.place(this.#cursor);
    const ahead = cursor && this.isDrawing && this.tool === "polygon" ? [cursor] : [];
    const shapes = this.#shapes([...this.#points, ...ahead]);
    if (cursor && this.#isStroke) {
      const [cx, cy] = this.#onSheet(cursor);
      shapes.push(svg("circle", { class: "ring", cx, cy, r: this.radius }));
    }
    this.#draft.replaceChildren(...shapes);
  }
}
