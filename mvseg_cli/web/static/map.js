// The storeys from above, with a wedge for each camera.

import { html, svg } from "dom";

const DIRECTIONS = { ArrowRight: 0, ArrowDown: 90, ArrowLeft: 180, ArrowUp: 270 };
const HELP = "While the map has the focus, arrow keys walk, and with Shift turn.";

const turn = (a, b) => ((a - b + 900) % 360) - 180;
const least = (items, cost) => items.reduce((best, item) => (cost(item) < cost(best) ? item : best), items[0]);

export class CameraMap {
  #wedges = new Map();
  #current = null;

  constructor(box, storeys, choose) {
    box.replaceChildren(...storeys.map((storey, index) => this.#storey(storey, storeys.length > 1 && index + 1, choose)));
    if (!storeys.length) return;
    const keys = [["", "training"], ["held", "held out"], ["marked", "labelled"]];
    box.append(html("p", { class: "note" }, ...keys.flatMap(([kind, text]) => [html("span", { class: `key ${kind}` }, text), " "]), html("br"), HELP));
  }

  show(view) {
    this.#wedges.get(this.#current)?.classList.remove("current");
    this.#current = view;
    this.#raise(view)?.classList.add("current");
  }

  mark(views) {
    const marked = new Set(views);
    for (const [view, wedge] of this.#wedges) wedge.classList.toggle("marked", marked.has(view));
    for (const view of [...views, this.#current]) this.#raise(view);
  }

  // SVG draws in document order.
  #raise(view) {
    const wedge = this.#wedges.get(view);
    wedge?.parentNode.append(wedge);
    return wedge;
  }

  #storey({ picture, width, height, reach, cameras: rows }, number, choose) {
    const cameras = rows.map(([view, x, y, heading, held]) => ({ view, x, y, heading, held }));
    const title = `${number ? `Storey ${number}, ` : ""}${width.toFixed(1)} × ${height.toFixed(1)} m`;
    const map = svg("svg", { class: "map", viewBox: `0 0 ${width} ${height}`, tabindex: 0, role: "application", "aria-label": `Map. ${title}. ${HELP}` });
    map.append(svg("image", { href: picture, width, height, preserveAspectRatio: "none" }));
    for (const { view, x, y, heading, held } of cameras) {
      const transform = `translate(${x} ${y}) rotate(${heading}) scale(${reach})`;
      this.#wedges.set(view, svg("path", { "data-view": view, class: held ? "camera held" : "camera", d: "M0 0L1 -.3V.3Z", transform }));
      map.append(this.#wedges.get(view));
    }
    // A finger is wider than a wedge, so the nearest one is taken.
    map.addEventListener("click", (event) => {
      const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
      const distance = ({ x, y, heading }) => {
        const angle = (heading * Math.PI) / 180;
        return Math.hypot(x + 0.6 * reach * Math.cos(angle) - at.x, y + 0.6 * reach * Math.sin(angle) - at.y);
      };
      if (cameras.length) choose(Number(event.target.dataset.view ?? least(cameras, distance).view));
    });
    map.addEventListener("keydown", (event) => {
      if (!(event.key in DIRECTIONS) || event.altKey || event.metaKey) return;
      event.preventDefault();
      event.stopPropagation();
      const from = cameras.find(({ view }) => view === this.#current);
      const next = from ? neighbour(cameras, from, DIRECTIONS[event.key], event.shiftKey, reach) : cameras[0];
      if (next) choose(next.view);
    });
    return html("figure", {}, map, html("figcaption", {}, title));
  }
}

// The camera that stands next in a direction on the page, or that is turned a little to the right or the left.
function neighbour(cameras, from, direction, turning, reach) {
  const distance = ({ x, y }) => Math.hypot(x - from.x, y - from.y);
  const turned = ({ heading }) => turn(heading, from.heading);
  if (turning) {
    const sign = direction < 180 ? 1 : -1;
    return least(cameras.filter((own) => sign * turned(own) > 5), (own) => distance(own) / reach + Math.abs(turned(own)) / 45);
  }
  const aside = ({ x, y }) => Math.abs(turn((Math.atan2(y - from.y, x - from.x) * 180) / Math.PI, direction));
  const ahead = cameras.filter((own) => distance(own) > reach / 4 && aside(own) < 60);
  return least(ahead, (own) => (distance(own) / reach) * (1 + aside(own) / 45) + Math.abs(turned(own)) / 90);
}
