// The grid. It is one stop for Tab, and the arrow keys move within it.

const grid = byId("grid"), scroller = grid.parentNode;
const gridRows = new Pages(grid.tBodies[0], byId("more-operators"), 100, "operator");
const { compare } = new Intl.Collator("en");

function gridCell(cases) {
  if (!cases) return element("td");
  const [worst] = cases, { look, words } = standingOf(worst), { op, column } = worst;
  const alike = cases.filter((each) => each.rank === worst.rank).length;
  const count = cases.length === 1 ? "" : alike === cases.length ? `${alike} ` : `${alike} of ${cases.length} `;
  const told = `${count}${words}${cases.some((each) => each.tags.includes("new")) ? ", new" : ""}`;
  // On a phone the columns have no headings, and each cell names its own.
  const button = element("button", look, `${MARKS.get(look)} ${told}`);
  Object.assign(button, { cases, tabIndex: -1, title: meaningsOf(worst).join(" ") });
  button.dataset.column = column.name;
  button.setAttribute("aria-label", `${op.name} on ${column.name}: ${told}`);
  return element("td", "", button);
}

function heading(scope, ...children) {
  return Object.assign(element("th", "", ...children), { scope });
}

// Gives the number of operators.
function showGrid(matching, atLeast) {
  const rows = new Map(), used = new Set();
  for (const result of matching) {
    if (!rows.has(result.op)) rows.set(result.op, { name: result.op.name, rank: result.rank, cells: new Map() });
    const { cells } = rows.get(result.op);
    if (!cells.has(result.column)) cells.set(result.column, []);
    cells.get(result.column).push(result);
    used.add(result.column);
  }
  const shown = [...used].sort((a, b) => compare(a.name, b.name));
  const headings = shown.map(({ backend, device, tier }) => heading("col", backend, element("small", "", `${device}, ${tier}`)));
  grid.tHead.replaceChildren(element("tr", "", heading("col", "Operator"), ...headings));
  gridRows.fill([...rows.values()].sort((a, b) => a.rank - b.rank || compare(a.name, b.name)),
    ({ name, cells }) => element("tr", "", heading("row", name), ...shown.map((column) => gridCell(cells.get(column)))), atLeast);
  grid.querySelector("button")?.setAttribute("tabindex", 0);
  scroller.hidden = !rows.size;
  return rows.size;
}

// Every row has a cell, though maybe in another column, so no filter leaves one out of reach.
function neighbour(button, key) {
  const row = button.closest("tr"), inRow = [...row.querySelectorAll("button")], place = inRow.indexOf(button);
  const along = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: inRow.length - 1 }[key];
  if (along !== undefined) return inRow[along];
  const next = key === "ArrowUp" ? row.previousElementSibling : row.nextElementSibling ?? gridRows.showMore()[0];
  const distance = (other) => Math.abs(other.parentNode.cellIndex - button.parentNode.cellIndex);
  return [...next?.querySelectorAll("button") ?? []].sort((a, b) => distance(a) - distance(b))[0];
}

// The browser would leave a cell under the headings that stay in view.
function bringIntoView(button) {
  const name = button.closest("tr").cells[0], isBeside = grid.tHead.offsetHeight > 0;
  scroller.style.scrollPaddingLeft = `${isBeside ? name.offsetWidth : 0}px`;
  scroller.style.scrollPaddingTop = `${isBeside ? grid.tHead.offsetHeight : name.offsetHeight}px`;
  button.parentNode.scrollIntoView({ block: "nearest", inline: "nearest" });
}

grid.addEventListener("focusin", ({ target }) => {
  grid.querySelector("[tabindex='0']").tabIndex = -1;
  target.tabIndex = 0;
  if (target.matches(":focus-visible")) bringIntoView(target);  // not from under a pointer that is down
});

grid.addEventListener("keydown", (event) => {
  if (!/^(Arrow.*|Home|End)$/.test(event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  neighbour(event.target, event.key)?.focus();
});
