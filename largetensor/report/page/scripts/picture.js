// The picture of a damaged tensor's index range.

const LISTED_RANGES = 3;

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
  const strip = element("div", "strip is-right");
  const share = (offset) => 100 * offset / size.length;
  for (const kind of ["wrong", "unwritten"]) {
    for (const [start, stop] of size[kind]) {
      const stretch = strip.appendChild(element("span", `is-${kind}`));
      stretch.style.left = `min(${share(start)}%, 100% - 3px)`;
      stretch.style.width = `${share(stop - start)}%`;
    }
  }
  const passed = boundaries.filter((each) => each < size.length);
  let lastLabelled = Infinity;
  for (const boundary of [...passed].reverse()) {
    const hasRoom = lastLabelled - share(boundary) > 14;
    if (hasRoom) lastLabelled = share(boundary);
    const className = share(boundary) < 14 ? "boundary early" : "boundary";
    strip.appendChild(element("span", className, hasRoom ? offsetName(boundary) : "")).style.left = `${share(boundary)}%`;
  }
  const damage = [...stretches("wrong", size.wrong), ...stretches("unwritten", size.unwritten)].join("; ");
  const told = `${size.tensor || "largest tensor"}, ${counted(size.length, "element")}: ${damage}`
    + (size.length < size.elements ? ` (the largest tensor has ${number(size.elements)})` : "");
  strip.setAttribute("role", "img");
  strip.setAttribute("aria-label", `${told}. Boundaries passed: ${passed.map(offsetName).join(", ") || "none"}`);
  return element("figure", "", strip, element("figcaption", "", element("b", "", size.label), ` · ${told}`));
}

function legend() {
  const keys = { right: "right", wrong: "wrong values", unwritten: "never written" };
  return element("div", "legend", ...Object.entries(keys).map(([kind, words]) => element("span", "", element("i", `is-${kind}`), words)));
}
