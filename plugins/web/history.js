// One pair over time. A rate is its interval's mean, so it is drawn as a step, and nothing is drawn across a gap.
"use strict";

// Those of the points that are `kept`, split wherever one does not begin at the end of the last.
function runsOf({ start, interval_s: lengths }, kept) {
  const runs = [];
  start.forEach((time, at) => {
    if (!kept(at)) return;
    const last = runs.at(-1)?.at(-1);
    if (last === undefined || start[last] + lengths[last] !== time) runs.push([]);
    runs.at(-1).push(at);
  });
  return runs;
}

function drawHistory(target, pair) {
  const { start, interval_s: lengths, bps, low, high, measured, validated } = pair;
  const time = (at, share) => new Date(1000 * (start[at] + share * lengths[at])).toISOString().slice(0, -1);
  const steps = (run, values) =>
    run.flatMap((at) => [
      [time(at, 0), values[at]],
      [time(at, 1), values[at]],
    ]);
  const trace = (name, paths, style) => {
    const corners = paths.flatMap((path) => [...path, [null, null]]);
    return {
      name,
      x: corners.map(([x]) => x),
      y: corners.map(([, y]) => y),
      mode: "lines",
      hoverinfo: "skip",
      ...style,
    };
  };
  const line = (name, kept, style) =>
    trace(
      name,
      runsOf(pair, kept).map((run) => steps(run, bps)),
      { line: style },
    );
  const middles = (name, points, style) =>
    trace(name, [points.map((at) => [time(at, 0.5), bps[at]])], { mode: "markers", ...style });
  const bands = runsOf(pair, () => true).map((run) => [...steps(run, high), ...steps(run, low).reverse()]);
  const all = [...start.keys()];
  const text = all.map((at) =>
    [utc(start[at]), `<b>${rate(bps[at])}</b>`, ...trustLines(low[at], high[at], measured[at], validated[at])].join(
      "<br>",
    ),
  );
  const traces = [
    trace("band", bands, { fill: "toself", fillcolor: colour("band"), line: { width: 0 } }),
    line("estimate", (at) => validated[at], { color: colour("accent"), width: 1.6 }),
    line("not validated", (at) => !validated[at], { color: colour("mark"), width: 1.8, dash: "dot" }),
    middles(
      "samples",
      all.filter((at) => measured[at]),
      { marker: { color: colour("text"), size: 6 } },
    ),
    middles("tooltips", all, { marker: { opacity: 0 }, hoverinfo: "text", text }),
  ];
  const range = all.length ? [time(0, 0), time(all.length - 1, 1)] : undefined;
  return draw(target, traces, {
    xaxis: { type: "date", range, showgrid: false },
    yaxis: RATE_AXIS,
    hovermode: "closest",
    hoverdistance: -1,
  });
}

function trustLines(low, high, measured, validated) {
  const lines = low === undefined || low === high ? [] : [`90% band: ${rate(low)} to ${rate(high)}`];
  return [...lines, measured ? "Measured" : validated ? "Estimated" : "Estimated, and not validated"];
}
