// The labelling page. The server holds all that was labelled; this holds only what is being looked at.

import { ClassList } from "classes";
import { remember, remembered, svg } from "dom";
import { unpack } from "labels";
import { CameraMap } from "map";
import { Refusal, call, inTurn, waiting } from "server";
import { Stage } from "stage";
import { Tools } from "tools";

const POLL_MILLISECONDS = 2000;
const TOOL_HINTS = {
  brush: "Drag to paint. [ and ] change the size.",
  polygon: "Click the corners, then press Enter. Backspace takes one back.",
  eraser: "Drag over your own labels to erase them, or tap a clicked surface.",
};

const one = (selector) => document.querySelector(selector);
const all = (selector) => document.querySelectorAll(selector);

const names = [...one("#scene").options].map((option) => option.value);
const sceneName = names.includes(remembered("scene")) ? remembered("scene") : names[0];
let scene, view, shown, map;
// The views that were opened, the latest last.
let seen = JSON.parse(sessionStorage.getItem(`${sceneName} seen`) ?? "[]");
let [asked, drawn] = [0, 0];
// Until its own photo is in sight, a mark would land on another view than it was meant for.
let inSight = null;

const stage = new Stage(one("#stage"), { scrolls: false });
const dots = stage.drawing.appendChild(svg("g", { class: "dots" }));
const tools = new Tools(stage, { mark, pick: (event) => classes.choose(stage.labelUnder(event)?.id), isReady });
const classes = new ClassList(act, showHint);

const ask = (name, values = {}) => call(name, { scene: sceneName, ...values });
const viewsLike = (held) => scene.views.filter((own) => own.held === held);

function say(text) {
  one("#message").textContent = text;
  one("#message").hidden = !text;
}

function failed(error) {
  say(error instanceof Refusal ? error.message : "The server does not answer. Run mvseg annotate again, and open its new address. All that you saw labelled is saved.");
}

function dot(x, y, fill, spreads) {
  const place = { x: `${100 * x}%`, y: `${100 * y}%` };
  if (spreads) return svg("circle", { class: "dot", cx: place.x, cy: place.y, r: 5, fill });
  return svg("rect", { class: "dot", ...place, width: 9, height: 9, transform: "translate(-4.5 -4.5)", fill });
}

// Shows an answer, unless a later question has been answered or the view has changed.
async function show(question) {
  const number = ++asked;
  const data = await question();
  if (data.inputs !== scene.inputs) return location.reload();
  const labels = await unpack(data.labels);
  if (number < drawn || data.view_id !== view.id) return;
  [drawn, shown] = [number, data];
  const byId = Object.fromEntries(data.classes.map((row) => [row.id, row]));
  stage.showLabels(labels, byId);
  dots.replaceChildren(...data.clicks.map(([x, y, id, spreads]) => dot(x, y, byId[id].color, spreads)));
  one("#local").hidden = data.clicks.every((click) => click[3]);
  classes.show(data.classes, view.held);
  map.mark(data.marked);
  for (const name of ["undo", "redo"]) {
    Object.assign(one(`#${name}`), { disabled: !data[name], title: data[name] ? `${name}: ${data[name].says}` : "" });
  }
  const marked = viewsLike(view.held).filter((own) => data.marked.includes(own.view)).length;
  one("#done").textContent = `You have labelled in ${marked} of ${viewsLike(view.held).length} ${view.held ? "held-out" : "training"} views.`;
  document.body.dataset.guess = data.is_fresh ? "fresh" : "old";
  if (!data.is_fresh && waiting <= 1) refresh(true);
}

function refresh(wait, photo = null) {
  return show(async () => (await Promise.all([ask("view", { view_id: view.id, wait }), photo]))[0]).catch(failed);
}

// Gives whether it was saved. `action` may be a function, for one that depends on the edits before it.
async function act(action) {
  say("");
  one("#saved").textContent = "Saving…";
  try {
    await inTurn(async () => {
      const own = typeof action === "function" ? await action() : action;
      if (own) await show(() => ask("view", { view_id: view.id, action: own }));
    });
    if (!waiting) one("#saved").textContent = "Saved";
    return true;
  } catch (error) {
    one("#saved").textContent = "Not saved";
    if (error instanceof Refusal) await refresh(true);
    failed(error);
    return false;
  }
}

function isReady() {
  if (tools.tool === "eraser" || classes.chosen) return inSight === view;
  say(classes.rows.length ? "Choose a class first." : "Name a class first, such as floor.");
  one("#find").focus();
  return false;
}

function mark(values) {
  return act({ ...values, view_id: view.id, name: classes.chosen?.name });
}

// The view that is changed comes into sight.
function step(tool) {
  if (tools.isDrawing) return tools.dropCorner();
  act(async () => {
    const edit = shown?.[tool];
    const target = edit && scene.views.find(({ id }) => id === edit.view_id);
    if (target && target !== view) await open(target);
    return edit && { tool, edit: edit.id };
  });
}

async function open(next) {
  if (!next) return;
  [view, inSight] = [next, null];
  seen = [...seen.filter((other) => other !== view.view), view.view];
  sessionStorage.setItem(`${sceneName} seen`, JSON.stringify(seen));
  remember({ scene: sceneName, view: view.id });
  tools.cancel();
  dots.replaceChildren();
  stage.showLabels(null);
  stage.zoomBy(0);
  map.show(view.view);
  document.body.dataset.guess = "none";
  document.body.classList.toggle("held", view.held);
  one("#where").textContent = `View ${view.view} · ${view.source}`;
  for (const button of all("[data-held]")) button.ariaPressed = button.dataset.held === String(view.held);
  const photo = stage.showPhoto(`photo?${new URLSearchParams({ scene: sceneName, view_id: view.id })}`);
  // One that is replaced before it has loaded is no fault.
  const loaded = photo.then(() => (inSight = next), (error) => view === next && failed(error));
  await refresh(false, loaded);
}

const openNumber = (number) => open(scene.views.find((own) => own.view === number));
const openNext = (held = view.held) => ask("next", { held_out: held, seen }).then(openNumber, failed);

function openBeside(by) {
  const views = viewsLike(view.held);
  open(views.at((views.indexOf(view) + by) % views.length));
}

function switchTo(held) {
  const last = seen.findLast((number) => viewsLike(held).some((own) => own.view === number));
  return last === undefined ? openNext(held) : openNumber(last);
}

function use(tool) {
  tools.use(tool);
  for (const button of all("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
  showHint();
}

function showHint() {
  tools.color = classes.chosen?.color ?? "white";
  tools.draw();
  let click = "Click a thing to label it in every view. Then click whatever the striped guess gets wrong.";
  if (!scene?.is_guessing) click = "This scene came with labels. A click corrects that surface in every view.";
  if (!scene?.has_surface || view?.held) click = "A click fills a patch of like colour, in this view alone. Polygons are more exact.";
  const start = classes.rows.length ? "Choose a class, or add one." : "Name your first class, such as floor, and press Enter.";
  one("#hint").textContent = classes.chosen || tools.tool === "eraser" ? (TOOL_HINTS[tools.tool] ?? click) : start;
}

const KEYS = {
  c: () => use("click"),
  b: () => use("brush"),
  p: () => use("polygon"),
  e: () => use("eraser"),
  n: () => openNext(),
  t: () => switchTo(!view.held),
  z: () => step("undo"),
  Z: () => step("redo"),
  y: () => step("redo"),
  r: () => classes.rename(),
  h: () => document.body.classList.add("bare"),
  l: () => (one("#lighten").ariaPressed = document.body.classList.toggle("lightened")),
  f: () => stage.zoomBy(0),
  "+": () => stage.zoomBy(1.5),
  "=": () => stage.zoomBy(1.5),
  "-": () => stage.zoomBy(1 / 1.5),
  "[": () => tools.resize(1 / 1.3),
  "]": () => tools.resize(1.3),
  "/": () => one("#find").focus(),
  "?": () => one("#help").showModal(),
  " ": () => (tools.isMoving = true),
  ArrowLeft: () => openBeside(-1),
  ArrowRight: () => openBeside(1),
  ArrowUp: () => classes.step(-1),
  ArrowDown: () => classes.step(1),
  Enter: () => tools.close(),
  Backspace: () => tools.dropCorner(),
  Escape: () => (tools.cancel(), say("")),
  ...Object.fromEntries([..."1234567890"].map((digit, place) => [digit, () => classes.choose(classes.rows[place]?.id)])),
};

function pressed(event) {
  const isTyping = event.target.closest("input, select, dialog");
  const isOnButton = event.target.closest("button") && (event.key === "Enter" || event.key === " ");
  // Caps Lock changes nothing.
  const key = event.key.length === 1 && !event.shiftKey ? event.key.toLowerCase() : event.key.replace(/^z$/, "Z");
  const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (isTyping || isOnButton || !view || !KEYS[key] || (isShortcut && !"zZy".includes(key))) return;
  event.preventDefault();
  KEYS[key]();
  tools.draw();
}

function released({ key }) {
  if (key === undefined || key === " ") tools.isMoving = false;
  if (key === undefined || key.toLowerCase() === "h") document.body.classList.remove("bare");
}

// Another tab or command may have changed the labels.
async function poll() {
  if (!document.hidden && !waiting && shown) {
    await ask("version").then((version) => !waiting && version !== shown.version && refresh(true), failed);
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

async function start() {
  one("#scene").value = sceneName;
  one("#scene").addEventListener("change", ({ target }) => {
    remember({ scene: target.value, view: "" });
    location.reload();
  });
  scene = await ask("scene");
  map = new CameraMap(one("#map"), scene.maps, openNumber);
  for (const button of all("[data-tool]")) button.addEventListener("click", () => use(button.dataset.tool));
  for (const button of all("[data-held]")) button.addEventListener("click", () => switchTo(button.dataset.held === "true"));
  for (const button of all("[data-press]")) button.addEventListener("click", () => KEYS[button.dataset.press]());
  one("#opacity").addEventListener("input", ({ target }) => stage.box.style.setProperty("--opacity", target.value));
  // Or it would keep the keys.
  one("#opacity").addEventListener("pointerup", ({ target }) => target.blur());
  // A button that the pointer pressed must not keep Enter and Space.
  addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
  addEventListener("keydown", pressed);
  for (const type of ["keyup", "blur"]) addEventListener(type, released);
  const last = scene.views.find(({ id }) => id === remembered("view"));
  await (last ? open(last) : openNext(!viewsLike(false).length));
  use("click");
  if (!classes.rows.length) one("#find").focus();
  poll();
}

start().catch(failed);
