// The page is whole without this. It adds the filter, the theme, and moving about the graphs.
"use strict";
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const anchorOf = (link) => link.getAttribute("href").slice(1);
const wordsOf = (input) => input.value.toLowerCase().split(/\s+/).filter(Boolean);
root.classList.add("script");

document.getElementById("theme").addEventListener("click", () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? preferred) === "dark" ? "light" : "dark";
});

class Filter {
  // With more matches than this, their folds are left shut.
  static OPENED = 60;

  constructor(area) {
    this.area = area;
    this.bar = area.querySelector(".filter");
    this.input = this.bar.querySelector("[type=search]");
    this.opened = [];
    this.bar.addEventListener("input", () => this.apply());
    this.bar.querySelector("[data-fold]").addEventListener("click", () => {
      for (const fold of all("details[open]", area)) fold.open = false;
    });
  }

  // A row is found by its heading and those above it, and the deep search adds its listings.
  tree(parent, above) {
    return all(":scope > .row, :scope > section > .row", parent).map((row) => {
      const text = `${above} ${row.firstElementChild.textContent.toLowerCase()}`;
      return { row, text, children: this.tree(row, text) };
    });
  }

  static deepText(item) {
    const parts = all(":scope > :is(pre, p, .listing)", item.row);
    return (item.deep ??= item.text + parts.map((part) => part.textContent.toLowerCase()).join(" "));
  }

  apply() {
    const words = wordsOf(this.input);
    const facets = all("select", this.bar).filter((select) => select.value);
    const deep = this.bar.querySelector("[type=checkbox]")?.checked;
    const found = [];
    const visit = (item, within) => {
      const text = deep ? Filter.deepText(item) : item.text;
      const fits =
        within ||
        (words.every((word) => text.includes(word)) &&
          facets.every((select) => item.row.dataset[select.dataset.facet] === select.value));
      if (fits && !within) found.push(item.row);
      const below = item.children.filter((child) => visit(child, fits)).length;
      item.row.hidden = !(fits || below);
      return !item.row.hidden;
    };
    for (const item of (this.items ??= this.tree(this.area, ""))) visit(item, false);
    for (const section of all("section", this.area)) {
      section.hidden = !section.querySelector(":scope > .row:not([hidden])");
    }
    for (const fold of this.opened.splice(0)) fold.open = false;
    const active = words.length + facets.length > 0;
    if (active) {
      for (const row of found.slice(0, Filter.OPENED)) this.opened.push(...unfold(row.parentElement));
    }
    this.bar.querySelector("output").value = active ? `${found.length} found` : "";
  }

  clear() {
    for (const control of all("[type=search], select", this.bar)) control.value = "";
    this.apply();
  }
}

// Opens the folds around an element, and gives those that were shut.
function unfold(element) {
  const shut = [];
  for (let fold = element.closest("details"); fold; fold = fold.parentElement.closest("details")) {
    if (!fold.open) shut.push(fold);
    fold.open = true;
  }
  return shut;
}

class Pane {
  static ZOOM = 1.25;

  constructor(pane) {
    this.pane = pane;
    this.canvas = pane.querySelector(".canvas");
    this.svg = this.canvas.firstElementChild;
    this.size = this.svg.viewBox.baseVal;
    this.boxes = all(".box", this.svg);
    this.byAnchor = new Map(this.boxes.toReversed().map((box) => [anchorOf(box), box]));
    this.nodes = all(".nodes .node", pane);
    const links = all(".nodes a", pane).reverse();
    this.readers = new Map(links.map((link) => [anchorOf(link), link.closest(".node")]));
    this.scale = 1;
    for (const box of this.boxes) box.tabIndex = -1;
    this.listen();
    this.zoom(Math.max(0.8, Math.min(1, this.canvas.clientWidth / this.size.width)));
    const marked = this.svg.querySelector(".fault") ?? this.svg.querySelector(".open");
    this.centre(marked ?? this.svg.querySelector(".input") ?? this.boxes[0]);
    if (marked) this.inspect(document.getElementById(anchorOf(marked)));
  }

  listen() {
    const { canvas, pane } = this;
    for (const button of all("[data-zoom]", pane)) {
      button.addEventListener("click", () => this.step(button.dataset.zoom));
    }
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("keydown", (event) => this.key(event));
    canvas.addEventListener("dragstart", (event) => event.preventDefault());
    canvas.addEventListener("pointerdown", () => (this.dragged = 0));
    canvas.addEventListener("pointermove", (event) => {
      if (event.pointerType !== "mouse" || event.buttons !== 1) return;
      this.dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      canvas.scrollBy(-event.movementX, -event.movementY);
    });
    canvas.addEventListener("click", (event) => {
      event.preventDefault();
      const box = event.target.closest(".box");
      if (box && !(this.dragged > 4)) this.choose(document.getElementById(anchorOf(box)), false);
    });
    const input = pane.querySelector("[type=search]");
    input.addEventListener("input", () => this.find(wordsOf(input)));
    input.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.next(event.shiftKey ? -1 : 1);
    });
  }

  // The point at (x, y) of the window stays where it is.
  zoom(scale, x, y) {
    const frame = this.canvas.getBoundingClientRect();
    const old = this.svg.getBoundingClientRect();
    x ??= frame.left + frame.width / 2;
    y ??= frame.top + frame.height / 2;
    this.scale = Math.min(3, Math.max(0.02, scale));
    this.svg.setAttribute("width", this.size.width * this.scale);
    this.svg.setAttribute("height", this.size.height * this.scale);
    const now = this.svg.getBoundingClientRect();
    const ratio = now.width / old.width;
    this.canvas.scrollBy(now.left + (x - old.left) * ratio - x, now.top + (y - old.top) * ratio - y);
  }

  step(way) {
    const across = (this.canvas.clientWidth - 2) / this.size.width;
    const scales = { in: this.scale * Pane.ZOOM, out: this.scale / Pane.ZOOM, fit: Math.min(1, across) };
    this.zoom(scales[way]);
  }

  wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const turn = Math.max(-1, Math.min(1, event.deltaY / 40));
    this.zoom(this.scale * Pane.ZOOM ** -turn, event.clientX, event.clientY);
  }

  key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const way = { "+": "in", "=": "in", "-": "out", 0: "fit" }[event.key];
    const move = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] }[event.key];
    if (way) this.step(way);
    if (move) this.walk(...move);
    if (way || move) event.preventDefault();
  }

  // To the nearest box in the next row, or in the same one.
  walk(across, down) {
    const middle = (box) => {
      const { e, f } = box.transform.baseVal[0].matrix;
      return [e + box.firstElementChild.width.baseVal.value / 2, f];
    };
    let best = this.current ? null : this.boxes[0];
    let least = Infinity;
    for (const box of this.current ? this.boxes : []) {
      const [x, y] = middle(box).map((value, axis) => value - middle(this.current)[axis]);
      const far = Math.abs(y) * 1e6 + Math.abs(x);
      if ((down ? y * down > 0 : y === 0 && x * across > 0) && far < least) [best, least] = [box, far];
    }
    if (!best) return;
    this.choose(document.getElementById(anchorOf(best)), false);
    this.centre((this.current = best));
  }

  // A constant that is not drawn is shown by its first reader.
  boxOf(node) {
    if (this.byAnchor.has(node.id)) return this.byAnchor.get(node.id);
    const reader = this.readers.get(node.id);
    return reader && this.boxOf(reader);
  }

  centre(box) {
    if (!box) return;
    const [at, frame] = [box, this.canvas].map((each) => each.getBoundingClientRect());
    const [x, y] = [at.left + at.width / 2 - frame.left, at.top + at.height / 2 - frame.top];
    this.canvas.scrollBy(x - frame.width / 2, y - frame.height / 2);
  }

  inspect(node) {
    const copy = node.cloneNode(true);
    copy.removeAttribute("id");
    this.pane.querySelector(".inspector").replaceChildren(copy);
    this.current = this.boxOf(node);
  }

  // The nodes of the other graph that it links to are outlined, and brought into view.
  choose(node, centred = true) {
    for (const each of all(".chosen, .kin")) each.classList.remove("chosen", "kin");
    this.inspect(node);
    this.current?.classList.add("chosen");
    this.svg.querySelector(`[data-from="${node.id}"]`)?.classList.add("chosen");
    if (centred) this.centre(this.current);
    for (const other of panes.filter((pane) => pane !== this)) {
      const kin = all("a", node).map((link) => other.byAnchor.get(anchorOf(link))).filter(Boolean);
      for (const box of kin) box.classList.add("kin");
      if (kin.length) other.inspect(document.getElementById(anchorOf(kin.at(-1))));
      other.centre(kin.at(-1));
    }
  }

  find(words) {
    const fits = ({ firstChild, lastChild }) => {
      const text = `${firstChild.textContent} ${lastChild.textContent}`.toLowerCase();
      return words.every((word) => text.includes(word));
    };
    this.found = words.length ? this.nodes.filter(fits) : [];
    const boxes = new Set(this.found.map((node) => this.boxOf(node)));
    for (const box of this.boxes) box.classList.toggle("found", boxes.has(box));
    this.svg.classList.toggle("finding-nodes", words.length > 0);
    this.pane.querySelector("output").value = words.length ? "0/0" : "";
    this.place = -1;
    this.next(1);
  }

  next(by) {
    if (!this.found?.length) return;
    this.place = (this.place + by + this.found.length) % this.found.length;
    this.pane.querySelector("output").value = `${this.place + 1}/${this.found.length}`;
    this.choose(this.found[this.place]);
  }
}

const filters = all(".filtered").map((area) => new Filter(area));
const panes = all(".pane:has(.canvas)").map((pane) => new Pane(pane));

// A link to a node leads to its box, and any other opens the folds and the filter that hide it.
function follow(anchor) {
  const target = document.getElementById(anchor);
  if (!target) return;
  const pane = target.matches(".node") && panes.find((each) => each.pane.contains(target));
  if (pane) {
    target.closest(".nodes").open = false;
    pane.choose(target);
    pane.pane.scrollIntoView({ block: "nearest" });
    pane.canvas.focus({ preventScroll: true });
    return;
  }
  if (target.closest("[hidden]")) for (const filter of filters) filter.clear();
  unfold(target);
  target.scrollIntoView();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const toNode = document.getElementById(anchorOf(link))?.matches(".pane:has(.canvas) .node");
  if (toNode) {
    event.preventDefault();
    history.pushState(null, "", link.getAttribute("href"));
  }
  follow(anchorOf(link));
});
addEventListener("hashchange", () => follow(location.hash.slice(1)));
addEventListener("load", () => follow(location.hash.slice(1)));

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && filters.length && !event.target.matches("input, select")) {
    event.preventDefault();
    filters[0].input.focus();
  }
});
