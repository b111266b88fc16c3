// Each view's image, with the window and with what the tracker found in it.

import { changed, setAttribute, setText } from "./dom.js";

const OLD_S = 0.6;
const container = document.getElementById("views");
const views = new Map();
const fromTemplate = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);

function shape(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
}

const label = (group, unit, x, y, text) => shape(group, "text", { x, y, "font-size": 4 * unit }, text);

function drawScale(group, { shape: [rows, columns], cell_mm }, unit) {
  const length = 10 / cell_mm, right = columns - 6 * unit, bottom = rows - 5 * unit;
  shape(group, "path", { class: "ruler", d: `M${right} ${bottom}h${-length}` });
  label(group, unit, right - length / 2, bottom - 3.5 * unit, "10 mm");
}

function drawGuides(group, { window: corners, axes }, rows, unit) {
  shape(group, "polygon", { class: "window", points: corners.join(" ") });
  // Axes that the view shows in the same direction share one label.
  const arms = new Map();
  for (const [name, [u, v]] of Object.entries(axes)) {
    const angle = Math.atan2(v, u), key = (Math.round(angle / (Math.PI / 8)) + 16) % 16;
    arms.set(key, { angle, names: [...(arms.get(key)?.names ?? []), name] });
  }
  const x = 14 * unit, y = rows - 14 * unit;
  for (const { angle, names } of arms.values()) {
    const u = unit * Math.cos(angle), v = unit * Math.sin(angle);
    shape(group, "path", { class: "ruler", d: `M${x} ${y}l${6 * u} ${6 * v}` });
    label(group, unit, x + 10 * u, y + 10 * v, names.join(","));
  }
}

// As seen from the foot of the couch: 0° is up, and the angle grows clockwise.
function makeDial(name, sectors) {
  const dial = fromTemplate("dial"), step = (2 * Math.PI) / sectors.length;
  const at = (angle) => [34 * Math.sin(angle), -34 * Math.cos(angle)];
  dial.dataset.dial = name;
  dial.querySelector("h2").textContent = `Gantry, and sectors of view ${name}`;
  sectors.forEach((kind, i) => {
    const d = `M${at((i + 0.03) * step)}A34 34 0 0 1 ${at((i + 0.97) * step)}`;
    shape(dial.querySelector(".sectors"), "path", { class: kind, d });
  });
  return dial;
}

function showAngle(dial, angleDeg, accepted) {
  const sent = angleDeg !== null, needle = dial.querySelector(".needle");
  needle.setAttribute("transform", `rotate(${angleDeg ?? 0})`);
  needle.setAttribute("visibility", sent ? "visible" : "hidden");
  dial.querySelector(".angle").textContent = sent ? `${Math.round(angleDeg) % 360}°` : "–";
  dial.querySelector(".note").textContent = accepted ? "" : sent ? "angle refused" : "no angle was sent";
  dial.classList.toggle("refused", !accepted);
}

export function setViews(setups) {
  views.clear();
  container.replaceChildren();
  for (const [name, setup] of Object.entries(setups)) {
    const figure = fromTemplate("view");
    const [rows, columns] = setup.shape, title = figure.querySelector("h2");
    figure.dataset.view = name;
    title.textContent = setup.trackable ? `View ${name}` : `View ${name}: not trackable in training`;
    title.classList.toggle("warn", !setup.trackable);
    Object.assign(figure.querySelector("canvas"), { width: columns, height: rows });
    // Cell (0, 0) is the centre of the first cell.
    figure.querySelector("svg").setAttribute("viewBox", `-0.5 -0.5 ${columns} ${rows}`);
    const unit = Math.max(rows, columns) / 100, dial = setup.sectors.length ? makeDial(name, setup.sectors) : null;
    drawScale(figure.querySelector(".scale"), setup, unit);
    container.append(figure, ...(dial ? [dial] : []));
    views.set(name, { figure, dial, unit });
  }
}

export function showPicture(name, { time_s, grey, gantry_deg, guides, position, outline, words, fault }) {
  const view = views.get(name);
  if (!view) return;
  const { figure, dial, unit } = view, arm = 2 * unit, canvas = figure.querySelector("canvas");
  const levels = atob(grey), image = new ImageData(canvas.width, canvas.height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let i = 0; i < pixels.length; i++) pixels[i] = 0xff000000 | (0x010101 * levels.charCodeAt(i));
  canvas.getContext("2d").putImageData(image, 0, 0);
  const group = figure.querySelector(".guides");
  if (changed(group, guides)) {
    group.replaceChildren();
    if (guides) drawGuides(group, guides, canvas.height, unit);
  }
  if (dial) showAngle(dial, gantry_deg, Boolean(guides));
  figure.querySelector(".outline").setAttribute("points", outline.join(" "));
  const cross = position ? `M${position}m${-arm} 0h${2 * arm}m${-arm} ${-arm}v${2 * arm}` : "";
  figure.querySelector(".position").setAttribute("d", cross);
  Object.assign(view, { timeS: time_s, words, fault });
}

// An old image is dimmed and dated, and loses its caption, so that it cannot pass for a live one.
export function showAges(nowS) {
  for (const { figure, dial, timeS, words, fault } of views.values()) {
    if (timeS === undefined) continue;
    const ageS = nowS - timeS, old = ageS > OLD_S, caption = old ? "No newer image has come" : words;
    setText(figure.querySelector("figcaption"), caption);
    setAttribute(figure.querySelector("figcaption"), "class", old ? "old" : fault ? "warn" : "");
    setText(figure.querySelector(".age"), old ? `Image ${ageS.toFixed(ageS < 10 ? 1 : 0)} s old` : "");
    dial?.classList.toggle("old", old);
  }
}
