// Which results the filters in an address select.

const PLACE = ["backend", "device", "tier"];
const IMPORTED_AS = new Map(Object.entries({ np: "numpy", jnp: "jax", lax: "jax", cp: "cupy", cupyx: "cupy", mx: "mxnet", f: "torch", nn: "torch" }));

// With the case's name in each form that the page and the summaries print.
function searchText(result) {
  const { name, op, column, label, verdict, tags, more } = result, { failure } = more;
  return result.searchText ??= [
    name, `${op.name} on ${column.name}:`, ...op.aliases, label, standingOf(result).words, data.verdicts[verdict].name,
    ...tags.map((tag) => data.tags[tag].name), failure?.group, failure?.gist, failure?.diagnosis,
    more.reason, more.diagnosis, more.notes, more.leftOut, more.call, more.caller,
  ].join(" ").toLowerCase();
}

// A word like `torch.nn.functional.pad` or `np.concatenate()` names a library's operator.
function wordTest(word) {
  const [, first, last] = /^(\w+)\.(?:\w+\.)*(\w*)(?:\(\)?)?$/.exec(word) ?? [];
  const library = IMPORTED_AS.get(first) ?? first;
  const isCalled = ({ op, column }) => column.backend === library && [op.name, ...op.aliases].some((name) => name.startsWith(last));
  return (result) => searchText(result).includes(word) || isCalled(result);
}

function selectedBy(address) {
  // Quotes come along when a name is pasted from a summary.
  const tests = (address.get("q") ?? "").toLowerCase().split(/[\s"`]+/).filter(Boolean).map(wordTest);
  const require = (name, test) => address.has(name) && tests.unshift(test.bind(null, address.get(name)));
  // An id without its place, as people type it, is that case wherever it ran.
  const isFullName = address.has("case") && results.some((each) => each.name === address.get("case"));
  require("case", (name, result) => (isFullName ? result.name : result.id) === name);
  require("verdict", (verdict, result) => result.verdict === verdict);
  require("show", (tag, result) => result.tags.includes(tag));
  require("cause", (cause, { more }) => more.failure?.group === cause && !more.was);
  for (const part of PLACE) require(part, (value, result) => result.column[part] === value);
  return results.filter((result) => tests.every((test) => test(result)));
}
