// Each view's image, with the window and with what the tracker found in it.

const OLD_S = 0.5;
const container = document.getElementById("views");
const views = new Map();

function shape(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
}

function drawBackdrop(group, { shape: [rows, columns], cell_mm, window: corners, axes }) {
  const unit = Math.max(rows, columns) / 100;
  const label = (x, y, text) => shape(group, "text", { x, y, "font-size": 4 * unit }, text);
  shape(group, "polygon", { class: "window", points: corners.join(" ") });

  const length = 10 / cell_mm, right = columns - 6 * unit, bottom = rows - 5 * unit;
  shape(group, "path", { class: "ruler", d: `M${right} ${bottom}h${-length}` });
  label(right - length / 2, bottom - 3.5 * unit, "10 mm");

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
    label(x + 10 * u, y + 10 * v, names.join(","));
  }
}

export function setViews(backdrops) {
  views.clear();
  container.replaceChildren();
  for (const [name, backdrop] of Object.entries(backdrops)) {
    const figure = document.getElementById("view").content.firstElementChild.cloneNode(true);
    const [rows, columns] = backdrop.shape, title = figure.querySelector("h2");
    figure.dataset.view = name;
    title.textContent = backdrop.trackable ? `View ${name}` : `View ${name}: judged not trackable in training`;
    title.classList.toggle("warn", !backdrop.trackable);
    Object.assign(figure.querySelector("canvas"), { width: columns, height: rows });
    // Cell (0, 0) is the centre of the first cell.
    figure.querySelector("svg").setAttribute("viewBox", `-0.5 -0.5 ${columns} ${rows}`);
    drawBackdrop(figure.querySelector(".backdrop"), backdrop);
    container.append(figure);
    views.set(name, { figure, arm: Math.max(rows, columns) / 50 });
  }
}

export function showPicture(name, { time_s, grey, position, outline, words }) {
  const view = views.get(name);
  if (!view) return;
  const { figure, arm } = view, canvas = figure.querySelector("canvas");
  const levels = atob(grey), image = new ImageData(canvas.width, canvas.height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let i = 0; i < pixels.length; i++) pixels[i] = 0xff000000 | (0x010101 * levels.charCodeAt(i));
  canvas.getContext("2d").putImageData(image, 0, 0);
  figure.querySelector(".outline").setAttribute("points", outline.join(" "));
  const cross = position ? `M${position}m${-arm} 0h${2 * arm}m${-arm} ${-arm}v${2 * arm}` : "";
  figure.querySelector(".position").setAttribute("d", cross);
  Object.assign(figure.querySelector("figcaption"), { textContent: words, className: position ? "" : "warn" });
  view.timeS = time_s;
}

// An old image is dimmed and dated, so that it cannot pass for a live one.
export function showAges(nowS) {
  for (const { figure, timeS } of views.values()) {
    if (timeS === undefined) continue;
    const ageS = nowS - timeS;
    figure.querySelector(".age").textContent = ageS > OLD_S ? `Image ${ageS.toFixed(ageS < 10 ? 1 : 0)} s old` : "";
  }
}
