// The report's plots. Its text and tables are plain HTML.
"use strict";

const plots = JSON.parse(document.getElementById("plots").textContent);
const part = (id) => document.getElementById(id);
const column = (rows, at) => rows.map((row) => row[at]);

function drawFollowed(target, rows) {
  const [start, measured, estimated, low, high] = [0, 1, 2, 3, 4].map((at) => column(rows, at));
  const x = start.map(utc);
  const text = x.map((time, at) => `${time}<br>Measured: ${rate(measured[at])}<br>Estimated: ${rate(estimated[at])}`);
  const line = { x, mode: "lines", hoverinfo: "skip", line: { width: 0 } };
  const traces = [
    { ...line, y: low },
    { ...line, y: high, fill: "tonexty", fillcolor: colour("band") },
    { ...line, y: estimated, line: { color: colour("accent"), width: 1.4 } },
    { x, y: measured, mode: "markers", marker: { color: colour("text"), size: 3.5 }, hoverinfo: "text", text },
  ];
  return draw(target, traces, { xaxis: { type: "date", showgrid: false, nticks: 5 }, yaxis: RATE_AXIS });
}

function drawErrors(target) {
  // An estimator that `auto` always chose would lie under it unseen.
  const [auto, ...others] = plots.errors;
  const twin = others.find(({ nmae }) => String(nmae) === String(auto.nmae));
  const shown = [
    { ...auto, estimator: twin ? `auto (${twin.estimator})` : "auto" },
    ...others.filter((one) => one !== twin),
  ];
  const traces = shown.map(({ estimator, start, nmae }, at) => ({
    name: estimator,
    x: start.map(utc),
    y: nmae,
    mode: "markers",
    marker: {
      color: colour(`series-${estimator === "gravity" ? 4 : estimator === "shares" ? 3 : at}`),
      size: 5,
      opacity: 0.85,
    },
  }));
  return draw(target, traces.reverse(), {
    xaxis: { type: "date", showgrid: false, nticks: 5 },
    yaxis: { tickformat: ".0%", hoverformat: ".1%", rangemode: "tozero" },
    showlegend: true,
    legend: { orientation: "h", y: 1, yanchor: "bottom", traceorder: "reversed" },
  });
}

function drawPoints(target) {
  const [x, y] = [column(plots.points, 0), column(plots.points, 1)];
  const sorted = [...x].sort((a, b) => a - b);
  const ends = [sorted[0] / 2, 2 * sorted.at(-1)];
  const lifted = y.map((bps) => Math.min(Math.max(bps, ends[0]), ends[1])); // one that is off the scale shows at its edge
  const text = x.map((bps, at) => `Measured: ${rate(bps)}<br>Estimated: ${rate(y[at])}`);
  const axis = (title) => ({
    type: "log",
    title: { text: title },
    tickformat: "~s",
    nticks: 6,
    minorloglabels: "complete",
  });
  const traces = [
    {
      x,
      y: lifted,
      mode: "markers",
      marker: { color: colour("accent"), size: 4, opacity: 0.4 },
      hoverinfo: "text",
      text,
    },
    { x: ends, y: ends, mode: "lines", line: { color: colour("text"), width: 1 }, hoverinfo: "skip" },
  ];
  return draw(target, traces, { xaxis: axis("measured, bit/s"), yaxis: axis("estimated, bit/s") });
}

const followed = plots.followed_names.map(([src, dst]) => {
  const chart = element("div", { className: "chart" });
  part("followed").append(element("div", {}, element("h3", {}, `${src} → ${dst}`), chart));
  return chart;
});

async function drawAll() {
  const map = (id) =>
    drawHeatMap(part(id), plots[id], { scaledLike: plots.traffic, describe: (i, j) => cellLines(plots[id], i, j) });
  await Promise.all([
    ...followed.map((chart, at) => drawFollowed(chart, plots.followed[at])),
    drawErrors(part("errors")),
    drawPoints(part("points")),
    map("traffic"),
    map("error"),
  ]);
  document.body.dataset.drawn = "";
}

part("traffic")
  .parentNode.querySelector(".note")
  .append(` ${blockNote(plots.traffic)}`);
DARK.onchange = drawAll;
drawAll();
