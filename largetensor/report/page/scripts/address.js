// The address says what is shown: every control changes it, and the page is then drawn from it alone.
// How far the lists are unrolled and scrolled is kept in the entry of the browser's history.

const CHOICES = ["verdict", "show", ...PLACE], FILTERS = ["q", ...CHOICES, "cause", "case"];
const list = byId("list"), listRows = new Pages(list, byId("more-cases"), 25, "case");
let address, matching, gridFilters, isTyping = false;

function place() {
  return { cases: listRows.shown, operators: gridRows.shown, top: scroller.scrollTop, left: scroller.scrollLeft };
}

function keepPlace() {
  history.replaceState(place(), "", `#${address}`);
}

function changed(changes) {
  const next = new URLSearchParams(address);
  for (const [name, value] of Object.entries(changes)) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  return next;
}

function go(next, isSameStep = false) {
  if (!isSameStep && `${next}` !== `${address}`) {
    keepPlace();
    history.pushState(null, "");
  }
  isTyping = false;
  draw(next);
  keepPlace();
}

function filter(changes, isSameStep) {
  go(changed({ case: "", op: "", column: "", open: "", ...changes }), isSameStep);
}

// ---- Drawing

function showControls() {
  if (byId("search").value !== (address.get("q") ?? "")) byId("search").value = address.get("q") ?? "";
  for (const name of CHOICES) {
    const select = byId(name), value = address.get(name) ?? "";
    // A link may come from another night's page.
    if (![...select.options].some((option) => option.value === value)) select.append(new Option(value, value));
    select.value = value;
    select.parentNode.hidden = PLACE.includes(name) && !value && select.length < 3;
  }
  byId("chips").replaceChildren(...["cause", "case"].filter((name) => address.has(name)).map((name) => {
    const chip = titled("Remove this filter", element("button", "", `${name}: ${address.get(name)} ✕`));
    chip.onclick = () => {
      filter({ [name]: "" });
      byId("search").focus();
    };
    return chip;
  }));
}

function filtersInWords() {
  const explained = (term, value) => term?.meaning ? `${term.name} (${term.meaning[0].toLowerCase()}${term.meaning.slice(1)})` : value;
  return FILTERS.filter((name) => address.has(name)).map((name) => {
    const value = address.get(name);
    if (name === "verdict") return explained(data.verdicts[value], value);
    if (name === "show") return explained(data.tags[value], value);
    return `${name === "q" ? "matching" : name} “${value}”`;
  });
}

function showList(atLeast) {
  const op = address.get("op"), column = address.get("column");
  const open = new Set(address.has("case") ? matching.map((each) => each.name) : address.getAll("open"));
  const cases = op === null ? matching : matching.filter((each) => each.op.name === op && each.column.name === column);
  const filters = filtersInWords(), lost = address.getAll("open").filter((name) => !cases.some((each) => each.name === name));
  byId("cases-heading").textContent = op === null ? `Cases (${number(cases.length)})` : `Cases of ${op} on ${column}`;
  byId("back").hidden = op === null;
  byId("applied").replaceChildren(
    ...(filters.length ? [`${cases.length ? "Only" : "No case in this report is"}: ${filters.join("; ")}. `, anchor({}, "Show all cases")] : []),
    ...lost.map((name) => element("span", "gist", "These filters leave out ", anchor({ case: name }, name))));
  const lastOpen = cases.findLastIndex((each) => open.has(each.name));
  listRows.fill(cases, (result) => caseEntry(result, open.has(result.name)), Math.max(atLeast, lastOpen + 1));
}

function draw(next, kept) {
  address = next;
  showControls();
  const filters = JSON.stringify(FILTERS.map((name) => address.get(name)));
  if (filters !== gridFilters || kept) {
    gridFilters = filters;
    matching = selectedBy(address);
    const rows = showGrid(matching, kept?.operators);
    scroller.scrollTo(kept?.left ?? 0, kept?.top ?? 0);
    byId("matches").textContent = `${number(matching.length)} of ${counted(results.length, "case")}, in ${counted(rows, "operator")}`
      + (rows ? ". A cell shows the worst of its cases, and leads to them all. The arrow keys move between cells." : "");
  }
  showList(kept?.cases ?? 0);
}

function goToList() {
  const opened = address.has("case") ? null : [...list.querySelectorAll("[open] > summary")].pop();
  byId("cases").scrollIntoView();
  (opened ?? byId("cases-heading")).focus({ preventScroll: true });
  if (opened && !address.has("op")) opened.scrollIntoView();
}

// After loading, Back, Forward, or an address that was typed.
function arrive() {
  const given = location.hash.includes("=") ? [...new URLSearchParams(location.hash.slice(1))] : [];
  const isFirstVisit = !history.state;
  isTyping = false;
  draw(new URLSearchParams(given.filter(([, value]) => value)), history.state);
  if (isFirstVisit && given.length) goToList();
  if (given.length) keepPlace();
}

// ---- Controls

function offer(name, terms, valuesOf) {
  const counts = new Map();
  for (const result of results) for (const value of valuesOf(result)) counts.set(value, (counts.get(value) ?? 0) + 1);
  for (const [value, words] of terms(counts)) byId(name).append(new Option(`${words} (${number(counts.get(value) ?? 0)})`, value));
}

offer("verdict", () => Object.keys(data.verdicts).map((verdict) => [verdict, worded(verdict)]), (result) => [result.verdict]);
offer("show", (counts) => Object.entries(data.tags).filter(([tag]) => counts.has(tag)).map(([tag, { name }]) => [tag, name]), (result) => result.tags);
for (const part of PLACE) offer(part, (counts) => [...counts.keys()].sort().map((value) => [value, value]), (result) => [result.column[part]]);
for (const name of CHOICES) byId(name).onchange = () => filter({ [name]: byId(name).value });

byId("search").oninput = () => {
  filter({ q: byId("search").value }, isTyping);  // so Back undoes a whole search
  isTyping = true;
};
byId("reset").onclick = () => go(new URLSearchParams());

grid.addEventListener("click", ({ target }) => {
  const cases = target.closest("button")?.cases;
  if (!cases) return;
  go(changed({ op: cases[0].op.name, column: cases[0].column.name, open: cases.length === 1 && cases[0].name }));
  goToList();
});

byId("back").onclick = () => {
  const isChosen = ({ cases: [first] }) => first.op.name === address.get("op") && first.column.name === address.get("column");
  const cell = [...grid.querySelectorAll("button")].find(isChosen) ?? byId("search");
  go(changed({ op: "", column: "", open: "" }));
  cell.focus();
};

function noteOpenCases() {
  address.delete("open");
  for (const { open, result } of list.children) if (open && !address.has("case")) address.append("open", result.name);
  keepPlace();
}

list.addEventListener("click", (event) => {
  const entry = event.target.closest("summary")?.parentNode;
  if (!entry) return;
  event.preventDefault();
  entry.setOpen(!entry.open);
  noteOpenCases();
});

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[href^='#']")?.getAttribute("href").slice(1);
  if (target === undefined || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (target && !target.includes("=")) {  // a section, which leaves the filters as they are
    byId(target).scrollIntoView();
    byId(target).querySelector("[tabindex='-1']").focus({ preventScroll: true });
  } else {
    go(new URLSearchParams(target));
    goToList();
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});

// Browsers limit how often the history may be written.
let keeping;
scroller.addEventListener("scroll", () => {
  clearTimeout(keeping);
  keeping = setTimeout(keepPlace, 200);
});
for (const { button } of [gridRows, listRows]) button.addEventListener("click", keepPlace);
addEventListener("popstate", arrive);
arrive();
