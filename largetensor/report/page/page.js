// Only what is in sight is built, so the number of results hardly matters. All text goes in as text.
"use strict";

const OPERATORS_AT_ONCE = 100, CASES_AT_ONCE = 25, LISTED_RANGES = 3;
const MARKS = { failed: "✗", flaky: "≈", known: "!", not_run: "○", no_room: "◔", passed: "✓", unsupported: "–" };
const PLACE = ["backend", "device", "tier"];
const byId = (id) => document.getElementById(id);
const number = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const worded = (label) => label.replace("_", " ");

const data = JSON.parse(byId("data").textContent);
const results = data.rows.map(([id, op, column, rank, label, isNew, facts, diagnosis, failure]) => ({
  id, op, column, rank, label, isNew, facts, diagnosis, failure, state: data.states[rank],
}));
let matching = results, chosenCell = null;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Builds `step` items at a time, and a button asks for more.
function inPages(container, button, items, step, noun, build) {
  let shown = 0;
  function showMore() {
    const added = items.slice(shown, shown += step).map(build);
    container.append(...added);
    button.hidden = shown >= items.length;
    button.textContent = `Show more (${counted(items.length - shown, noun)} left)`;
    return added;
  }
  container.replaceChildren();
  button.onclick = () => showMore()[0].querySelector("summary, button").focus();
  showMore();
}

// ---- The picture of a tensor's index range

function offsetName(offset) {
  const power = Math.round(Math.log2(offset));
  return offset >= 256 && 2 ** power === offset ? `2^${power}` : number(offset);
}

function stretches(kind, ranges) {
  const named = ranges.slice(0, LISTED_RANGES).map(([start, stop]) => `[${offsetName(start)}, ${offsetName(stop)})`);
  const more = ranges.length > LISTED_RANGES ? ` and ${ranges.length - LISTED_RANGES} more` : "";
  return ranges.length ? [`${kind} within ${named.join(", ")}${more}`] : [];
}

function picture(size, boundaries) {
  const damage = [...stretches("wrong", size.wrong), ...stretches("unwritten", size.unwritten)];
  const isChecked = damage.length > 0 || size.verdict === "passed";
  const strip = element("div", `strip ${isChecked ? "right" : "unchecked"}`);
  const share = (offset) => 100 * offset / size.length;
  for (const kind of ["wrong", "unwritten"]) {
    for (const [start, stop] of size[kind]) {
      const stretch = strip.appendChild(element("span", kind));
      stretch.style.left = `min(${share(start)}%, 100% - 3px)`;
      stretch.style.width = `${share(stop - start)}%`;
    }
  }
  const passed = boundaries.filter((each) => each < size.length);
  let lastLabelled = Infinity;
  for (const boundary of [...passed].reverse()) {
    const hasRoom = lastLabelled - share(boundary) > 12;
    if (hasRoom) lastLabelled = share(boundary);
    const className = share(boundary) < 5 ? "boundary early" : "boundary";
    strip.appendChild(element("span", className, hasRoom ? offsetName(boundary) : "")).style.left = `${share(boundary)}%`;
  }
  const state = damage.join("; ") || (isChecked ? "all right" : "no elements to show");
  const told = `${size.tensor || "largest tensor"}, ${counted(size.length, "element")}: ${state}`
    + (size.length < size.elements ? ` (the largest tensor has ${number(size.elements)})` : "");
  strip.setAttribute("role", "img");
  strip.setAttribute("aria-label", `${told}. Boundaries passed: ${passed.map(offsetName).join(", ") || "none"}`);
  return element("figure", "", strip, element("figcaption", "", element("b", "", `${size.label}: ${worded(size.verdict)}`), ` · ${told}`));
}

function legend() {
  const keys = ["right", "wrong", "unwritten", "unchecked"].map((kind) => element("span", "", element("i", kind), kind));
  return element("div", "legend", ...keys);
}

// ---- Cases

function block(text) {
  const pre = element("pre", "", text);
  pre.tabIndex = 0;  // so that the keyboard can scroll it
  return pre;
}

function copyable(title, text) {
  const pre = block(text), button = element("button", "copy", "Copy"), told = element("span", "quiet");
  button.setAttribute("aria-label", `Copy the ${title.toLowerCase()}`);
  told.setAttribute("role", "status");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      told.textContent = "Copied";
    } catch {  // a page served over plain HTTP has no clipboard
      getSelection().selectAllChildren(pre);
      told.textContent = document.execCommand("copy") ? "Copied" : "Selected: press Ctrl+C";
    }
  };
  return [element("div", "copyable", element("h3", "", title), button, told), pre];
}

function caseBody({ facts, diagnosis, failure, state }) {
  const again = state === "flaky" ? "it passed when run once more" : failure?.attempts > 1 ? "it was run once more, and did not pass" : "";
  const body = element("div", "", element("p", "quiet", [facts, again].filter(Boolean).join("; ")));
  if (failure?.strips.length) body.append(...failure.strips.map((size) => picture(size, failure.boundaries)), legend());
  if (diagnosis) body.append(...(failure ? copyable("Diagnosis", diagnosis) : [block(diagnosis)]));
  if (failure?.command) body.append(...copyable("Command", failure.command));
  if (failure?.reproducer) body.append(...copyable("Reproducer", failure.reproducer));
  if (failure?.noReproducer) body.append(element("p", "quiet", `There is no reproducer: ${failure.noReproducer}`));
  return body;
}

function caseEntry(result) {
  const [, device, tier] = data.columns[result.column];
  const summary = element("summary", "",
    element("span", `badge ${result.state}`, `${MARKS[result.state]} ${worded(result.label)}`),
    result.isNew ? element("span", "badge new", "new") : "",
    element("code", "", result.id), element("small", "", `${device}, ${tier}`),
    element("span", "", result.failure?.cause ?? ""));
  const entry = element("details", "case", summary);
  entry.fill = () => entry.children.length === 1 && entry.append(caseBody(result));
  summary.onclick = entry.ontoggle = entry.fill;
  return entry;
}

function showCases(cases, heading) {
  byId("cases-heading").textContent = heading;
  byId("back").hidden = !chosenCell;
  inPages(byId("list"), byId("more-cases"), cases, CASES_AT_ONCE, "case", caseEntry);
  if (cases[0]?.failure || cases.length === 1) {
    byId("list").firstChild.fill();
    byId("list").firstChild.open = true;
  }
}

function showMatchingCases() {
  chosenCell = null;
  showCases(matching, `Cases (${number(matching.length)})`);
}

// ---- The grid. It is one stop for Tab, and the arrow keys move within it.

function gridCell(cases) {
  if (!cases) return element("td");
  const [worst] = cases, alike = cases.filter((each) => each.rank === worst.rank).length;
  const word = worst.state === "failed" && alike === 1 ? worst.label : worst.state;
  const count = cases.length === 1 ? "" : alike === cases.length ? `${alike} ` : `${alike}/${cases.length} `;
  const told = `${count}${worded(word)}${worst.isNew ? ", new" : ""}`;
  const where = `${data.ops[worst.op]} on ${data.columns[worst.column].join(", ")}`;
  const button = element("button", worst.state, `${MARKS[worst.state]} ${told}`);
  button.tabIndex = -1;
  button.setAttribute("aria-label", `${where}: ${told}`);
  button.onclick = () => {
    chosenCell = button;
    showCases(cases, `Cases of ${where}`);
    byId("cases-heading").focus();
    byId("cases").scrollIntoView();
  };
  return element("td", "", button);
}

function heading(scope, ...children) {
  return Object.assign(element("th", "", ...children), { scope });
}

function showGrid() {
  const operators = new Map(), used = new Set();
  for (const result of matching) {
    if (!operators.has(result.op)) operators.set(result.op, { name: data.ops[result.op], rank: result.rank, cells: [] });
    (operators.get(result.op).cells[result.column] ??= []).push(result);
    used.add(result.column);
  }
  const { compare } = new Intl.Collator("en");
  const columns = [...used].sort((a, b) => compare(data.columns[a].join(" "), data.columns[b].join(" ")));
  const headings = columns.map((i) => heading("col", data.columns[i][0], element("small", "", data.columns[i].slice(1).join(", "))));
  const grid = byId("grid"), rows = [...operators.values()].sort((a, b) => a.rank - b.rank || compare(a.name, b.name));
  grid.tHead.replaceChildren(element("tr", "", heading("col", "Operator"), ...headings));
  inPages(grid.tBodies[0], byId("more-operators"), rows, OPERATORS_AT_ONCE, "operator",
    ({ name, cells }) => element("tr", "", heading("row", name), ...columns.map((i) => gridCell(cells[i]))));
  grid.querySelector("button")?.setAttribute("tabindex", 0);
  byId("matches").textContent = `${number(matching.length)} of ${counted(results.length, "case")}, in ${counted(rows.length, "operator")}`
    + (rows.length ? ". Choose a cell to see its cases; the arrow keys move between cells." : "");
}

byId("grid").addEventListener("focusin", ({ target }) => {
  byId("grid").querySelector("[tabindex='0']").tabIndex = -1;
  target.tabIndex = 0;
});

byId("grid").addEventListener("keydown", (event) => {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!step || event.altKey) return;
  event.preventDefault();
  let cell = event.target.closest("td");
  do cell = byId("grid").rows[cell.parentNode.rowIndex + step[0]]?.cells[cell.cellIndex + step[1]];
  while (cell && !cell.querySelector("button"));
  cell?.querySelector("button").focus();
});

// ---- Filters

const SHOWN = {
  "": () => true,
  new: (result) => result.isNew,
  unrun: (result) => result.label === "not_run" || result.label === "no_room",
};

function searchText(result) {
  return result.searchText ??= [result.id, data.ops[result.op], ...data.columns[result.column], result.label, result.failure?.cause]
    .join(" ").toLowerCase();
}

function applyFilters() {
  const shown = byId("show").value, isShown = SHOWN[shown] ?? ((result) => result.state === shown);
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const isChosen = data.columns.map((place) => PLACE.every((name, i) => ["", place[i]].includes(byId(name).value)));
  matching = results.filter((result) =>
    isChosen[result.column] && isShown(result) && words.every((word) => searchText(result).includes(word)));
  showGrid();
  showMatchingCases();
}

function setFilters({ show = "", search = "" }) {
  for (const name of PLACE) byId(name).value = "";
  byId("show").value = show;
  byId("search").value = search;
  applyFilters();
}

PLACE.forEach((name, i) => {
  const values = [...new Set(data.columns.map((place) => place[i]))].sort();
  byId(name).append(...values.map((value) => new Option(value, value)));
  byId(name).parentNode.hidden = values.length < 2;
});
byId("search").oninput = applyFilters;
for (const name of ["show", ...PLACE]) byId(name).onchange = applyFilters;
byId("reset").onclick = () => setFilters({});
byId("back").onclick = () => {
  chosenCell.focus();
  showMatchingCases();
};
for (const link of document.querySelectorAll("a[data-show]")) link.onclick = () => setFilters(link.dataset);
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});
applyFilters();
