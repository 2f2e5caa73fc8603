// The page around the two panes: the figures, the search, the chosen node and the lists.

const $ = (id) => document.getElementById(id);
const { report, verdict, figures, identities, graphs } = JSON.parse($("data").textContent);
const MAX_NAME = 28, MAX_LINKS = 60, MAX_OPEN_ROWS = 12;
/** How a sentence of the report names a node or an input or output: Conv 'conv1', input 'x'. */
const LABEL = /(\w+ '[^']*')/;

const [source, result] = ["before", "after"].map((id, side) => new Pane($(id), graphs[side], choose));
const panes = [source, result], boxes = [...result.boxes, ...source.boxes];
const byLabel = new Map([...source.boxes, ...result.boxes].map((box) => [box.label, box]));
const resultByName = new Map(result.boxes.filter(({ mark }) => mark !== "io").map((box) => [box.name, box]));

/** Strings become text nodes, so nothing from the model is ever parsed as markup. */
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function link(text, title, action) {
  const made = Object.assign(element("a", text), { href: "#", title });
  made.addEventListener("click", (event) => {
    event.preventDefault();
    action();
  });
  return made;
}

const linkTo = (box, word = box.title) => link(`${word} '${tail(box.name, MAX_NAME)}'`, box.label, () => goTo(box));

/** The parts of a sentence, with a link for each node that it names. A node may have changed its operator since. */
function linked(sentence) {
  return sentence.split(LABEL).map((part) => {
    const [word, name] = part.split("'"), named = byLabel.get(part);
    const box = named?.pane === result ? named : (LABEL.test(part) && resultByName.get(name)) || named;
    return box ? linkTo(box, word.trim()) : part;
  });
}

function goTo(box) {
  box.pane.reveal(box);
  choose(box);
}

/** Shows a node, and in the other graph those that it came from or went into. */
function choose(box) {
  const other = box.pane === source ? result : source, names = new Set(box.sources);
  const kin = other.boxes.filter((candidate) => candidate.sources.some((name) => names.has(name)));
  const twin = kin.find(({ label }) => label === box.label), related = twin && box.mark === "kept" ? [twin] : kin;
  for (const pane of panes) pane.mark({ chosen: [box], related });
  if (related.length) other.reveal(twin ?? related.at(-1));

  const links = (heading, some) => [
    ...some.slice(0, MAX_LINKS).map((one) => [heading, linkTo(one)]),
    ...(some.length > MAX_LINKS ? [[heading, `and ${some.length - MAX_LINKS} more`]] : []),
  ];
  const facts = [
    ...(box.pane === result ? reasonsFor(box) : []),
    ...links(box.pane === result ? "from" : "became", related),
    ...(box.pane === source && !related.length ? [["became", "a constant, or was not needed"]] : []),
    ...box.facts,
    ...links("follows", box.edges.filter(({ end }) => end === box).map(({ start }) => start)),
    ...links("read by", box.edges.filter(({ start }) => start === box).map(({ end }) => end)),
  ];
  const list = element("dl");
  facts.forEach(([heading, ...parts], index) => {
    list.append(element("dt", heading === facts[index - 1]?.[0] ? "" : heading), element("dd", ...parts));
  });
  $("details").replaceChildren(element("h2", box.title), element("p", box.name), list);
  $("details").scrollTop = 0;
}

function reasonsFor({ label }) {
  const own = report.transposes.filter((line) => line.startsWith(`${label} `));
  return [
    ...own.map((line) => ["stays", ...linked(`It${line.slice(label.length)}`)]),
    ...report.declined.filter(({ node }) => node === label).map(({ rule, reason }) => ["near miss", ...linked(`${rule}: ${reason}`)]),
  ];
}

let matches = [], current = -1;

/** Where some nodes have just this name or operator, those are the matches. */
function search() {
  const wanted = $("search").value.trim().toLowerCase();
  const words = (box) => (box.words ??= [box.label, box.name, ...box.sources, ...box.facts.map(([, text]) => text)].join("\n").toLowerCase());
  const isExact = (box) => box.name.toLowerCase() === wanted || box.title.toLowerCase() === wanted;
  matches = wanted ? boxes.filter((box) => words(box).includes(wanted)) : [];
  if (matches.some(isExact)) matches = matches.filter(isExact);
  for (const pane of panes) pane.mark({ found: matches, chosen: [], related: [] });
  $("details").replaceChildren();
  current = -1;
  step(1);
}

function step(by) {
  $("matches").textContent = $("search").value ? "no match" : "";
  if (!matches.length) return;
  current = (current + by + matches.length) % matches.length;
  goTo(matches[current]);
  $("matches").textContent = `${current + 1} of ${matches.length}`;
}

function searchFor(text) {
  return link(text, "Find in the graphs", () => {
    $("search").value = text;
    search();
  });
}

/** `cellsOf` gives an entry's cells, each a part or a list of parts. A list is filled when it is first opened. */
function addList(title, entries, cellsOf, heads = []) {
  if (!entries.length) return;
  const row = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, ...[cell].flat())));
  const table = element("table"), section = element("details", element("summary", `${title} (${entries.length})`), table);
  const fill = () => {
    if (table.firstChild) return;
    if (heads.length) table.append(row("th", heads));
    for (const entry of entries) table.append(row("td", cellsOf(entry)));
  };
  section.open = entries.length <= MAX_OPEN_ROWS;
  if (section.open) fill();
  section.firstChild.addEventListener("click", fill);
  section.addEventListener("toggle", fill);
  $("lists").append(section);
}

function addLists() {
  const sentence = (line) => [linked(line)];
  const small = (value) => (typeof value === "number" && value ? value.toExponential(1) : value);
  const counts = [report.before, report.after].map(({ operators }) => new Map(Object.entries(operators)));
  addList("Warnings", report.warnings, sentence);
  addList("Error in each output", report.verification?.errors ?? [],
    ({ name, absolute, relative }) => [name, small(absolute), small(relative)], ["Output", "Largest", "Of its range"]);
  addList("Transposes that stay", report.transposes, sentence);
  addList("Near misses", report.declined, ({ node, rule, reason }) => [[...linked(`${node}: ${reason}`), element("small", rule)]]);
  for (const [title, lines] of Object.entries(report.remarks)) addList(title, lines, sentence);
  addList("Rules that fired", Object.entries(report.rewrites),
    ([rule, times]) => [[searchFor(rule), element("small", identities[rule] ?? "")], times]);
  addList("Operators", [...new Set(counts.flatMap((count) => [...count.keys()]))],
    (name) => [searchFor(name), ...counts.map((count) => count.get(name) ?? 0)], ["", "Before", "After"]);
}

document.title = $("title").textContent = `${report.source || "model"} → ${report.output}`;
$("verdict").append(...linked(`${verdict} ${report.delegation}`));
$("verdict").className = report.verification?.status ?? "";
for (const [name, sides] of Object.entries(figures)) $("figures").append(element("div", name, element("b", sides.join(" → "))));
addLists();
for (const pane of panes) pane.moveTo({});

$("search").addEventListener("input", search);
$("search").addEventListener("keydown", (event) => event.key === "Enter" && step(event.shiftKey ? -1 : 1));
$("next").addEventListener("click", () => step(1));
$("previous").addEventListener("click", () => step(-1));
$("larger").addEventListener("click", () => panes.forEach((pane) => pane.zoomBy(Math.SQRT2)));
$("smaller").addEventListener("click", () => panes.forEach((pane) => pane.zoomBy(Math.SQRT1_2)));
