// One case: its closed row, and what opens under it.

const SIZES_EXPLAINED = "Each size counts the elements of the largest tensor. The control is small, and shows that the check itself is right. "
  + "The others lie just under a boundary, at it, or past it, with a partial last block or aligned to whole ones.";

function block(text) {
  const pre = element("pre", "", text);
  pre.tabIndex = 0;  // so that the keyboard can scroll it
  return pre;
}

function copyable(title, text) {
  if (!text) return [];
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

function badge(look, words) {
  return element("span", `badge ${look}`, `${MARKS.get(look)} ${words}`);
}

function sentence(lead, text) {
  return text ? [element("p", "", element("b", "", `${lead} `), text)] : [];
}

function nightsOf({ history, label }) {
  const nights = [...history, [data.date, label]];
  return nights.map(([date, verdict]) => ({ look: lookOf(verdict), date: date || "undated", words: worded(verdict) }));
}

function failingSince({ history, more }) {
  if (more.since === undefined) return "";
  if (more.since === null) return `failing since ${data.date || "this run"}`;
  const known = history.find(([date]) => date)?.[0] ?? data.date;
  return more.since ? `failing since ${more.since}` : `failing since before ${known || "this run"}`;
}

function historyMarks(result) {
  if (!result.history.length) return "";
  const nights = nightsOf(result), told = nights.map(({ date, words }) => `${date}: ${words}`);
  const marks = element("span", "nights", ...nights.map(({ look }, i) => titled(told[i], element("i", look, MARKS.get(look)))));
  marks.setAttribute("role", "img");
  marks.setAttribute("aria-label", `Its last ${nights.length} verdicts, the oldest first. ${told.join("; ")}`);
  return element("span", "history", element("small", "", failingSince(result)), marks);
}

function sizesPassed({ sizes }) {
  const passed = sizes.filter(([, , verdict, isLarge]) => isLarge && verdict === "passed").map(([, elements]) => elements);
  return passed.length ? `passed ${counted(passed.length, "large size")}, up to ${number(Math.max(...passed))} elements` : "";
}

// What a closed row says after the name.
function gist(result) {
  const { failure, reason, diagnosis, notes, leftOut, was } = result.more;
  if (failure && !was) return failure.gist;
  const why = reason ?? diagnosis?.split("\n", 1)[0].replace(`${result.id}: `, "").slice(0, 300) ?? notes?.[0];
  const unverified = leftOut && result.verdict === "passed" ? `left out: ${leftOut[0]}${leftOut.length > 1 ? `, and ${leftOut.length - 1} more` : ""}` : "";
  return [why, sizesPassed(result), unverified].filter(Boolean).join("; ") || (result.sizes.length ? "no large size" : "a test without a check");
}

function sizeList({ sizes }) {
  if (!sizes.length) return [];
  const items = sizes.map(([label, elements, verdict]) => element("li", "",
    badge(lookOf(verdict), worded(verdict)), " ", label, " ", element("span", "quiet", counted(elements, "element"))));
  return [element("h3", "", "Sizes"), element("ul", "items sizes", ...items), element("p", "quiet small", SIZES_EXPLAINED)];
}

function historyList(result) {
  if (!result.history.length) return [];
  const items = nightsOf(result).map(({ look, date, words }) => element("li", "", date, " ", badge(look, words)));
  return [element("h3", "", `Its last ${items.length} verdicts, the oldest first`), element("ul", "items", ...items)];
}

function failureParts({ strips, boundaries, diagnosis, command, reproducer, noReproducer }) {
  return [
    ...strips.map((size) => picture(size, boundaries)), strips.length ? legend() : "",
    ...copyable("Diagnosis", diagnosis), ...copyable("Command", command), ...copyable("Reproducer", reproducer),
    noReproducer ? element("p", "quiet", `There is no reproducer: ${noReproducer}`) : "",
  ];
}

function caseBody(result) {
  const { failure, diagnosis, notes, leftOut, changed, fixed, call, caller, source, was } = result.more;
  const again = failure?.attempts > 1 && !was && !result.tags.includes("flaky") ? "it was run once more, and did not pass" : "";
  return element("div", "",
    element("p", "quiet", meaningsOf(result).join(" "), " ", anchor({ case: result.name }, "Link to this case")),
    ...sentence("The small call:", call), ...sentence("Made by:", caller),
    ...sentence("Since the baseline:", changed?.join("; ")), ...sentence("Fixed here:", fixed),
    ...sentence("Why a pass says little:", notes?.join("; ")), ...sentence("Left out, and not verified:", leftOut?.join("; ")),
    diagnosis ? block(diagnosis) : "", was ? element("h3", "", "When it last ran") : "",
    ...(failure ? failureParts(failure) : []), ...copyable("Check", source),
    ...sizeList(result), ...historyList(result),
    element("p", "quiet", [result.facts, again].filter(Boolean).join("; ")));
}

function caseEntry(result, isOpen) {
  const { look, words } = standingOf(result), { device, tier } = result.column;
  const flags = ["regressed", "first", "strict"].filter((tag) => result.tags.includes(tag)).map((tag) => data.tags[tag]);
  const summary = element("summary", "",
    titled(meaningsOf(result).join(" "), badge(look, words)),
    ...flags.map(({ name, meaning }) => titled(meaning, element("span", "badge flag", name))),
    element("code", "", result.id), " ", element("small", "", `${device}, ${tier}`),
    historyMarks(result), element("span", "gist", gist(result)));
  const entry = element("details", "case", summary);
  entry.result = result;
  entry.setOpen = (open) => {
    if (open && entry.children.length === 1) entry.append(caseBody(result));
    entry.open = open;
  };
  entry.setOpen(isOpen);
  return entry;
}
