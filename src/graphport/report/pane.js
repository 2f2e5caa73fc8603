"use strict";
// One graph behind a camera. Only what is in view is in the document, so the size of a graph hardly matters.

const BOX = { width: 132, height: 32 }, COLUMN = 146, ROW = 52;
const ZOOM = { first: 0.9, least: 0.12, most: 2, withText: 0.35 };
/** An edge that was not routed is drawn as an arc up to this many rows, and beyond as a stub at each end. */
const ARC_ROWS = 10;
/** A pointer that moves fewer pixels than this clicks. */
const DRAG_PIXELS = 4;
const ARROWS = { ArrowLeft: [-COLUMN, 0], ArrowRight: [COLUMN, 0], ArrowUp: [0, -ROW], ArrowDown: [0, ROW] };

const clamp = (value, least, most) => Math.min(most, Math.max(least, value));
const tail = (text, length) => (text.length > length ? "…" + text.slice(1 - length) : text);

/** The end of a text, in the room of so many letters. A capital takes a quarter more. */
const fitted = (text, room) => tail(text, room - Math.floor(text.slice(-room).replace(/[^A-Z]/g, "").length / 4));

/** Strings become text nodes, so nothing from the model is ever parsed as markup. */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function outline({ start, end, bends, rows }) {
  const points = [[start.x, start.y + BOX.height / 2], ...bends, [end.x, end.y - BOX.height / 2]];
  const bow = rows > 1 && !bends.length ? (end.x < start.x ? -COLUMN : COLUMN) : 0;
  const curves = points.slice(1).map(([x, y], index) => {
    const [fromX, fromY] = points[index], pull = bow ? ROW / 4 : (y - fromY) / 2;
    return `C${fromX + bow} ${fromY + pull} ${x + bow} ${y - pull} ${x} ${y}`;
  });
  return `M${points[0].join(" ")}${curves.join("")}`;
}

function stubs({ start, end }) {
  const aside = BOX.width / 3, half = BOX.height / 2;
  return `M${start.x + aside} ${start.y + half}l10 14M${end.x + aside} ${end.y - half}l10 -14`;
}

class Pane {
  /** `onChoose` gets the box that was clicked. */
  constructor(figure, { boxes, edges }, onChoose) {
    this.svg = figure.querySelector(".graph");
    this.overview = figure.querySelector(".overview");
    this.boxes = boxes;
    this.rows = [];
    for (const box of boxes) {
      Object.assign(box, { pane: this, x: box.at[0] * COLUMN, y: box.at[1] * ROW, edges: [] });
      (this.rows[box.at[1]] ??= []).push(box);
    }
    this.edges = edges.map(([from, to, points]) => {
      const start = boxes[from], end = boxes[to], rows = end.at[1] - start.at[1];
      const bends = points.flatMap(([column, row]) => [-1, 1].map((side) => [column * COLUMN, row * ROW + (side * BOX.height) / 2]));
      const edge = { start, end, rows, bends, isFar: rows > ARC_ROWS && !bends.length };
      start.edges.push(edge);
      end.edges.push(edge);
      return edge;
    });
    this.marks = { found: new Set(), related: new Set(), chosen: new Set() };
    this.camera = { x: this.rows[0]?.[0].x ?? 0, y: 0, zoom: ZOOM.first };
    this.listen(onChoose);
    new ResizeObserver(() => this.moveTo({})).observe(this.svg);
  }

  /** Half the width and height of the view, in the units of the drawing. */
  get reach() {
    return [this.svg.clientWidth, this.svg.clientHeight].map((pixels) => pixels / 2 / this.camera.zoom);
  }

  moveTo(wanted) {
    const camera = Object.assign(this.camera, wanted);
    camera.zoom = clamp(camera.zoom, ZOOM.least, ZOOM.most);
    const highest = this.reach[1] - ROW, lowest = this.rows.length * ROW - this.reach[1];
    camera.y = clamp(camera.y, highest, Math.max(highest, lowest));
    this.draw();
  }

  /** A long graph wanders sideways, so a move up or down follows it when its middle rows leave the view. */
  scrollTo(y) {
    const { x } = this.camera, middle = clamp(Math.round(y / ROW), 0, this.rows.length - 1);
    const near = this.rows.slice(Math.max(0, middle - 1), middle + 2).flat();
    const nearest = near.reduce((best, box) => (Math.abs(box.x - x) < Math.abs(best - x) ? box.x : best), Infinity);
    this.moveTo({ y, x: Math.abs(nearest - x) > this.reach[0] - BOX.width / 2 ? nearest : x });
  }

  /** The point that lies this many pixels from the centre stays where it is. */
  zoomBy(factor, [right, down] = [0, 0]) {
    const { x, y, zoom } = this.camera, next = clamp(zoom * factor, ZOOM.least, ZOOM.most), shift = 1 / zoom - 1 / next;
    this.moveTo({ x: x + right * shift, y: y + down * shift, zoom: next });
  }

  reveal({ x, y }) {
    this.moveTo({ x, y });
  }

  mark(marks) {
    for (const [kind, boxes] of Object.entries(marks)) this.marks[kind] = new Set(boxes.filter((box) => box.pane === this));
    this.draw();
  }

  draw() {
    const { x, y } = this.camera, [across, down] = this.reach;
    const top = y - down - ROW, bottom = y + down + ROW;
    const boxes = this.rows.slice(Math.max(0, Math.ceil(top / ROW)), Math.ceil(bottom / ROW)).flat()
      .filter((box) => Math.abs(box.x - x) < across + BOX.width);
    const edges = this.edges.filter(({ start, end }) => start.y < bottom && end.y > top);
    const lines = (kind, some, path) => shape("path", { class: `edges ${kind}`, d: some.map(path).join("") });
    this.svg.setAttribute("viewBox", [x - across, y - down, 2 * across, 2 * down].join(" "));
    this.svg.replaceChildren(
      lines("", edges.filter((edge) => !edge.isFar), outline),
      lines("stubs", edges.filter((edge) => edge.isFar), stubs),
      lines("chosen", edges.filter(({ start, end }) => this.marks.chosen.has(start) || this.marks.chosen.has(end)), outline),
      ...boxes.map((box) => this.drawBox(box)),
    );
    this.drawOverview();
  }

  drawBox(box) {
    const { width, height } = BOX, marks = Object.keys(this.marks).filter((kind) => this.marks[kind].has(box));
    const group = shape("g", { class: ["box", box.mark, ...marks].join(" "), transform: `translate(${box.x} ${box.y})` },
      shape("title", {}, box.label),
      shape("rect", { x: -width / 2, y: -height / 2, width, height, rx: box.mark === "io" ? height / 2 : 5 }));
    if (this.camera.zoom >= ZOOM.withText) {
      group.append(shape("text", { y: -2 }, fitted(box.title, 20)), shape("text", { y: 10 }, fitted(box.name, 22)));
    }
    return Object.assign(group, { box });
  }

  /** The whole graph as a strip: how much changed at each height, the matches, and the part in view. */
  drawOverview() {
    const canvas = this.overview, pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
    const width = (canvas.width = canvas.clientWidth), height = (canvas.height = canvas.clientHeight);
    const perRow = height / this.rows.length, bands = Math.min(this.rows.length, Math.ceil(height / 3));
    pen.fillStyle = style.getPropertyValue("--changed-strong");
    for (let band = 0; band < bands; band++) {
      const [first, last] = [band, band + 1].map((index) => Math.floor((index * this.rows.length) / bands));
      const boxes = this.rows.slice(first, last).flat(), changed = boxes.filter((box) => box.mark === "changed");
      pen.fillRect(0, first * perRow, (0.6 * width * changed.length) / boxes.length, (last - first) * perRow);
    }
    pen.fillStyle = style.getPropertyValue("--found");
    for (const box of this.marks.found) pen.fillRect(0.65 * width, box.at[1] * perRow, width, Math.max(2, perRow));
    pen.strokeStyle = style.getPropertyValue("--chosen");
    pen.lineWidth = 2;
    const down = this.reach[1] / ROW;
    pen.strokeRect(1, (this.camera.y / ROW + 1 - down) * perRow, width - 2, Math.max(4, 2 * down * perRow));
  }

  listen(onChoose) {
    const { svg, overview, camera } = this;
    const pan = (right, down) => {
      if (right) this.moveTo({ x: camera.x + right / camera.zoom, y: camera.y + down / camera.zoom });
      else this.scrollTo(camera.y + down / camera.zoom);
    };
    let press = null;
    svg.addEventListener("pointerdown", (event) => {
      press = { ...camera, event, box: event.target.closest(".box")?.box, isDrag: false };
      svg.setPointerCapture(event.pointerId);
    });
    svg.addEventListener("pointermove", (event) => {
      if (!press) return;
      const right = event.clientX - press.event.clientX, down = event.clientY - press.event.clientY;
      press.isDrag ||= Math.hypot(right, down) > DRAG_PIXELS;
      if (press.isDrag) this.moveTo({ x: press.x - right / camera.zoom, y: press.y - down / camera.zoom });
    });
    svg.addEventListener("pointerup", () => {
      if (press?.box && !press.isDrag) onChoose(press.box);
      press = null;
    });
    svg.addEventListener("pointercancel", () => (press = null));
    svg.addEventListener("wheel", (event) => {
      event.preventDefault();
      const frame = svg.getBoundingClientRect();
      const fromCentre = [event.clientX - frame.x - frame.width / 2, event.clientY - frame.y - frame.height / 2];
      if (event.ctrlKey || event.metaKey) this.zoomBy(2 ** (-clamp(event.deltaY, -50, 50) / 150), fromCentre);
      else if (event.shiftKey) pan(event.deltaX + event.deltaY, 0);
      else pan(event.deltaX, event.deltaY);
    }, { passive: false });
    svg.addEventListener("keydown", (event) => {
      const page = svg.clientHeight - ROW, all = this.rows.length * ROW * camera.zoom;
      const move = { ...ARROWS, PageUp: [0, -page], PageDown: [0, page], Home: [0, -all], End: [0, all] }[event.key];
      if (!move) return;
      event.preventDefault();
      pan(...move);
    });
    const jump = (event) => this.scrollTo((event.offsetY / overview.clientHeight) * this.rows.length * ROW);
    overview.addEventListener("pointerdown", (event) => {
      overview.setPointerCapture(event.pointerId);
      jump(event);
    });
    overview.addEventListener("pointermove", (event) => overview.hasPointerCapture(event.pointerId) && jump(event));
  }
}
