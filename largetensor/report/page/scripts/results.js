// The results as `data.py` gives them, the most harmful first, and how each verdict looks.

const data = JSON.parse(byId("data").textContent);
const columns = data.columns.map(([backend, device, tier, suffix]) => (
  { backend, device, tier, suffix, name: `${backend}, ${device}, ${tier}` }));
const operators = data.ops.map(([name, ...aliases]) => ({ name, aliases }));
const results = data.rows.map(([id, op, column, rank, standing, sizes, history, facts, more]) => {
  const [verdict, label, ...tags] = data.shared[standing];
  return {
    id, rank, verdict, label, tags, facts, more, name: id + columns[column].suffix, op: operators[op],
    column: columns[column], sizes: data.shared[sizes], history: data.shared[history],
  };
});

// Each has a mark as well as a colour.
const MARKS = new Map(Object.entries({
  wrong: "✗", crashed: "↯", timeout: "∞", refused: "⊘", error: "?", stale: "✗", flaky: "≈", known: "!",
  no_room: "◔", not_run: "○", weak: "~", passed: "✓", unsupported: "–",
}));
const LOOKS = new Map([["weakly", "weak"], ["fixed", "passed"], ["unexpectedly", "error"]]);

function lookOf(label) {
  const [word] = label.split(" ");
  return MARKS.has(word) ? word : LOOKS.get(word) ?? "unsupported";
}

function standingOf({ label, tags, more }) {
  if (more.was) return { look: "stale", words: `${worded(label)}, was ${more.was}` };
  if (label === "passed" && tags.includes("partial")) return { look: "weak", words: data.tags.partial.name };
  return { look: lookOf(label), words: worded(label) };
}

function meaningsOf({ verdict, tags }) {
  const terms = [data.verdicts[verdict], ...tags.filter((tag) => !["broken", "new"].includes(tag)).map((tag) => data.tags[tag])];
  return terms.map(({ name, meaning }) => `${name[0].toUpperCase()}${name.slice(1)}: ${meaning[0].toLowerCase()}${meaning.slice(1)}.`);
}
