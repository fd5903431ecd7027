// The parts of the page that are text: tiles, tables and health.
"use strict";

const MAX_SOURCES = 12; // of one kind that are named, those that are down first
const MAX_PROBLEMS = 50;
const WANTED = {
  never: "take one to validate the matrix",
  stale: "time for a new one",
  error_jump: "the error jumped: take another",
};

const part = (id) => document.getElementById(id);
const note = (text) => element("span", { className: "note" }, text);
const tag = (text, tone = "") => element("span", { className: `tag ${tone}` }, text);

function duration(seconds) {
  const [unit, size] = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.round(Math.max(seconds, 0) / size)}\u00a0${unit}`;
}

// Leaves what has not changed in place, so that an update takes no selection or focus away.
function fill(id, ...children) {
  if (element("div", {}, ...children).innerHTML !== part(id).innerHTML) part(id).replaceChildren(...children);
}

// `columns` gives the class of each, by its title.
function table(columns, rows) {
  const classes = Object.values(columns);
  const row = (kind, cells) =>
    element("tr", {}, ...cells.map((cell, at) => element(kind, { className: classes[at] }, cell)));
  return element("table", {}, row("th", Object.keys(columns)), ...rows.map((cells) => row("td", cells)));
}

function showTiles(estimate) {
  const { recent_error: error, sample_age_s: age, sample_wanted: wanted, readings_share: readings } = estimate;
  const validated = Math.floor(100 * estimate.validated_share + 1e-4) / 100; // never rounded up to all
  const bands = `bands ${estimate.bands_calibrated ? "are" : "not"} calibrated`;
  const sums = estimate.links_ignored ? "link loads don't fit: left out" : "of the usual sums";
  const tile = (title, value, detail, warns) =>
    element(
      "div",
      { className: `card ${warns ? "warn" : ""}` },
      note(title),
      element("strong", {}, value),
      note(detail),
    );
  fill(
    "tiles",
    tile("Total traffic", rate(estimate.total_bps), `by ${estimate.estimator}`),
    tile("Recent error", percent(error, 1), bands, error === null),
    tile("Validated", percent(validated), "of traffic, by fine samples", validated < 1),
    tile(
      "Last fine sample",
      age === null ? "none" : age ? `${duration(age)} before` : "this interval",
      WANTED[wanted] ?? "of any pair",
      wanted,
    ),
    tile("Readings", percent(readings), sums, estimate.links_ignored || (readings !== null && readings < 1)),
  );
}

function showRanking({ start, pairs, changes, previous_start: previous }, total, choose) {
  const name = ({ src, dst, measured, validated }) => {
    const button = element("button", { onclick: () => choose(src, dst) }, `${src} → ${dst}`);
    return element(
      "span",
      {},
      button,
      measured ? tag("measured", "good") : validated ? "" : tag("not validated", "warn"),
    );
  };
  const top = pairs.map((pair) => [
    name(pair),
    rate(pair.bps),
    note(pair.low === pair.high ? "exact" : `${scaled(pair.low)} – ${scaled(pair.high)}`),
    percent(pair.bps / total, 1),
  ]);
  fill(
    "top",
    top.length ? table({ Pair: "", Rate: "", "90% band": "wide", Share: "" }, top) : note("There is no traffic."),
  );
  const moved = changes.map((pair) => {
    const change = `${pair.bps > pair.previous_bps ? "▲" : "▼"}\u00a0${rate(Math.abs(pair.bps - pair.previous_bps))}`;
    return [name(pair), rate(pair.bps), pair.clear ? element("b", {}, change) : note(change)];
  });
  const nothing = previous === null ? "This is the first estimate." : "Nothing changed.";
  fill("changes", moved.length ? table({ Pair: "", Now: "wide", Change: "" }, moved) : note(nothing));
  fill("since", previous === null ? "" : `over ${duration(start - previous)}; bold if beyond the bands`);
}

function showScoreboard(board) {
  const worst = Math.max(...board.map(({ error }) => error));
  const rows = board.map(({ estimator, error, leader }) => {
    const className = leader ? "leader" : "";
    const bar = element("div", { className: `bar ${className}` });
    bar.style.width = percent(error / worst || 0);
    return [element("span", { className }, `${estimator} `, leader ? tag("leads") : ""), bar, percent(error, 1)];
  });
  const nothing = element("p", {}, "No fine sample has scored the estimators yet.");
  fill("scoreboard", rows.length ? table({ Estimator: "", "": "bars", "Recent error": "" }, rows) : nothing);
}

function showHealth({ health, sources, peers, now }) {
  const problem = ({ subject, message, failing }) =>
    element("li", { className: failing ? "bad" : "warn" }, element("b", {}, `${subject}: `), message);
  const more = (count, shown) => (count > shown ? note(`and ${count - shown} more`) : "");
  const { problems } = health;
  const well = element("li", { className: "good" }, health.state === "starting" ? "Starting." : "Nothing is wrong.");
  const listed = [...problems.slice(0, MAX_PROBLEMS).map(problem), more(problems.length, MAX_PROBLEMS)];
  fill("problems", ...(problems.length ? listed : [well]));

  const lines = Object.entries(sources).map(([kind, states]) => {
    const all = Object.entries(states).sort(([, a], [, b]) => a - b);
    const tags = all
      .slice(0, MAX_SOURCES)
      .map(([name, up]) => (up ? tag(name, "good") : tag(`${name} is down`, "bad")));
    return [`${kind[0].toUpperCase()}${kind.slice(1)}s`, ...tags, more(all.length, MAX_SOURCES)];
  });
  if (peers) {
    const round = peers.last_round ? `last round ${duration(now - peers.last_round)} ago` : "no round yet";
    const online = tag(`${peers.online} of ${peers.listed} online`, peers.online < peers.listed ? "warn" : "good");
    lines.push(["Peers", online, `${round}${peers.coordinating ? "; this one coordinates" : ""}`]);
  }
  const entry = ([title, ...content]) => [element("dt", {}, title), element("dd", {}, ...content)];
  fill("health", ...[...lines, ...health.facts].flatMap(entry));
}
