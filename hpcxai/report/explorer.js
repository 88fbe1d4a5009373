// Shows what explorer.py has packed. Text goes in by textContent, never as markup.

const STEPS = 127, MISSING = -128, VERTEX_STEPS = 4095;
const MARGIN = { l: 48, r: 64, t: 8, b: 40 };
const FONT = { family: "system-ui, sans-serif", size: 12 };
const LABEL_COLOURS = [[0, "#f2c99b"], [0.33, "#f2c99b"], [0.33, "#fff"], [0.67, "#fff"], [0.67, "#0072b2"], [1, "#0072b2"]];

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("explorer-data").textContent);
const chosen = (name) => Number(byId(`choose-${name}`).value);
const plotOf = (kind) => byId(`panel-${kind}`)?.querySelector(".plot");

function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

// Rows of values, with null where there is none.
function readSlice(buffer, part, view) {
  const { at, peak } = part.slices[view], width = data.views[view].x.length;
  const values = Array.from(new Int8Array(buffer, ...at), (code) =>
    code === MISSING ? null : (peak * code * Math.abs(code)) / STEPS ** 2);
  return data.views[view].y.map((_, row) => values.slice(row * width, (row + 1) * width));
}

// Three arrays, stored one after the other as steps that wrap round at 16 bits.
function readTriples(buffer, at) {
  const values = new Uint16Array(buffer, ...at).slice(), count = values.length / 3;
  for (let place = 1; place < values.length; place++) values[place] += values[place - 1];
  return [0, 1, 2].map((which) => Array.from(values.subarray(which * count, (which + 1) * count)));
}

// The median over the snapshots. A streamed map has only its largest values, so it has no say.
function colourLimit(name, view) {
  const parts = data.frames.map((frame) => frame.parts[name]).filter(Boolean);
  const whole = parts.filter((part) => !part.streamed);
  const limits = (whole.length ? whole : parts).map((part) => part.slices[view].limit).sort((a, b) => a - b);
  return limits[limits.length >> 1];
}

// Set a panel's heading, or hide the panel if it has none. Return its plot.
function panel(kind, heading) {
  const element = byId(`panel-${kind}`);
  element.hidden = !heading;
  element.querySelector("h3").textContent = heading || "";
  return plotOf(kind);
}

let zoom = null; // The ranges that all slices share, once the reader has zoomed.

function drawSlice(plot, traces, view) {
  const { x, y, axes } = data.views[view];
  const whole = [x, y].map((points) => [Math.min(...points), Math.max(...points)]);
  const [across, up] = whole.map(([low, high]) => high - low);
  const axis = (which) => ({
    title: { text: axes[which], standoff: 4 }, range: [...(zoom ?? whole)[which]], constrain: "domain",
    showgrid: false, zeroline: false, showline: true, mirror: true, linecolor: "#888", ticks: "outside", ticklen: 3,
  });
  const width = plot.clientWidth, inner = Math.min(Math.max(((width - MARGIN.l - MARGIN.r) * up) / across, 110), 400);
  // A long channel would be a hairline at its true aspect.
  const aspect = up / across > 0.2 ? { scaleanchor: "x" } : {};
  const layout = {
    width, height: inner + MARGIN.t + MARGIN.b, margin: MARGIN, font: FONT, plot_bgcolor: "#ccc", showlegend: false,
    xaxis: axis(0), yaxis: { ...axis(1), ...aspect },
  };
  const fresh = !plot.on;
  const drawn = Plotly.react(plot, traces.map((trace) => ({ x, y, ...trace })), layout, { displayModeBar: false, doubleClick: false, showTips: false });
  if (fresh) {
    plot.on("plotly_relayout", () => { zoom = [plot.layout.xaxis.range, plot.layout.yaxis.range]; update(); });
    plot.on("plotly_doubleclick", () => { zoom = null; update(); });
  }
  return drawn;
}

function drawSlices(frame, buffer, set, view) {
  const found = frame.parts[`structures/${set.name}`], signs = found && readSlice(buffer, found, view);
  const outline = !signs ? [] : [{
    type: "contour", z: signs.map((row) => row.map((sign) => Number(sign > 0))), hoverinfo: "skip", showscale: false,
    autocontour: false, contours: { coloring: "none", start: 0.5, end: 0.5, size: 1 }, line: { color: "#000", width: 0.8 },
  }];
  const field = (name, signed) => {
    if (!frame.parts[name]) return [];
    const limit = colourLimit(name, view);
    return [{
      type: "heatmap", z: readSlice(buffer, frame.parts[name], view), zmin: signed ? -limit : 0, zmax: limit,
      zsmooth: frame.parts[name].streamed ? false : "best", connectgaps: false, hoverongaps: false,
      colorscale: data.colours[signed ? "signed" : "size"], hovertemplate: "%{z:.2~g}<extra></extra>",
      colorbar: { thickness: 10, xpad: 4, ypad: 0, outlinewidth: 0, exponentformat: "e", nticks: 5 },
    }, ...outline];
  };
  const remark = (name) => !frame.parts[name] ? " (not stored)" : frame.parts[name].streamed ? " (streamed: only above the threshold)" : "";
  const component = data.components[chosen("component")], heat = `attribution/${set.name}`;
  const { title, vector } = data.targets[set.target] ?? {}, target = `target/${set.target}/${vector ? component : ""}`;
  const later = `${data.horizon} snapshot${data.horizon > 1 ? "s" : ""} later`;
  const panels = {
    flow: [`Flow: the fluctuation ${component}`, field(`flow/${component}`, true)],
    target: [set.target && `Target: ${title}${vector ? ` ${component}` : ""}, ${later}${remark(target)}`, field(target, true)],
    attribution: [set.attribution && `Attribution: ${set.attribution}${remark(heat)}`, field(heat, false)],
    structures: [found && `Structures: ${found.count} kept in the whole snapshot`, [{
      type: "heatmap", z: signs, zmin: -1, zmax: 1, colorscale: LABEL_COLOURS, showscale: false, hoverinfo: "skip",
    }]],
  };
  const shown = Object.entries(panels).map(([kind, [heading, traces]]) => [panel(kind, heading), traces, heading]);
  return Promise.all(shown.map(([plot, traces, heading]) => heading && drawSlice(plot, traces, view)));
}

function drawSurface(frame, buffer, set) {
  const part = frame.parts[`surface/${set.name}`];
  const plot = panel("surface", `Structures in 3D: ${set.title}${part.triangles[1] ? "" : " (none here)"}`);
  const [x, y, z] = readTriples(buffer, part.vertices).map((steps, which) => steps.map((step) => (step * data.box[which]) / VERTEX_STEPS));
  const [i, j, k] = readTriples(buffer, part.triangles), [length, span, height] = data.box, longest = Math.max(...data.box);
  const wall = { type: "mesh3d", x: [0, length, length, 0], y: [0, 0, span, span], z: [0, 0, 0, 0], i: [0, 0], j: [1, 2], k: [2, 3], color: "#eee", hoverinfo: "skip", lighting: { ambient: 1, diffuse: 0, specular: 0 } };
  const structures = {
    type: "mesh3d", x, y, z, i, j, k, intensity: z, cmin: 0, cmax: height, colorscale: "Viridis", hoverinfo: "skip",
    colorbar: { title: { text: "y⁺" }, thickness: 10, len: 0.5, outlinewidth: 0 },
    lighting: { ambient: 0.65, diffuse: 0.6, specular: 0.1 }, lightposition: { x: 0, y: 1e5, z: 1e5 },
  };
  const axis = (text, range) => ({ title: { text }, range, showspikes: false, nticks: 5 });
  const width = plot.clientWidth, distance = width < 640 ? 1.55 : 0.9;
  const scene = {
    // With y up, z must run backward for the axes to be right-handed.
    xaxis: axis("x⁺", [0, length]), yaxis: axis("z⁺", [span, 0]), zaxis: axis("y⁺", [-1, height]), hovermode: false,
    aspectmode: "manual", aspectratio: Object.fromEntries(data.box.map((side, which) => ["xyz"[which], (2 * side) / longest])),
    camera: plot.layout?.scene.camera ?? { eye: { x: -0.9 * distance, y: -1.7 * distance, z: 1.0 * distance }, center: { x: 0, y: 0, z: -0.2 } },
  };
  const layout = { width, height: Math.max(320, 0.55 * width), margin: { l: 0, r: 0, t: 0, b: 0 }, font: FONT, scene, showlegend: false };
  const buttons = [["zoom3d", "pan3d", "tableRotation", "resetCameraLastSave3d"]];
  const fresh = !plot.on;
  const drawn = Plotly.react(plot, i.length ? [wall, structures] : [wall], layout, { modeBarButtons: buttons, displaylogo: false, scrollZoom: false });
  // Plotly stores a drag in the first layout that it was given, so the next drawing would turn the view back.
  if (fresh) plot.on("plotly_relayout", (change) => { plot.layout.scene.camera = change["scene.camera"] ?? plot.layout.scene.camera; });
  return drawn;
}

let surfaceShown = null;

async function draw() {
  const frame = data.frames[chosen("frame")], set = data.sets[chosen("set")];
  byId("when").textContent = `snapshot ${frame.snapshot}, ${frame.time}`;
  byId("previous").disabled = frame === data.frames[0];
  byId("next").disabled = frame === data.frames.at(-1);
  frame.buffer ??= await unpack(frame.content).arrayBuffer();
  await drawSlices(frame, frame.buffer, set, chosen("view"));
  const wanted = [frame.snapshot, set.name, byId("explorer").clientWidth].join();
  if (data.box && wanted !== surfaceShown) await drawSurface(frame, frame.buffer, set);
  surfaceShown = wanted;
}

// One drawing at a time. A slider that moves faster than that skips to its latest place.
let queue = unpack(byId("plotly-source").textContent).text().then((source) => {
  document.head.append(Object.assign(document.createElement("script"), { textContent: source }));
});
let latest = 0;

function update() {
  const ticket = ++latest;
  byId("explorer").ariaBusy = "true";
  queue = queue.then(() => ticket === latest && draw()).catch((error) => {
    Object.assign(byId("trouble"), { hidden: false, textContent: `This browser cannot show the snapshots: ${error}` });
    console.error(error);
  }).then(() => { if (ticket === latest) byId("explorer").ariaBusy = "false"; });
}

const options = { set: data.sets.map((set) => set.title), view: data.views.map((view) => view.title), component: data.components };
for (const [name, titles] of Object.entries(options)) {
  const select = byId(`choose-${name}`);
  select.append(...titles.map((title, place) => new Option(title, place)));
  select.parentElement.hidden = name === "view" && titles.length === 1;
  select.addEventListener("input", () => { if (name === "view") zoom = null; update(); });
}
byId("choose-frame").addEventListener("input", update);
for (const [button, step] of [["previous", -1], ["next", 1]]) {
  byId(button).addEventListener("click", () => { byId("choose-frame").stepUp(step); update(); });
}
const extent = (points) => Math.abs(points.at(-1) - points[0]);
document.querySelector(".slices").classList.toggle("tall", extent(data.views[0].y) > 1.2 * extent(data.views[0].x));
let lastWidth = null;
new ResizeObserver(([{ contentRect }]) => {
  if (contentRect.width !== lastWidth) update();
  lastWidth = contentRect.width;
}).observe(byId("explorer"));
