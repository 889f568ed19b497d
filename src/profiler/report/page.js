"use strict";

// Users' names enter the page as text nodes only.
function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children.flat(Infinity).filter((child) => child !== undefined && child !== false));
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const label = (x, y, text, kind = "", anchor = "start") => svg("text", { x, y, class: kind, "text-anchor": anchor }, text);
const chart = (title, width, height, ...parts) =>
  svg("svg", { viewBox: `0 0 ${width} ${height}`, class: "fit", role: "img", "aria-label": title }, parts);
const card = (title, ...parts) => html("section", {}, html("h2", {}, title), parts);

const number = (value) => value.toLocaleString("en", value >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
const percent = (share) => `${Math.round(100 * share)}%`;
const shorten = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), -Infinity);

function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${number(count / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// Round values from 0 to at least `most`.
function ticks(most) {
  const unit = 10 ** Math.floor(Math.log10((most || 1) / 5));
  const step = unit * [1, 2, 5, 10].find((factor) => (most || 1) / (unit * factor) <= 6);
  return Array.from({ length: Math.ceil((most || 1) / step) + 1 }, (_, i) => i * step);
}

// The first `words` columns are text, and the rest figures.
function table(words, titles, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell, i) => html(tag, i < words ? { class: "words", title: cell } : {}, cell)));
  return html("table", {}, row("th", titles), rows.map((cells) => row("td", cells)));
}

// Each stage stands one column after the last that it reads. An edge that skips columns arches over them.
function graph(model) {
  const [width, height, gap] = [176, 72, 56];
  const ends = (name) => ({ name, width: 64, height: 28 });
  const nodes = [{ ...ends("input"), reads: [] }, ...model.stages.map((stage) => ({ ...stage, stage, width, height }))];
  const byName = new Map(nodes.map((node) => [node.name, node]));
  nodes.push({ ...ends("output"), reads: model.stages.filter((stage) => stage.answers).map((stage) => stage.name) });
  const columns = [];
  for (const node of nodes) {
    const after = Math.max(0, ...node.reads.map((name) => byName.get(name).column));
    node.column = node.stage ? after + 1 : columns.length;
    (columns[node.column] ??= []).push(node);
  }
  const skips = nodes.some((node) => node.reads.some((name) => byName.get(name).column < node.column - 1));
  const top = skips ? 34 : 2;
  const tall = largest(columns.map((column) => column.length)) * (height + 14) - 14;
  let left = 2;
  for (const column of columns) {
    column.forEach((node, row) => Object.assign(node, { x: left, y: top + tall / 2 + (row - (column.length - 1) / 2) * (height + 14) }));
    left += column[0].width + gap;
  }
  const edge = (from, to) => {
    const [x1, x2, bend] = [from.x + from.width, to.x - 7, gap / 2];
    const level = top - Math.min(30, 4 + 8 * (to.column - from.column - 1));
    const way = to.column - from.column > 1
      ? `C${x1 + bend},${from.y} ${x1 + bend},${level} ${x1 + gap},${level}H${to.x - gap}C${x2 - bend},${level} ${x2 - bend},${to.y}`
      : `C${x1 + bend},${from.y} ${x2 - bend},${to.y}`;
    return [svg("path", { class: "edge", d: `M${x1},${from.y}${way} ${x2},${to.y}` }),
            svg("path", { class: "arrow", d: `M${x2},${to.y - 4}l7,4l-7,4z` })];
  };
  const box = ({ stage, name, x, y, width, height }) => svg("g", { class: stage ? "stage" : "end" },
    svg("rect", { x, y: y - height / 2, width, height, rx: stage ? 6 : 14,
                  class: stage && model.stages.length > 1 && name === model.bottleneck ? "box hot" : "box" }),
    stage ? [svg("title", {}, `${name} on ${stage.devices.join(" ")}`),
             label(x + 10, y - 16, shorten(name, 19), "strong"),
             label(x + 10, y + 3, shorten(stage.devices.join(" "), 24), "faint"),
             label(x + 10, y + 22, `${number(stage.service_ms.mean)} ms → ${bytes(stage.bytes_out)}`)]
          : label(x + width / 2, y + 4, name, "faint", "middle"));
  return svg("svg", { width: left - gap + 2, height: top + tall + 2, role: "img", "aria-label": "Pipeline" },
    nodes.map((node) => node.reads.map((name) => edge(byName.get(name), node))), nodes.map(box));
}

function timeline(lanes) {
  const runs = lanes.flatMap((lane) => lane.runs);
  if (runs.length === 0) return html("p", {}, "No request has run yet.");
  const [left, right, pitch] = [170, 1110, 26];
  const begin = -largest(runs.map((run) => -run[1]));
  const span = largest(runs.map((run) => run[2])) - begin;
  const x = (time) => left + ((right - left) * time) / span;
  const bottom = lanes.length * pitch;
  const bar = (y, [request, began, ended]) => {
    const width = x(ended - began) - left;
    return svg("g", { class: "run" }, svg("title", {}, `batch ${request}: ${number(ended - began)} ms`),
      svg("rect", { x: x(began - begin), y, width: Math.max(width - 1, 1), height: pitch - 6, rx: 2,
                    fill: `hsl(${(request * 47) % 360} 52% 42%)` }),
      width > 20 && label(x(began - begin) + width / 2, y + 14, String(request % 100), "inside", "middle"));
  };
  return chart("Timeline", right + 16, bottom + 18,
    ticks(span).filter((time) => time <= span).map((time) => [
      svg("line", { class: "rule", x1: x(time), x2: x(time), y1: 0, y2: bottom }),
      label(x(time), bottom + 14, `${number(time)} ms`, "faint", "middle")]),
    lanes.map((lane, row) => [label(0, row * pitch + 15, `${shorten(lane.stage, 14)} · ${shorten(lane.device, 10)}`),
                              lane.runs.map((run) => bar(row * pitch + 1, run))]));
}

function utilisation(stages) {
  const [left, width, pitch] = [120, 410, 30];
  const states = ["busy", "starved", "blocked"];
  const bar = (stage, y) => {
    let x = left;
    return [label(0, y + 15, shorten(stage.name, 16)), states.map((state) => {
      const part = svg("rect", { class: state, x, y, width: width * stage[state], height: pitch - 8 },
        svg("title", {}, `${state} ${percent(stage[state])}`));
      x += width * stage[state];
      return part;
    }), stage.busy > 0.1 && label(left + 6, y + 15, percent(stage.busy), "inside")];
  };
  return chart("Utilisation", left + width, stages.length * pitch + 22, stages.map((stage, row) => bar(stage, row * pitch)),
    legend(left, stages.length * pitch + 6, states.map((state) => [state, state])));
}

const legend = (x, y, entries) => entries.map(([kind, text], i) =>
  [svg("rect", { class: kind, x: x + 90 * i, y, width: 10, height: 10 }), label(x + 90 * i + 15, y + 9, text, "faint")]);

// A sweep's points are joined. A daemon's are the loads that this page has seen.
function latencyCurve(points, joined, unit) {
  if (points.length === 0) return html("p", {}, "No load has been seen yet.");
  const [left, right, top, bottom] = [52, 510, 22, 170];
  const rates = ticks(largest(points.map((point) => point.throughput)));
  const times = ticks(largest(points.map((point) => point.latency_ms.p99)));
  const x = (rate) => left + ((right - left) * rate) / rates.at(-1);
  const y = (time) => bottom - ((bottom - top) * time) / times.at(-1);
  const series = (key, kind) => [
    joined && svg("polyline", { class: `curve ${kind}`, style: "fill: none",
                                points: points.map((point) => `${x(point.throughput)},${y(point.latency_ms[key])}`).join(" ") }),
    points.map((point) => svg("circle", { class: kind, r: 3.5, cx: x(point.throughput), cy: y(point.latency_ms[key]) },
      svg("title", {}, `${joined ? `${point.concurrency} in flight: ` : ""}${number(point.throughput)}/s, ${key} ${number(point.latency_ms[key])} ms`)))];
  return chart("Latency against throughput", right + 24, bottom + 36,
    times.map((time) => [svg("line", { class: "rule", x1: left, x2: right, y1: y(time), y2: y(time) }),
                         label(left - 6, y(time) + 4, number(time), "faint", "end")]),
    rates.map((rate) => label(x(rate), bottom + 16, number(rate), "faint", "middle")),
    label(left - 6, 10, "ms", "faint", "end"), label((left + right) / 2, bottom + 32, unit, "faint", "middle"),
    series("p99", "blocked"), series("median", "busy"), legend(left + 16, 1, [["busy", "median"], ["blocked", "p99"]]));
}

function stageTable(stages) {
  return table(2, ["stage", "devices", "rate/s", "capacity/s", "mean ms", "median", "p99", "max", "queue", "in", "out", "memory"],
    stages.map((s) => [s.name, s.devices.join(" "), ...[s.rate, s.capacity, s.service_ms.mean, s.service_ms.median, s.service_ms.p99,
      s.service_ms.max].map(number), s.queue_depth.toFixed(1), ...[s.bytes_in, s.bytes_out, s.memory_bytes].map(bytes)]));
}

// A daemon's view is of real requests, and lists no inputs.
function measuredOn(inputs) {
  const describe = input => `${input.name} [${input.shape.join(", ")}]${input.made_up ? " (made up)" : ""}`;
  return inputs?.length ? `Measured on ${inputs.map(describe).join(", ")}.` : "";
}

function draw(model, loadsSeen) {
  const figure = (value, caption) => html("div", {}, html("b", {}, value), caption);
  const unit = model.generation ? "steps/s" : model.batched ? "batches/s" : "requests/s";
  const tokens = model.generation;
  return html("article", {}, html("h1", {}, model.name), html("p", {}, model.plan), html("p", {}, measuredOn(model.inputs)),
    html("section", {}, html("div", { class: "figures" }, figure(number(model.throughput), unit),
      figure(`${number(model.latency_ms.median)} ms`, "median latency"), figure(`${number(model.latency_ms.p99)} ms`, "p99 latency"),
      figure(shorten(model.bottleneck, 24), "bottleneck")), html("p", { class: "advice" }, model.advice)),
    tokens && card("Generation", html("div", { class: "figures" }, figure(String(tokens.sequences), "sequences"),
      figure(`${number(tokens.first_token_ms.median)} ms`, "to the first token"),
      figure(`${number(tokens.between_tokens_ms.median)} ms`, "between tokens"),
      figure(bytes(tokens.cache_bytes), `of cache, of ${bytes(tokens.max_cache_bytes)}`),
      model.stages.map((stage) => figure(percent(stage.idle), `${shorten(stage.name, 16)} is idle`)))),
    card("Pipeline", graph(model)),
    card("The last batches through the stages", timeline(model.timeline)),
    html("div", { class: "pair" }, card("Utilisation", utilisation(model.stages)),
      card("Latency against throughput", latencyCurve(model.sweep ?? loadsSeen, "sweep" in model, unit))),
    card("Stages", stageTable(model.stages)),
    model.compare && card("Arrangements", table(1, ["arrangement", "requests/s", "median ms", "p99 ms"],
      model.compare.map((c) => [c.name, ...[c.throughput, c.latency_ms.median, c.latency_ms.p99].map(number)]))),
    model.operators && card("Slowest operators", table(3, ["stage", "operator", "name", "ms", "of its stage"],
      model.operators.map((o) => [o.stage, o.op, o.name, number(o.ms), percent(o.share)]))));
}

const loads = new Map();
const element = (id) => document.getElementById(id);

function show(report) {
  const scrolled = [...document.querySelectorAll("section")].map((section) => section.scrollLeft);
  element("models").replaceChildren(...report.models.map((model) => {
    const seen = [...(loads.get(model.name) ?? []), ...(model.requests > 0 ? [model] : [])].slice(-120);
    loads.set(model.name, seen.map(({ throughput, latency_ms }) => ({ throughput, latency_ms })));
    return draw(model, seen);
  }));
  document.querySelectorAll("section").forEach((section, i) => { section.scrollLeft = scrolled[i] ?? 0; });
}

let token = "";

async function follow() {
  try {
    const address = new URL("report", location.origin + location.pathname.replace(/\/$/, ""));
    const response = await fetch(address, { headers: token ? { Authorization: `Bearer ${token}` } : {}, cache: "no-store" });
    const report = await response.json();
    element("login").hidden = response.status !== 401;
    if (response.ok) show(report);
    element("state").textContent = response.ok ? `live: the last 5 s at most${report.models.length ? "" : "; no model is loaded"}` : report.error;
    if (response.status === 401) return;
  } catch (error) {
    element("state").textContent = `the daemon does not answer (${error.message}); trying again`;
  }
  setTimeout(follow, 1000);
}

element("login").addEventListener("submit", (event) => {
  event.preventDefault();
  token = element("token").value.trim();
  element("login").hidden = true;
  follow();
});

const saved = JSON.parse(element("report").textContent);
if (saved) {
  element("state").textContent = saved.machine;
  show(saved);
} else {
  follow();
}
