"use strict";
const { report, verdict, graphs } = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const WIDTH = 132, HEIGHT = 34, COLUMN = 160, ROW = 56, MARGIN = 90;

/** Strings become text nodes, so nothing from the model is ever parsed as markup. */
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  for (const child of children) made.append(child);
  return made;
}

const pixels = ([column, row]) => [MARGIN + column * COLUMN, HEIGHT + row * ROW];
const tail = (text, length) => (text.length > length ? "…" + text.slice(1 - length) : text);

function outline(graph, [start, end, bends]) {
  const points = [graph.boxes[start].at, ...bends, graph.boxes[end].at].map(pixels);
  points[0][1] += HEIGHT / 2;
  points.at(-1)[1] -= HEIGHT / 2;
  const curves = points.slice(1).map(([x, y], i) => {
    const middle = (points[i][1] + y) / 2;
    return `C${points[i][0]} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  return `M${points[0].join(" ")}${curves.join("")}`;
}

function drawGraph(graph, figure) {
  graph.pane = figure.querySelector(".pane");
  graph.size = [0, 1].map((axis) => graph.boxes.reduce((most, box) => Math.max(most, pixels(box.at)[axis]), 0) + MARGIN);
  const isFar = ([start, end, bends]) => !bends.length && Math.abs(graph.boxes[end].at[1] - graph.boxes[start].at[1]) > 1.5;
  const lines = (kind, edges) => shape("path", { class: `edges ${kind}`, d: edges.map((edge) => outline(graph, edge)).join("") });
  graph.highlight = lines("chosen", []);
  graph.svg = shape("svg", { viewBox: `0 0 ${graph.size.join(" ")}` },
    lines("far", graph.edges.filter(isFar)), lines("", graph.edges.filter((edge) => !isFar(edge))), graph.highlight);
  graph.boxes.forEach((box, number) => {
    Object.assign(box, { graph, number, words: [box.title, box.name, ...box.sources, ...box.facts.map((fact) => fact[1])].join("\n").toLowerCase() });
    box.shape = shape("g", { class: `box ${box.mark}`, transform: `translate(${pixels(box.at).join(" ")})` },
      shape("rect", { x: -WIDTH / 2, y: -HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: box.mark === "end" ? HEIGHT / 2 : 5 }),
      shape("text", { y: -2 }, tail(box.title, 19)), shape("text", { y: 11 }, tail(box.name, 22)));
    box.shape.addEventListener("click", () => choose(box));
    graph.svg.append(box.shape);
  });
  graph.pane.append(graph.svg);
}

let zoom = 1;
function setZoom(wanted) {
  const factor = Math.min(2, Math.max(0.05, wanted)) / zoom;
  zoom *= factor;
  for (const { pane, svg, size } of graphs) {
    const centre = [pane.scrollLeft + pane.clientWidth / 2, pane.scrollTop + pane.clientHeight / 2];
    svg.setAttribute("width", size[0] * zoom);
    svg.setAttribute("height", size[1] * zoom);
    centreOn(pane, centre.map((place) => place * factor));
  }
}

const centreOn = (pane, [x, y]) => pane.scrollTo(x - pane.clientWidth / 2, y - pane.clientHeight / 2);
const reveal = (box) => centreOn(box.graph.pane, pixels(box.at).map((place) => place * zoom));

function mark(kind, boxes) {
  for (const marked of document.querySelectorAll(`.box.${kind}`)) marked.classList.remove(kind);
  for (const box of boxes) box.shape.classList.add(kind);
}

/** Shows a node, and in the other graph those that it came from or went into. */
function choose(box) {
  const other = graphs[1 - graphs.indexOf(box.graph)], names = new Set(box.sources), isResult = other === graphs[0];
  const related = other.boxes.filter((candidate) => candidate.sources.some((name) => names.has(name)));
  mark("chosen", [box]);
  mark("related", related);
  if (related.length) reveal(related[0]);
  other.highlight.setAttribute("d", "");
  const touching = box.graph.edges.filter(([start, end]) => start === box.number || end === box.number);
  box.graph.highlight.setAttribute("d", touching.map((edge) => outline(box.graph, edge)).join(""));
  const about = isResult && box.label;
  const facts = [
    ...report.transposes.filter((line) => about && line.startsWith(box.label + " ")).map((line) => ["stays", line]),
    ...report.declined.filter((entry) => about && entry.node === box.label).map((entry) => [`no ${entry.rule}`, entry.reason]),
    ...(box.mark === "end" ? [] : isResult ? box.sources.map((name) => ["from", name]) : related.map((to) => ["became", to.label])),
    ...(isResult || related.length ? [] : [["became", "nothing"]]),
    ...box.facts,
  ];
  $("details").replaceChildren(element("h2", `${box.title} ${box.name}`));
  for (const [name, text] of facts) $("details").append(element("p", element("span", name), " ", text));
}

let matches = [], current = -1;
function search() {
  const wanted = $("search").value.trim().toLowerCase();
  matches = wanted ? [...graphs[1].boxes, ...graphs[0].boxes].filter((box) => box.words.includes(wanted)) : [];
  const isExact = (box) => box.name.toLowerCase() === wanted || box.title.toLowerCase() === wanted;
  if (matches.some(isExact)) matches = matches.filter(isExact);
  mark("found", matches);
  current = -1;
  step(1);
}

function step(by) {
  if (matches.length) {
    current = (current + by + matches.length) % matches.length;
    choose(matches[current]);
    reveal(matches[current]);
  }
  $("matches").textContent = matches.length ? `${current + 1} of ${matches.length}` : $("search").value ? "no match" : "";
}

/** A row that names a node of the result leads to it. */
function addList(title, heads, rows, labelOf = () => "") {
  if (!rows.length) return;
  const table = element("table", element("tr", ...heads.map((head) => element("th", head))));
  for (const row of rows) {
    const line = table.appendChild(element("tr", ...row.map((cell) => element("td", String(cell)))));
    if (!labelOf(row)) continue;
    line.className = "link";
    line.addEventListener("click", () => {
      const box = graphs[1].boxes.find((candidate) => candidate.label && `${labelOf(row)} `.startsWith(candidate.label + " "));
      if (!box) return;
      choose(box);
      reveal(box);
      $("graphs").scrollIntoView();
    });
  }
  const section = element("details", element("summary", `${title} (${rows.length})`), table);
  section.open = rows.length <= 40;
  $("lists").append(section);
}

function bytes(count) {
  const [unit, size] = [["GB", 1e9], ["MB", 1e6], ["kB", 1e3]].find(([, size]) => count >= size) ?? [];
  return unit ? `${(count / size).toFixed(1)} ${unit}` : `${count} B`;
}

const { before, after, verification } = report, number = (count) => count.toLocaleString("en");
document.title = $("title").textContent = `${report.source || "model"} → ${report.output}`;
$("verdict").textContent = `${verdict} ${report.delegation}`;
$("verdict").className = verification?.status ?? "";
for (const [name, key, show] of [["Nodes", "nodes", number], ["Transposes", "transposes", number], ["Weights", "weight_bytes", bytes]]) {
  $("figures").append(element("div", name, element("b", `${show(before[key])} → ${show(after[key])}`)));
}
drawGraph(graphs[0], $("before"));
drawGraph(graphs[1], $("after"));
setZoom(1);
for (const graph of graphs) reveal(graph.boxes[0]);

const small = (value) => (typeof value === "number" && value ? value.toExponential(1) : value);
addList("Warnings", [], report.warnings.map((line) => [line]));
addList("Verification errors", ["Output", "Largest difference", "As a share of its range"],
  (verification?.errors ?? []).map((error) => [error.name, small(error.absolute), small(error.relative)]));
addList("Transposes that stay", [], report.transposes.map((line) => [line]), (row) => row[0]);
addList("Near misses", ["Node", "Rule", "Why not"], report.declined.map((entry) => [entry.node, entry.rule, entry.reason]), (row) => row[0]);
for (const [title, lines] of Object.entries(report.remarks)) addList(title, [], lines.map((line) => [line]), (row) => row[0]);
addList("Rules that fired", ["Rule", "Times"], Object.entries(report.rewrites));
const counts = [before, after].map((figures) => new Map(Object.entries(figures.operators)));
addList("Operators", ["Operator", "Before", "After"],
  [...new Set([...counts[0].keys(), ...counts[1].keys()])].map((name) => [name, ...counts.map((count) => count.get(name) ?? 0)]));

$("search").addEventListener("input", search);
$("search").addEventListener("keydown", (event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1));
$("next").addEventListener("click", () => step(1));
$("previous").addEventListener("click", () => step(-1));
$("larger").addEventListener("click", () => setZoom(zoom * 1.4));
$("smaller").addEventListener("click", () => setZoom(zoom / 1.4));
