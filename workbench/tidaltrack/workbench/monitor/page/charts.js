// Strip charts of the motion against the window. A forecast, and the gate that it set, stand at the time they are for.

const GAP_S = 0.25; // a line is broken across a longer gap
const STEP_S = 0.06; // points closer than this fall on the same pixel
const LEFT = 38, RIGHT = 8, BOTTOM = 20, TITLE = 20, RIBBON = 14;
const canvas = document.getElementById("charts");
const pen = canvas.getContext("2d", { alpha: false });
const style = getComputedStyle(document.documentElement);
const colours = {};
const colour = (name) => (colours[name] ??= style.getPropertyValue(`--${name}`));
const signed = (value) => value.toFixed(1).replace(/^-0\.0$/, "0.0").replace("-", "−");

function text(words, x, y, align = "left", fill = "quiet") {
  Object.assign(pen, { fillStyle: colour(fill), textAlign: align }).fillText(words, x, y);
}

function box(fill, x, y, width, height, alpha = 1) {
  Object.assign(pen, { fillStyle: colour(fill), globalAlpha: alpha }).fillRect(x, y, width, height);
  pen.globalAlpha = 1;
}

// Each strip turns an offset in 3D into one value, and has the window's edges on that value.
function strips({ window_mm: windowMm, window_offset_mm: centre }, offsets) {
  const sphere = !Array.isArray(windowMm), limits = sphere ? [windowMm, windowMm, windowMm] : windowMm;
  const reach = (values) => 2 * Math.ceil(0.55 * values.reduce((a, b) => Math.max(a, b)));
  const edges = limits.map((limit, axis) => [centre[axis] - limit, centre[axis] + limit]);
  const high = reach([edges, offsets].flat(2).map(Math.abs)); // one scale for all three axes
  const list = ["x  lateral", "y  towards the gantry", "z  up"].map((title, axis) => (
    { title, value: (offset) => offset[axis], edges: edges[axis], low: -high, high }
  ));
  if (!sphere) return list;
  const distance = (offset) => Math.hypot(...offset.map((mm, axis) => mm - centre[axis]));
  const top = reach([windowMm, ...offsets.map(distance)]);
  return [{ title: "From the window's centre", value: distance, edges: [0, windowMm], low: 0, high: top }, ...list];
}

function line(points, stroke, width, x, y) {
  Object.assign(pen, { strokeStyle: colour(stroke), lineWidth: width, lineCap: "square", lineJoin: "bevel" });
  pen.beginPath();
  let previousS = -Infinity;
  for (const [timeS, offset] of points) {
    if (timeS - previousS < STEP_S) continue;
    if (timeS - previousS > GAP_S) pen.moveTo(x(timeS) - 0.5, y(offset)); // a lone point still shows
    pen.lineTo(x(timeS), y(offset));
    previousS = timeS;
  }
  pen.stroke();
}

function drawStrip({ title, value, edges, low, high }, series, { x, nowS, top, height, right }) {
  const level = (mm) => top + (height * (high - mm)) / (high - low), [floor, limit] = edges;
  box("page", LEFT, top, right - LEFT, height);
  box("window", LEFT, level(limit), right - LEFT, level(floor) - level(limit), 0.13);
  box("line", LEFT, level(0), right - LEFT, 1);
  for (const mm of low < 0 ? edges : [limit]) box("window", LEFT, level(mm), right - LEFT, 1, 0.6);
  box("quiet", x(nowS), top, 1, height, 0.6);
  const labelled = [];
  for (const mm of [limit, floor, high, low, 0]) {
    if (labelled.some((other) => Math.abs(level(other) - level(mm)) < 12)) continue;
    text(String(+mm.toFixed(1)).replace("-", "−"), LEFT - 6, level(mm), "right", edges.includes(mm) ? "window" : "quiet");
    labelled.push(mm);
  }
  text(title, LEFT, top - 9, "left", "text");
  const [lastS, last] = series.seen.at(-1) ?? [];
  if (nowS - lastS < 2 * GAP_S) text(`${signed(value(last))} mm`, right, top - 9, "right", "text");

  pen.save();
  pen.beginPath();
  pen.rect(LEFT, top, right - LEFT, height);
  pen.clip();
  const y = (offset) => level(value(offset));
  line(series.forecast, "forecast", 1.25, x, y);
  line(series.inDoubt, "in-doubt", 2, x, y);
  line(series.in3d, "measured", 2, x, y);
  pen.restore();
}

function drawTimeline({ held, fault, beam }, following, x, top, right) {
  text(`${following ? "Following" : "Gated"} beam in green, faults in red`, LEFT, top - 9, "left", "text");
  box("page", LEFT, top, right - LEFT, RIBBON);
  for (const [fill, spans] of Object.entries({ held, fault, window: beam })) {
    for (const spanS of spans) {
      const [from, to] = spanS.map((timeS) => Math.round(Math.min(Math.max(x(timeS), LEFT), right)));
      if (to > from) box(fill, from, top, to - from, RIBBON);
    }
  }
}

export function drawCharts(setup, samples, { timeline, following, span_s: spanS }, nowS) {
  const { clientWidth: width, clientHeight: height } = canvas, ratio = devicePixelRatio;
  const size = { width: Math.round(width * ratio), height: Math.round(height * ratio) };
  if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
  pen.reset();
  pen.scale(ratio, ratio);
  box("card", 0, 0, width + 1, height + 1);
  if (!(setup && timeline)) return;
  Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });

  const ordered = samples.toSorted((a, b) => a.time_s - b.time_s);
  const points = (key, keep, shiftS = 0) => ordered.filter((each) => each[key] && keep(each))
    .map((each) => [each.time_s + shiftS, each[key].map((mm, axis) => mm - setup.planned_mm[axis])]);
  const series = {
    seen: points("measured_mm", () => true),
    in3d: points("measured_mm", (each) => each.in_3d),
    inDoubt: points("measured_mm", (each) => !each.in_3d),
    forecast: points("predicted_mm", () => true, setup.lead_s),
  };
  const right = width - RIGHT, aheadS = Math.max(setup.lead_s, setup.beam_off_s) + 0.6;
  const x = (timeS) => LEFT + ((right - LEFT) * (timeS - nowS + spanS)) / (spanS + aheadS);
  const list = strips(setup, [...series.seen, ...series.forecast].map(([, offset]) => offset));
  const pitch = (height - BOTTOM - TITLE - RIBBON) / list.length;
  list.forEach((strip, i) => {
    const top = Math.round(i * pitch + TITLE);
    drawStrip(strip, series, { x, nowS, top, height: Math.round(pitch - TITLE - 4), right });
  });
  drawTimeline(timeline, following, x, height - BOTTOM - RIBBON, right);
  for (let agoS = 0; agoS <= spanS; agoS += 5) text(agoS ? `−${agoS} s` : "now", x(nowS - agoS), height - 8, "center");
}
