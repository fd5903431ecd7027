// What every chart shares: units, the theme, and safe text.
"use strict";

const DARK = matchMedia("(prefers-color-scheme: dark)");
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function scaled(value) {
  const rounded = Number(value.toPrecision(3));
  const power = Math.max(0, Math.min(5, Math.floor(Math.log10(Math.abs(rounded)) / 3)));
  return `${Number((rounded / 1000 ** power).toFixed(2))}\u00a0${["", "k", "M", "G", "T", "P"][power]}`;
}

const rate = (bps) => (bps === null ? "unknown" : `${scaled(bps)}bit/s`);
const percent = (share, digits = 0) => (share === null ? "unknown" : `${(100 * share).toFixed(digits)}%`);
const utc = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 19).replace("T", " ");

// Strings among the children become text nodes, so a name is never read as markup.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Plotly reads tags and entities in labels. Names go nowhere else in a chart: its templates would read "%{...}" too.
function label(name, length = 14) {
  const letters = [...name];
  const short = letters.length > length ? `${letters.slice(0, length - 1).join("")}…` : name;
  return short.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function draw(target, traces, layout = {}) {
  const axis = (own) => ({
    fixedrange: true,
    automargin: true,
    zeroline: false,
    gridcolor: colour("grid"),
    linecolor: colour("line"),
    ...own,
  });
  const themed = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 11, color: colour("muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { t: 8, r: 12, b: 8, l: 8, pad: 4 },
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text"), size: 12 } },
    showlegend: false,
    dragmode: false,
    ...layout,
    xaxis: axis(layout.xaxis),
    yaxis: axis(layout.yaxis),
  };
  // The mode bar stays off: it offers to upload the chart.
  return Plotly.react(target, traces, themed, { displayModeBar: false, responsive: true });
}

const RATE_AXIS = { tickformat: "~s", title: { text: "bit/s", font: { size: 11 } }, rangemode: "tozero", nticks: 6 };
