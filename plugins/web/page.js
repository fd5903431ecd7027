// Asks the daemon for its status every few seconds, and redraws what a new estimate or a click has changed.
"use strict";

const POLL_MS = 3000; // or the interval, if that is shorter
const TIMEOUT_MS = 15000;
const SPANS = [72, 288, 2016]; // intervals
const ZOOM = 24; // nodes along a side, around a block that is clicked

const view = { nodes: null, status: null, heardAt: null, drawn: null, window: {}, pair: null };

async function get(name, query = {}) {
  const reply = await fetch(`api/${name}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const body = await reply.json();
  if (!reply.ok) throw Object.assign(new Error(body.error), { refused: true });
  return body;
}

// Runs the work after all that came before it, so that a slow reply never draws over a newer one.
let queue = Promise.resolve();
function next(work) {
  queue = queue.then(work).catch(showFailure);
  return queue;
}

function showState(label, tone, alarm = "", className = "") {
  fill("state", label);
  fill("alarm", alarm);
  part("state").className = `tag ${tone}`;
  Object.assign(part("alarm"), { className: tone, hidden: !alarm });
  document.body.className = className;
  document.title = `${label} · ${view.status?.name ?? ""} · tmsrd`;
}

function showFailure(error) {
  const since = view.heardAt ? ` What is shown is from ${duration((Date.now() - view.heardAt) / 1000)} ago.` : "";
  const cause = error.refused ? `The daemon says: ${error.message}` : "The daemon does not answer.";
  showState(error.refused ? "Failing" : "No connection", "bad", `${cause}${since} The page keeps trying.`, "gone");
  fill("when", view.status?.estimate ? intervalOf(view.status.estimate) : "");
  view.drawn = null;
  console.warn(error);
}

const intervalOf = ({ start, interval_s: length }) => {
  const end = length % 60 ? 19 : 16;
  return `${utc(start).slice(0, end)} to ${utc(start + length).slice(11, end)} UTC`;
};

function showStatus(status) {
  const { estimate, health } = status;
  const failure = health.state === "failing" ? `${health.problems[0].subject}: ${health.problems[0].message}` : "";
  if (estimate?.stale) {
    const age = estimate.age_s > 0 ? `ended ${duration(estimate.age_s)} ago` : "is dated in the future";
    showState("Stale", "bad", `This is not current: the last estimate ${age}. See Health below.`, "stale");
  } else if (failure) showState("Failing", "bad", `The daemon is failing at ${failure}`);
  else if (!estimate)
    showState("Waiting", "warn", "There is no estimate yet. The first follows the first whole interval.");
  else if (health.state === "ok") showState("Live", "good");
  else showState(health.state === "starting" ? "Starting" : "Live, with problems", "warn");
  fill("name", status.name);
  fill("when", estimate ? `${intervalOf(estimate)}, ${duration(estimate.age_s)} ago` : "");
  for (const section of document.querySelectorAll(".fades")) section.hidden = !estimate;
  part("daemon").hidden = false;
  showScoreboard(status.scoreboard);
  showHealth(status);
}

function showControls(nodes, interval) {
  const options = () => nodes.names.map((name) => new Option(name, name));
  for (const id of ["src", "dst"]) part(id).replaceChildren(...options());
  part("span").replaceChildren(
    ...SPANS.map((count, at) => new Option(`Last ${duration(count * interval)}`, count, false, at === 1)),
  );
  const asked = new URLSearchParams(location.hash.slice(1));
  const pair = [asked.get("src"), asked.get("dst")];
  Object.assign(view, {
    nodes,
    window: {},
    drawn: null,
    pair: pair.every((name) => nodes.names.includes(name)) ? pair : null,
  });
}

async function showCoarse(chart) {
  const members = ({ names, step }, cell) => {
    const covered = names.slice(cell * step, (cell + 1) * step);
    return [view.nodes.groups.indexOf(covered[0]), view.nodes.groups.lastIndexOf(covered.at(-1)) + 1];
  };
  fill(
    "coarse-note",
    `Rows send and columns receive, in bit/s on a log scale. ${blockNote(chart)}Click a cell to see its nodes.`,
  );
  await drawHeatMap(part("coarse"), chart, {
    describe: (row, column) => cellLines(chart, row, column),
    onClick: (row, column) => zoom(members(chart.src, row), members(chart.dst, column)),
  });
}

async function showMatrix(chart) {
  const { src, dst, low, high, measured, validated } = chart;
  const blocks = src.step * dst.step > 1;
  const around = ({ offset, step }, cell) => {
    const [count, middle] = [view.nodes.names.length, offset + Math.floor((cell + 0.5) * step)];
    const first = Math.max(0, Math.min(middle - ZOOM / 2, count - ZOOM));
    return [first, first + ZOOM];
  };
  const trust = (i, j) => {
    if (!blocks) return trustLines(low[i][j], high[i][j], measured[i][j], validated[i]);
    return [measured[i][j] && "Has measured pairs", !validated[i] && "Has rows that are not validated"].filter(Boolean);
  };
  part("whole").hidden = !Object.keys(view.window).length;
  fill(
    "matrix-note",
    `Ordered by group. ${blockNote(chart)}Click ${blocks ? "one to zoom in" : "a pair to see its history"}.`,
  );
  await drawHeatMap(part("matrix"), chart, {
    chosen: blocks ? null : view.pair,
    describe: (i, j) => [...cellLines(chart, i, j), ...trust(i, j)],
    onClick: (i, j) => (blocks ? zoom(around(src, i), around(dst, j)) : choose(src.names[i], dst.names[j])),
  });
}

async function showPair(pair) {
  [part("src").value, part("dst").value] = [pair.src, pair.dst];
  await drawHistory(part("history"), pair);
}

// All replies are in before any is drawn, or on a slow machine the drawing would make the others time out.
async function refresh(...charts) {
  const [src, dst] = view.pair;
  const queries = { matrix: view.window, pair: { src, dst, intervals: part("span").value } };
  const replies = await Promise.all(charts.map((name) => get(name, queries[name])));
  const shows = { coarse: showCoarse, matrix: showMatrix, pair: showPair };
  await Promise.all(charts.map((name, at) => shows[name](replies[at])));
}

async function showEstimate(estimate) {
  const top = await get("top");
  const [largest, first] = [top.pairs[0], view.nodes.names[0]];
  view.pair ??= largest ? [largest.src, largest.dst] : [first, first];
  showTiles(estimate);
  showRanking(top, estimate.total_bps, choose);
  await refresh("coarse", "matrix", "pair");
  view.drawn = document.body.dataset.start = estimate.start;
}

function zoom([src_from, src_to], [dst_from, dst_to]) {
  view.window = { src_from, src_to, dst_from, dst_to };
  next(() => refresh("matrix"));
  part("matrix").scrollIntoView({ block: "nearest" });
}

function choose(src, dst) {
  view.pair = [src, dst];
  history.replaceState(null, "", `#${new URLSearchParams({ src, dst })}`);
  next(() => refresh("pair", "matrix"));
  part("pair").scrollIntoView({ block: "nearest" });
}

async function update() {
  const status = await get("status");
  if (status.network_id !== view.status?.network_id) showControls(await get("nodes"), status.interval_s);
  Object.assign(view, { status, heardAt: Date.now() });
  showStatus(status);
  if (status.estimate && status.estimate.start !== view.drawn) await showEstimate(status.estimate);
}

async function poll() {
  if (!document.hidden) await next(update);
  setTimeout(poll, Math.min(POLL_MS, 1000 * (view.status?.interval_s ?? 1)));
}

function redraw() {
  view.drawn = null;
  next(update);
}

part("src").onchange = part("dst").onchange = () => choose(part("src").value, part("dst").value);
part("span").onchange = () => next(() => refresh("pair"));
part("whole").onclick = () => {
  view.window = {};
  next(() => refresh("matrix"));
};
DARK.onchange = document.onvisibilitychange = redraw;
window.onresize = () => (view.drawn = null); // the next poll chooses labels that fit
poll();
