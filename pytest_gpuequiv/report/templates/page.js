// Each finding's launch, the grid of tests, its filters, and each test's details, which are drawn when first opened.

const PAGE = 200; // rows drawn at a time
const RESULTS = 6; // of one target's results, drawn at first
const byId = (id) => document.getElementById(id);
const body = byId("grid").tBodies[0];
let matching = [];
let drawn = 0;
let chosen = null; // the finding whose tests alone are listed

function worded(className, word) {
  const node = element("span", className, word);
  node.dataset.word = word;
  return node;
}

const paragraphs = (className, texts = [], prefix = "") => texts.map((text) => element("p", className, prefix + text));

function resultView(result) {
  const facts = element("div", "facts", result.measures && measureTable(result.measures),
    ...paragraphs("muted", result.notes, "Note: "), ...paragraphs("", result.hints, "Hint: "));
  const map = result.map;
  return element("div", "result",
    element("p", "", element("b", "", result.title), " ", worded("chip", result.verdict), element("span", "muted", result.basis)),
    ...paragraphs(result.verdict === "differs" ? "finding" : "", result.findings),
    (map || facts.firstChild) && element("div", "figures", facts, map?.tiles.length && heatMap(map), map && histogram(map)));
}

function resultViews(results, count) {
  const views = results.slice(0, count).map(resultView);
  if (results.length <= count) return views;
  const more = element("button", "more", `Show more (${number(results.length - count)} left)`);
  more.onclick = () => more.replaceWith(...resultViews(results.slice(count), count * 4));
  return [...views, more];
}

function cellView(cell, startOpen) {
  const remarks = [cell.evidence, cell.seconds].filter(Boolean).join(" · ");
  const title = [element("span", "label", cell.target), worded("chip", cell.word), element("span", "muted", remarks)];
  if (!(cell.results || cell.reason || cell.located || cell.log || cell.kernels || cell.loadErrors)) return element("div", "cell", ...title);
  const view = element("details", "cell", element("summary", "", ...title));
  const fill = () => {
    if (view.children.length > 1) return;
    view.append(element("div", "cell-body",
      cell.reason && element("p", "", cell.reason),
      ...resultViews(cell.results ?? [], RESULTS),
      ...paragraphs("located", cell.located),
      cell.launch && resultView(cell.launch),
      cell.rerun && element("p", "muted", "Rerun it alone: ", element("code", "", cell.rerun)),
      cell.log && element("pre", "", cell.log),
      ...paragraphs("muted", cell.loadErrors, "Failed to load: "),
      cell.kernels && element("p", "muted", `Kernels: ${cell.kernels.join(", ")}`)));
  };
  view.ontoggle = fill;
  view.open = startOpen;
  if (startOpen) fill();
  return view;
}

function callView(call, wanted) {
  const failed = (cell) => data.failing.includes(cell.word);
  const cells = [...(call.cells ?? [])].sort((a, b) => failed(b) - failed(a));
  const groups = (call.sameBits ?? []).map((group) => group.join(" = "));
  return element("div", "call", element("h3", "", call.title), ...paragraphs("muted same-bits", groups, "Bit-identical: "),
    ...cells.map((cell) => cellView(cell, failed(cell) || cell.word === "missing" || cell.target === wanted)));
}

// `wanted` is the target whose cell was clicked.
function toggle(row, test, wanted) {
  const button = row.querySelector("button");
  const open = button.getAttribute("aria-expanded") === "true";
  if (open) row.nextSibling.remove();
  button.setAttribute("aria-expanded", String(!open));
  if (open) return;
  const calls = (test.calls ?? []).map((call) => callView(call, wanted));
  const empty = !calls.length && !test.message && element("p", "muted", "This test made no calls.");
  const cell = element("td", "", element("div", "calls", test.message && element("pre", "", test.message), empty, ...calls));
  cell.colSpan = row.children.length;
  row.after(element("tr", "detail", cell));
}

function testRow(test) {
  const button = element("button", "", test.id);
  button.setAttribute("aria-expanded", "false");
  const cells = test.words.map((word) => element("td", "", word && worded("chip", word)));
  const row = element("tr", "test", element("td", "", button), element("td", "", worded("result-word", test.outcome)), ...cells);
  row.onclick = (event) => {
    if (getSelection().type === "Range" && row.contains(getSelection().anchorNode)) return; // copying the id
    toggle(row, test, data.labels[cells.indexOf(event.target.closest("td"))]);
  };
  return row;
}

function drawMore() {
  const next = matching.slice(drawn, drawn + Math.max(PAGE, drawn));
  body.append(...next.map(testRow));
  drawn += next.length;
  byId("more").hidden = drawn === matching.length;
  byId("shown").textContent = `${number(matching.length)} of ${number(data.tests.length)} tests` +
    (drawn < matching.length ? `, the first ${number(drawn)} shown` : "");
}

function filter() {
  const terms = byId("search").value.toLowerCase().split(/\s+/);
  const kind = byId("kind").value;
  const tests = chosen ? chosen.tests.map((index) => data.tests[index]) : data.tests;
  byId("every").hidden = !chosen;
  matching = tests.filter((test) => (!kind || test.outcome === kind || test.words.includes(kind)) &&
    terms.every((term) => test.id.toLowerCase().includes(term)));
  drawn = 0;
  body.replaceChildren();
  drawMore();
  if (matching.length === 1 || matching[0]?.outcome === "failed") toggle(body.rows[0], matching[0]);
}

function choose(finding) {
  chosen = finding;
  byId("search").value = byId("kind").value = "";
  filter();
  byId("tests").scrollIntoView();
}

function completeFinding(article, finding) {
  const count = finding.tests.length;
  const button = element("button", "more", count === 1 ? "Show the test" : `Show the ${number(count)} tests`);
  button.onclick = () => choose(finding);
  if (finding.launch) article.append(resultView(finding.launch));
  article.append(button);
}

function start() {
  document.querySelectorAll("#findings article").forEach((article, index) => completeFinding(article, data.findings[index]));
  byId("every").onclick = () => choose(null);
  for (const part of document.querySelectorAll(".share i")) part.style.flexGrow = part.dataset.count;
  const kinds = new Set([...data.tests.map((test) => test.outcome), ...data.tests.flatMap((test) => test.words)]);
  for (const kind of kinds) if (kind && kind !== "baseline") byId("kind").add(new Option(kind, kind));
  byId("search").value = new URLSearchParams(location.hash.slice(1)).get("filter") ?? "";
  byId("search").oninput = byId("kind").onchange = filter;
  byId("more").onclick = drawMore;
  byId("tests").hidden = false;
  filter();
}

start();
