// Draws what heatmap.py gives. One unit on either axis is one name, however many share a cell.
"use strict";

const DECADES = 4; // that the colours span, below the largest rate's
const LABEL_PIXELS = 14;

// `describe(row, column)` gives the lines of a cell's tooltip. `chosen` is a [src, dst] to frame.
// `scaledLike` is another chart, whose colours are to mean the same.
async function drawHeatMap(target, chart, { describe, onClick, chosen, scaledLike = chart }) {
  const { src, dst } = chart;
  const z = chart.bps.map((row) => row.map((bps) => (bps > 0 ? Math.log10(bps) : null)));
  const trace = {
    type: "heatmap",
    z,
    x0: dst.step / 2,
    dx: dst.step,
    y0: src.step / 2,
    dy: src.step,
    hoverinfo: "none",
    ...colourScale(
      scaledLike.bps
        .flat()
        .filter((bps) => bps > 0)
        .map(Math.log10),
    ),
  };
  const strip = chart.validated?.includes(false) ? dst.names.length / 40 : 0;
  const room = Math.min(target.clientWidth - 130, target.clientHeight - 60) / LABEL_PIXELS;
  const bare = { type: "linear", showgrid: false, showline: false, ticks: "", ticklabelstandoff: 4 };
  const axis = (side, range) => ({ ...ticks(side, room), range, ...bare });
  await draw(target, [trace], {
    xaxis: { ...axis(dst, [-strip, dst.names.length]), tickangle: -50 },
    yaxis: axis(src, [src.names.length, 0]),
    margin: { t: 8, r: 0, b: 0, l: 0 },
    plot_bgcolor: colour("zero"),
    shapes: marks(chart, strip, chosen),
  });
  listen(target, describe, onClick);
}

// It moves in half decades, so that it stays still from one estimate to the next.
function colourScale(logs) {
  const zmax = Math.ceil(2 * logs.reduce((a, b) => Math.max(a, b), 1)) / 2;
  const least = Math.floor(2 * logs.reduce((a, b) => Math.min(a, b), zmax - 1)) / 2;
  const zmin = Math.max(least, Math.floor(zmax) - DECADES, 0);
  const halves = Array.from({ length: 2 * (zmax - zmin) + 1 }, (_, step) => zmin + step / 2);
  const rates = halves.flatMap((log) =>
    Number.isInteger(log) ? [10 ** log] : zmax - zmin < 3 ? [3 * 10 ** (log - 0.5)] : [],
  );
  const ticktext = rates.map((bps, at) => `${at === 0 && least < zmin ? "≤\u00a0" : ""}${scaled(bps)}`);
  return {
    zmin,
    zmax,
    colorscale: [0, 1, 2, 3, 4].map((step) => [step / 4, colour(`heat-${step}`)]),
    colorbar: { tickvals: rates.map(Math.log10), ticktext, thickness: 10, outlinewidth: 0, xpad: 4, ypad: 0 },
  };
}

const groupStarts = ({ groups }) => groups.flatMap((group, at) => (group === groups[at - 1] ? [] : [at]));

// Every name where there is room, and otherwise as many of the groups as fit.
function ticks(side, room) {
  const count = side.names.length;
  if (count <= room) {
    return { tickvals: side.names.map((_, at) => at + 0.5), ticktext: side.names.map((name) => label(name)) };
  }
  const [starts, tickvals, ticktext] = [groupStarts(side), [], []];
  starts.forEach((start, index) => {
    const middle = (start + (starts[index + 1] ?? count)) / 2;
    if (middle - (tickvals.at(-1) ?? -Infinity) >= (1.2 * count) / room) {
      tickvals.push(middle);
      ticktext.push(label(side.groups[start]));
    }
  });
  return { tickvals, ticktext };
}

// Each kind of mark is one path, since thousands of separate markers would be slow.
function marks({ src, dst, unknown, measured, validated }, strip, chosen) {
  const [width, height] = [dst.names.length, src.names.length];
  const box = (x0, y0, x1, y1) => `M${x0},${y0}L${x1},${y0}L${x1},${y1}L${x0},${y1}Z`;
  const cells = (mask, reach, mark) =>
    (mask ?? []).flatMap((row, i) =>
      row.flatMap((on, j) =>
        on ? [mark((j + 0.5) * dst.step, (i + 0.5) * src.step, reach * dst.step, reach * src.step)] : [],
      ),
    );
  const cross = (x, y, a, b) => `M${x - a},${y - b}L${x + a},${y + b}M${x - a},${y + b}L${x + a},${y - b}`;
  const diamond = (x, y, a, b) => `M${x - a},${y}L${x},${y - b}L${x + a},${y}L${x},${y + b}Z`;
  const borders = (side) => (groupStarts(side).length > 48 ? [] : groupStarts(side).slice(1));
  const rows = (validated ?? []).flatMap((ok, i) => (ok ? [] : [i * src.step]));
  const [y, x] = chosen ? [src.names.indexOf(chosen[0]), dst.names.indexOf(chosen[1])] : [-1, -1];
  const across = Math.max(width / dst.step, height / src.step);
  const [dot, dotEdge] = [Math.min(0.3, 0.06 + across / 150), across > 48 ? 0.2 : 0.7];
  const shape = (name, paths, color, width, fillcolor = "rgba(0,0,0,0)") =>
    paths.length ? [{ name, type: "path", path: paths.join(""), line: { color, width }, fillcolor }] : [];
  return [
    shape(
      "",
      borders(dst).map((at) => `M${at},0L${at},${height}`),
      colour("card"),
      2,
    ),
    shape(
      "",
      borders(src).map((at) => `M0,${at}L${width},${at}`),
      colour("card"),
      2,
    ),
    shape("", strip ? [box(-strip, 0, 0, height)] : [], "#000", 0, colour("card")),
    shape(
      "not validated",
      rows.map((top) => box(-strip, top, -strip / 3, top + src.step)),
      "#000",
      0,
      colour("mark"),
    ),
    shape("unknown", cells(unknown, 0.25, cross), colour("muted"), 1),
    shape("measured", cells(measured, dot, diamond), "#10151c", dotEdge, "#fff"),
    shape("chosen", x >= 0 && y >= 0 ? [box(x, y, x + 1, y + 1)] : [], colour("chosen"), 2.5),
  ].flat();
}

// The tooltip is ours, so that names in it are plain text.
function listen(target, describe, onClick) {
  const tip =
    document.querySelector(".tip") ?? document.body.appendChild(element("div", { className: "tip", hidden: true }));
  for (const event of ["plotly_hover", "plotly_unhover", "plotly_click"]) target.removeAllListeners(event);
  target.on("plotly_unhover", () => (tip.hidden = true));
  target.on("plotly_click", ({ points }) => {
    tip.hidden ||= Boolean(onClick); // what it describes may move
    onClick?.(...points[0].pointNumber);
  });
  target.on("plotly_hover", ({ points, event }) => {
    tip.replaceChildren(...describe(...points[0].pointNumber).map((line) => element("div", {}, line)));
    tip.hidden = false;
    const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
    tip.style.left = `${Math.max(8, Math.min(event.clientX + 14, room))}px`;
    tip.style.top = `${event.clientY + scrollY + 16}px`;
  });
}

// A cell's title and rate, as the first lines of its tooltip.
function cellLines({ src, dst, bps, unknown }, row, column) {
  const covered = ({ names, step }, cell) =>
    [...new Set([names[cell * step], names[Math.min(names.length, (cell + 1) * step) - 1]])].join(" … ");
  const [title, value] = [`${covered(src, row)} → ${covered(dst, column)}`, bps[row][column]];
  if (src.step * dst.step === 1 || value === null) return [title, rate(value)];
  return [title, `Largest: ${rate(value)}${unknown[row][column] ? "; some are unknown" : ""}`];
}

const blockNote = ({ src, dst }) =>
  src.step * dst.step > 1 ? `Each cell shows the largest of ${src.step} × ${dst.step}. ` : "";
