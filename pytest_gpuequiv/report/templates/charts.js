"use strict";
// The heat map, the histogram and the table of measures. Users' text only ever becomes text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const LIMIT = data.bounds.indexOf(1); // the last level within the limit
const PAST_BOUNDS = data.bounds.length;
const OFF_SCALE = PAST_BOUNDS + 1;
const GAUGE_DECADES = 4; // on each side of the limit

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

const number = (value) => value.toLocaleString("en-US");

// Blues within the limit, then a jump to orange and red: the two stay apart for colour-blind readers.
function colour(level) {
  const mix = (from, to, share) => `rgb(${from.map((start, i) => Math.round(start + (to[i] - start) * share))})`;
  if (level === 0) return "rgb(244,246,249)";
  if (level === OFF_SCALE) return "rgb(150,30,190)";
  if (level <= LIMIT) return mix([222, 235, 249], [88, 150, 214], (level - 1) / (LIMIT - 1));
  return mix([250, 160, 50], [176, 16, 24], (level - LIMIT - 1) / (PAST_BOUNDS - LIMIT - 1));
}

function levelText(level) {
  const times = (bound) => `${number(Number(bound.toPrecision(2)))}×`;
  if (level === 0) return "no error";
  if (level === OFF_SCALE) return "NaN, or a million times the limit or more";
  if (level === PAST_BOUNDS) return `> ${times(data.bounds.at(-1))} limit`;
  return `≤ ${times(data.bounds[level])} limit`;
}

// The rows (axis 0) or columns (axis 1) that a tile covers. All tiles but the last have one size.
function span(map, axis, index) {
  const [size, noun] = axis ? [map.columns, "column"] : [map.rows, "row"];
  const edge = (tile) => Math.min(size, tile * map.joined[axis] * Math.ceil(size / map.grid[axis]));
  const [first, last] = [edge(index), edge(index + 1) - 1];
  return last > first ? `${noun}s ${number(first)}–${number(last)}` : `${noun} ${number(first)}`;
}

function heatMap(map) {
  const [height, width] = [map.tiles.length, map.tiles[0].length];
  const level = (y, x) => map.tiles[y].charCodeAt(x) - data.firstCharacter;
  const describe = (y, x) => `${span(map, 0, y)}, ${span(map, 1, x)}: ${levelText(level(y, x))}`;
  const canvas = Object.assign(element("canvas", height === 1 ? "strip" : ""), { width, height });
  const context = canvas.getContext("2d");
  let worst = [0, 0];
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      context.fillStyle = colour(level(y, x));
      context.fillRect(x, y, 1, 1);
      if (level(y, x) > level(...worst)) worst = [y, x];
    }
  }
  const resting = `Worst: ${describe(...worst)}`;
  const readout = element("p", "readout", resting);
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `Error heat map. ${resting}`);
  canvas.onmousemove = (event) => {
    const tile = (offset, size, count) => Math.max(0, Math.min(count - 1, Math.floor((offset / size) * count)));
    readout.textContent = describe(tile(event.offsetY, canvas.clientHeight, height), tile(event.offsetX, canvas.clientWidth, width));
  };
  canvas.onmouseleave = () => (readout.textContent = resting);
  const axis = (className, size) => element("div", className, element("span", "", "0"), size > 1 && element("span", "", number(size - 1)));
  const plot = element("div", "plot", axis("axis down", map.rows), canvas, axis("axis", map.columns), ...scale());
  return element("figure", "heat", element("figcaption", "", `Worst error by tile, seen as ${number(map.rows)} × ${number(map.columns)}`), plot, readout);
}

function scale() {
  const levels = Array.from({ length: OFF_SCALE + 1 }, (_, level) => level);
  const tick = (text, style) => styled(element("span", "", text), style);
  const after = (level) => ({ left: `${(100 * (level + 1)) / levels.length}%`, transform: "translateX(-50%)" });
  return [
    element("div", "scale", ...levels.map((level) => styled(element("i"), { background: colour(level) }))),
    element("div", "ticks", tick("0", { left: 0 }), tick("0.01×", after(LIMIT - 8)), tick("limit", after(LIMIT)),
      tick("100×", after(LIMIT + 8)), tick("∞", { right: 0 })),
  ];
}

function histogram({ bins, rows: height, columns: width }) {
  const largest = Math.max(...bins.map((bin) => bin[2]));
  if (!(largest > 0)) return null;
  const rows = bins.flatMap(([low, high, count, level]) => {
    const over = count && level > LIMIT ? "over" : "";
    const length = `${(100 * Math.log1p(count)) / Math.log1p(largest)}%`;
    return [
      element("span", over, low === high ? low : `${low} – ${high}`),
      styled(element("i"), { width: length, background: colour(Math.max(level, 4)) }),
      element("span", over, number(count)),
    ];
  });
  const total = bins.reduce((sum, bin) => sum + bin[2], 0);
  const sampled = total < height * width;
  const caption = element("figcaption", "", `Error ÷ limit in ${sampled ? "a sample of " : ""}${number(total)} elements`);
  return element("figure", "histogram", caption, element("div", "bins", ...rows));
}

function measureTable(measures) {
  const head = element("tr", "", ...["measure", "observed", "allowed", "", ""].map((name) => element("th", "", name)));
  const rows = measures.map(([name, observed, allowed, where, passed, decades]) => {
    const share = Math.max(0, Math.min(1, 0.5 + decades / (2 * GAUGE_DECADES)));
    const gauge = decades !== null && element("div", "gauge", styled(element("i"), { width: `${100 * share}%` }));
    if (gauge) gauge.title = passed ? "within the limit" : "past the limit";
    return element("tr", passed ? "" : "over", ...[name, observed, allowed, gauge, where].map((item) => element("td", "", item)));
  });
  return element("div", "scroll", element("table", "measures", head, ...rows));
}
