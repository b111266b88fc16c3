// Shows a permit until its decision expires, and never longer.
//
// Three layers lie on one another. On top is the permit. Under it is a hold, or NOT CONFIRMED, which stays a second
// longer so that a busy machine does not make the banner flicker. At the bottom is NO DECISIONS. The browser's
// compositor takes each of the first two away by itself, even if this script hangs.

import { setAttribute, setText } from "./dom.js";

const LATE = "No fresh decision has reached this screen.";
const RENEW_MS = 200; // the middle layer's time is extended no more often than this
const gate = document.getElementById("gate");
const [silence, standing, decision] = gate.children;
const fades = new Map();
let timer, openUntilMs = Infinity, lateUntilMs = -Infinity;

function write(layer, title, words) {
  setText(layer.firstElementChild, title);
  setText(layer.lastElementChild, words);
}

function clear(layer) {
  fades.get(layer)?.fade.cancel();
  fades.delete(layer);
  write(layer, "", "");
}

function showUntil(layer, untilMs, title, words, renewMs = 0) {
  write(layer, title, words);
  const last = fades.get(layer), nowMs = performance.now();
  if (untilMs >= last?.untilMs && untilMs - last.untilMs <= renewMs) return;
  last?.fade.cancel();
  const duration = Math.max(0, untilMs - nowMs);
  const fade = layer.animate({ opacity: [1, 0] }, { duration, easing: "step-end" });
  fades.set(layer, { fade: Object.assign(fade, { startTime: nowMs }), untilMs });
}

function setState(state) {
  clearTimeout(timer);
  setAttribute(gate, "data-state", state);
  setAttribute(silence, "aria-hidden", String(state !== "silent"));
  setAttribute(standing, "aria-hidden", String(state === "open"));
}

export const isSilent = () => gate.dataset.state === "silent";

export function showSilence(words) {
  [standing, decision].forEach(clear);
  write(silence, "NO DECISIONS", `${words} Treat the beam as held.`);
  setState("silent");
}

// `expiresMs` is on the clock of performance.now().
export function showBanner(banner, expiresMs, silenceMs) {
  const { state, title, words, dry_run: dryRun } = banner, nowMs = performance.now(), standsMs = expiresMs + silenceMs;
  if (state === "silent") return showSilence(words);
  // A hidden page is not repainted, and would come back with an old decision on it.
  if (!(standsMs > nowMs) || document.hidden) return showSilence("The last decision has expired.");
  // Once a permit has lapsed on the screen, it returns only after a hold, or a while of timely decisions.
  if (state !== "open") lateUntilMs = -Infinity;
  else if (!(Math.min(expiresMs, openUntilMs) > nowMs)) lateUntilMs = nowMs + silenceMs;
  openUntilMs = state === "open" ? expiresMs : Infinity;
  const shown = state === "open" && lateUntilMs > nowMs ? "late" : state;

  write(silence, "NO DECISIONS", "The last decision has expired. Treat the beam as held.");
  const late = dryRun ? [`${dryRun}: LATE`, LATE] : ["NOT CONFIRMED", `${LATE} The beam may be on or off.`];
  showUntil(standing, standsMs, ...(state === "open" ? late : [title, words]), RENEW_MS);
  if (shown === "open") showUntil(decision, expiresMs, title, words);
  else clear(decision);
  gate.classList.toggle("dry-run", Boolean(dryRun));
  setState(shown);
  // The compositor has taken the layer away by then. This takes its words away too.
  timer = setTimeout(showBanner, Math.ceil((shown === "open" ? expiresMs : standsMs) - nowMs), banner, expiresMs, silenceMs);
}

document.addEventListener("visibilitychange", () => showSilence("Waiting for the next decision."));
