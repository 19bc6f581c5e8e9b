// A photo with labels over it, which can be zoomed and moved. Given labels are solid, and guessed ones striped.

import { html, svg } from "dom";
import { labelAt, paint } from "labels";

const MOST_ZOOM = 24;

export class Stage {
  #photo = html("img", { alt: "the view's photo", draggable: "false" });
  #guessed = html("canvas", { class: "guessed" });
  #given = html("canvas", { class: "given" });
  #pointed = html("div", { class: "pointed", hidden: "" });
  // For whatever is drawn on top, in percentages.
  drawing = svg("svg");
  sheet = html("div", { class: "sheet" }, this.#photo, this.#guessed, this.#given, this.drawing);
  #labels = null;
  #classes = {};
  #pointer = null;
  #zoom = 1;
  // The place in the photo that is in the middle, as shares.
  #middle = [0.5, 0.5];

  // In a page that scrolls, the wheel zooms only with Ctrl, which a pinch also sends.
  constructor(box, { scrolls }) {
    this.box = box;
    box.append(this.sheet, this.#pointed);
    new ResizeObserver(() => this.#lay()).observe(box);
    this.#photo.addEventListener("load", () => this.#lay());
    box.addEventListener("wheel", (event) => {
      if (scrolls && !event.ctrlKey) return;
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
      this.zoomBy(Math.exp(-Math.max(-0.4, Math.min(0.4, pixels * (event.ctrlKey ? 0.01 : 0.002)))), this.place(event));
    }, { passive: false });
    for (const type of ["pointermove", "pointerdown"]) box.addEventListener(type, (event) => this.#point(event));
    box.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && this.#point(null));
  }

  async showPhoto(address) {
    this.#photo.src = address;
    await this.#photo.decode();
    this.#lay();
  }

  // With null, the photo alone.
  showLabels(labels, classes) {
    [this.#labels, this.#classes] = [labels, classes];
    for (const canvas of [this.#guessed, this.#given]) {
      canvas.hidden = !labels;
      if (labels) paint(canvas, labels, classes, canvas === this.#given);
    }
    this.#point(this.#pointer);
  }

  place({ clientX, clientY }) {
    const { left, top, width, height } = this.sheet.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height];
  }

  labelUnder(event) {
    return this.#labels && labelAt(this.#labels, ...this.place(event));
  }

  get isZoomed() {
    return this.#zoom > 1;
  }

  zoomBy(factor, fixed = this.#pointer ? this.place(this.#pointer) : this.#middle) {
    const zoom = Math.max(1, Math.min(MOST_ZOOM, this.#zoom * factor));
    this.#middle = this.#middle.map((share, axis) => fixed[axis] + ((share - fixed[axis]) * this.#zoom) / zoom);
    this.#zoom = zoom;
    this.#lay();
  }

  moveBy(across, down) {
    this.#middle = [this.#middle[0] - across / this.sheet.offsetWidth, this.#middle[1] - down / this.sheet.offsetHeight];
    this.#lay();
  }

  // Sizes are set, and not scaled, so that stripes and dots keep theirs.
  #lay() {
    const photo = [this.#photo.naturalWidth, this.#photo.naturalHeight];
    const box = [this.box.clientWidth, this.box.clientHeight];
    if (!photo[0] || !box[0]) return;
    const scale = this.#zoom * Math.min(box[0] / photo[0], box[1] / photo[1]);
    [["left", "width"], ["top", "height"]].forEach(([start, length], axis) => {
      const size = photo[axis] * scale;
      const margin = Math.min(0.5, box[axis] / size / 2);
      this.#middle[axis] = Math.max(margin, Math.min(1 - margin, this.#middle[axis]));
      this.sheet.style[length] = `${size}px`;
      this.sheet.style[start] = `${box[axis] / 2 - this.#middle[axis] * size}px`;
    });
    this.box.classList.toggle("zoomed", this.isZoomed);
  }

  #point(event) {
    this.#pointer = event;
    const label = event && this.labelUnder(event);
    const name = label && this.#classes[label.id]?.name;
    this.#pointed.hidden = !name;
    if (!name) return;
    this.#pointed.textContent = label.given ? name : `${name} (guess)`;
    const { left, top, width, height } = this.box.getBoundingClientRect();
    this.#pointed.style.left = `${Math.max(0, Math.min(event.clientX - left + 16, width - this.#pointed.offsetWidth))}px`;
    this.#pointed.style.top = `${Math.min(event.clientY - top + 18, height - this.#pointed.offsetHeight)}px`;
  }
}
