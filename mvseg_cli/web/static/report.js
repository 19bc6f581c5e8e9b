// The report's explorers: of each scene's views, and of each run's predictions.

import { html, remember, remembered } from "dom";
import { legend, unpack } from "labels";
import { CameraMap } from "map";
import { Stage } from "stage";

const MOST_ERRORS = 5;

const dataOf = (section) => JSON.parse(section.querySelector("script").textContent);

function movableStage(box) {
  const stage = new Stage(box, { scrolls: true });
  let last = null;
  box.addEventListener("pointermove", (event) => {
    if (event.buttons && last) stage.moveBy(event.clientX - last.clientX, event.clientY - last.clientY);
    last = event;
  });
  box.addEventListener("pointerdown", (event) => (last = event));
  box.addEventListener("dblclick", () => stage.zoomBy(stage.isZoomed ? 0 : 3));
  return stage;
}

function exploreScene(section) {
  const { name, first, views, labelled, classes, maps } = dataOf(section);
  const one = (selector) => section.querySelector(selector);
  const buttons = [...section.querySelectorAll("[data-layer]")];
  const stage = movableStage(one(".stage"));
  const placeOf = (number) => views.findIndex(({ view }) => view === number);
  const map = new CameraMap(one(".maps"), maps, (number) => choose(placeOf(number)));
  let layer = (buttons.find((own) => own.dataset.layer === remembered(`layer ${name}`)) ?? buttons[0]).dataset.layer;
  let current = placeOf(Number(remembered(`view ${name}`) ?? first));
  if (current < 0) current = placeOf(first);

  async function show() {
    const [entry, own] = [views[current], layer];
    const marked = labelled.includes(entry.view) ? " · labelled" : "";
    one("output").textContent = `View ${entry.view} · ${entry.source} · ${entry.split}${marked}`;
    for (const button of buttons) button.ariaPressed = button.dataset.layer === layer;
    one(".scale").hidden = layer !== "depth";
    map.show(entry.view);
    stage.showPhoto(layer === "depth" ? entry.depth : entry.photo).catch(() => {});
    const labels = entry.layers[layer] && (await unpack(entry.layers[layer]));
    if (entry !== views[current] || own !== layer) return;
    stage.showLabels(labels, classes[layer]);
    one(".legend").replaceChildren(...(labels ? legend(labels, classes[layer]) : []));
    one(".about").textContent = about(layer, labels);
  }

  function choose(place, chosenLayer = layer) {
    [current, layer] = [(place + views.length) % views.length, chosenLayer];
    remember({ [`view ${name}`]: views[current].view, [`layer ${name}`]: layer });
    show();
  }

  section.addEventListener("click", ({ target: { dataset } }) => {
    if (dataset.step) choose(current + Number(dataset.step));
    if (dataset.layer) choose(current, dataset.layer);
    if (dataset.zoom) stage.zoomBy(Number(dataset.zoom));
    if ("labelled" in dataset) choose(placeOf(labelled.find((view) => view > views[current].view) ?? labelled[0]));
  });
  one("[type=range]").addEventListener("input", ({ target }) => stage.box.style.setProperty("--opacity", target.value));
  map.mark(labelled);
  show();
}

function about(layer, labels) {
  if (labels === null) return "This view has no labels in this layer.";
  if (layer === "regions") return "Regions have no classes. Their colours only tell them apart.";
  return layer.startsWith("propagated") ? "Solid labels were given, and striped ones spread or guessed." : "";
}

function exploreRun(section) {
  const { name, classes, views } = dataOf(section);
  const figures = [...section.querySelectorAll("[data-layer]")].map((figure) => [figure, movableStage(figure.querySelector(".stage"))]);
  const buttons = views.map(({ photo, scene, view, accuracy }, place) => {
    const onclick = () => {
      remember({ [`sample ${name}`]: place });
      show(place);
    };
    return html("button", { onclick }, html("img", { src: photo, alt: "" }), `${scene} ${view}`, html("br"), `${Math.round(100 * accuracy)}% right`);
  });

  async function show(place) {
    const sample = views[place];
    buttons.forEach((button, index) => (button.ariaPressed = index === place));
    for (const [figure, stage] of figures) {
      const isErrors = figure.dataset.layer === "errors";
      const [labels, names] = [await unpack(sample.layers[figure.dataset.layer]), isErrors ? sample.errors : classes];
      if (buttons[place].ariaPressed !== "true") return;
      stage.box.style.aspectRatio = `${labels.width} / ${labels.height}`;
      stage.showPhoto(sample.photo).catch(() => {});
      stage.showLabels(labels, names);
      figure.querySelector(".legend").replaceChildren(...legend(labels, names).slice(0, isErrors ? MOST_ERRORS : undefined));
    }
  }

  section.querySelector(".samples").append(...buttons);
  const place = Number(remembered(`sample ${name}`));
  show(place in views ? place : 0);
}

document.querySelectorAll(".scene").forEach(exploreScene);
document.querySelectorAll(".run:has(.samples)").forEach(exploreRun);

// Following a link must not replace what the address remembers.
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const section = document.querySelector(link.hash);
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  });
}
