// The list of classes, with how far each has come.

import { html, swatch } from "dom";

const count = (number, word) => (number ? `${number} ${word}${number === 1 ? "" : "s"}` : "");
const percent = (share) => (share >= 0.0005 ? `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%` : "");
const key = (name) => name.normalize("NFKC").toLowerCase().replace(/[\s_-]+/g, " ").trim();

export class ClassList {
  rows = [];
  #chosen = null;
  #heldOut = false;

  // `act` sends an edit, and `changed` is told when another class is chosen.
  constructor(act, changed) {
    Object.assign(this, { act, changed, list: document.querySelector("#classes"), field: document.querySelector("#find") });
    this.field.addEventListener("input", () => this.#draw());
    this.field.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !event.isComposing) this.#take(event.shiftKey);
      if (event.key === "Escape") this.#clear();
    });
    this.dialog = document.querySelector("#renaming");
    this.dialog.querySelector("input").addEventListener("input", () => this.#sayWhatRenamingDoes());
    this.dialog.querySelector("form").addEventListener("submit", () => {
      const to = this.dialog.querySelector("input").value.trim();
      if (to && to !== this.renamed.name) this.act({ tool: "rename", name: this.renamed.name, to }).then((done) => done && this.chooseNamed(to));
    });
  }

  get chosen() {
    return this.rows.find(({ id }) => id === this.#chosen);
  }

  show(rows, heldOut) {
    [this.rows, this.#heldOut] = [rows, heldOut];
    this.#draw();
    this.changed();
  }

  choose(id) {
    if (!this.rows.some((row) => row.id === id)) return;
    this.#chosen = id;
    this.#draw();
    this.list.querySelector("[aria-pressed=true]")?.scrollIntoView({ block: "nearest" });
    this.changed();
  }

  chooseNamed(name) {
    this.choose(this.#named(name)?.id);
  }

  step(by) {
    const place = this.chosen ? this.rows.indexOf(this.chosen) + by : 0;
    this.choose(this.rows.at(place % this.rows.length)?.id);
  }

  rename(row = this.chosen) {
    if (!row) return;
    this.renamed = row;
    const others = this.rows.filter((other) => other !== row);
    this.dialog.querySelector("datalist").replaceChildren(...others.map(({ name }) => html("option", { value: name })));
    this.dialog.querySelector("b").textContent = this.dialog.querySelector("input").value = row.name;
    this.#sayWhatRenamingDoes();
    this.dialog.showModal();
    this.dialog.querySelector("input").select();
  }

  #sayWhatRenamingDoes() {
    const other = this.#named(this.dialog.querySelector("input").value);
    this.dialog.querySelector("[type=submit]").textContent = other && other.id !== this.renamed.id ? "Merge" : "Rename";
  }

  #named(name) {
    return this.rows.find((row) => key(row.name) === key(name));
  }

  #matching() {
    const typed = key(this.field.value);
    const found = this.rows.filter(({ name }) => key(name).includes(typed));
    return typed ? found.sort((a, b) => key(a.name).indexOf(typed) - key(b.name).indexOf(typed) || a.name.length - b.name.length) : found;
  }

  // Enter takes a class that starts with what was typed, and otherwise adds one.
  #completion() {
    const [first] = this.#matching();
    return first && key(first.name).startsWith(key(this.field.value)) ? first : null;
  }

  async #take(asNew) {
    const name = this.field.value.trim();
    const existing = asNew ? this.#named(name) : this.#completion();
    this.#clear();
    if (name && existing) this.choose(existing.id);
    else if (name && (await this.act({ tool: "add", name }))) this.chooseNamed(name);
  }

  #clear() {
    this.field.value = "";
    this.field.blur();
    this.#draw();
  }

  #draw() {
    const focused = this.list.contains(document.activeElement) && document.activeElement.dataset.key;
    const items = this.#matching().map((row) => this.#item(row));
    const typed = this.field.value.trim();
    if (typed && !this.#named(typed)) {
      const keys = html("kbd", {}, this.#completion() ? "Shift+Enter" : "Enter");
      items.push(html("li", {}, html("button", { class: "new", onclick: () => this.#take(true) }, `Add “${typed}” `, keys)));
    }
    this.list.replaceChildren(...items);
    if (focused) this.list.querySelector(`[data-key="${focused}"]`)?.focus();
  }

  #item(row) {
    const { id, name, color, clicks, views, held_out: heldOut } = row;
    const [given, guessed] = this.#heldOut ? [0, 0] : [row.given, row.guessed];
    const done = this.#heldOut ? [count(heldOut, "held-out view")] : [count(clicks, "click"), views && `drawn in ${count(views, "view")}`];
    const [whole, place] = [given + guessed, this.rows.indexOf(row)];
    // By the root, so that small things show.
    const width = (share) => `width:${whole && (100 * Math.sqrt(whole) * share) / whole}%`;
    const choice = html(
      "button",
      { class: "class", "data-key": id, "aria-pressed": id === this.#chosen, style: `--color:${color}`, onclick: () => { this.#clear(); this.choose(id); } },
      swatch(color),
      html("span", { class: "name", title: name }, name),
      html("kbd", {}, place < 10 ? String((place + 1) % 10) : ""),
      html("span", { class: "progress" }, html("i", { style: width(given) }), html("i", { class: "guessed", style: width(guessed) })),
      html("small", {}, [percent(whole), ...done].filter(Boolean).join(" · ") || "nothing yet"),
    );
    const renaming = html("button", { class: "rename", "data-key": `r${id}`, "aria-label": `Rename or merge ${name}`, title: "Rename or merge", onclick: () => this.rename(row) }, "…");
    return html("li", {}, choice, renaming);
  }
}
