// Shows an open gate until its decision expires, and never longer.
//
// Three layers lie on one another. On top is the open gate. Under it stands a hold, or the word that an open gate is
// not confirmed, which waits for a late decision so that a busy machine does not make the banner flicker. At the bottom
// is the silence. The browser's compositor takes each of the first two away by itself, even if this script hangs.

const LATE = "No fresh decision has reached this screen. The beam may be on or off.";
const gate = document.getElementById("gate");
const [silence, standing, decision] = gate.children;
const fades = new Map();
let timer, openUntilMs = Infinity, lateUntilMs = -Infinity;

function write(layer, title, words) {
  layer.firstElementChild.textContent = title;
  Object.assign(layer.lastElementChild, { textContent: words, title: words });
}

function clear(layer) {
  fades.get(layer)?.cancel();
  write(layer, "", "");
}

function showUntil(layer, untilMs, title, words) {
  const nowMs = performance.now();
  clear(layer);
  write(layer, title, words);
  const duration = Math.max(0, untilMs - nowMs);
  const fade = layer.animate({ opacity: [1, 0] }, { duration, easing: "step-end", fill: "forwards" });
  fades.set(layer, Object.assign(fade, { startTime: nowMs }));
}

function setState(state) {
  clearTimeout(timer);
  gate.dataset.state = state;
  silence.ariaHidden = state === "silent" ? null : "true";
  standing.ariaHidden = state === "open" ? "true" : null;
}

export function showSilence(words) {
  [standing, decision].forEach(clear);
  write(silence, "NO DECISIONS", `${words} Treat the beam as held.`);
  setState("silent");
}

// `expiresMs` is on the clock of performance.now().
export function showBanner(banner, expiresMs, patienceMs) {
  const { state, words, dry_run: dryRun } = banner, nowMs = performance.now(), standsMs = expiresMs + patienceMs;
  if (state === "silent") return showSilence(words);
  // A hidden page is not repainted, and would come back with an old decision on it.
  if (!(standsMs > nowMs) || document.hidden) return showSilence("The last decision has expired.");
  // Once an open gate has lapsed on the screen, it returns only after a hold, or a while of timely decisions.
  if (state !== "open") lateUntilMs = -Infinity;
  else if (!(Math.min(expiresMs, openUntilMs) > nowMs)) lateUntilMs = nowMs + patienceMs;
  openUntilMs = state === "open" ? expiresMs : Infinity;
  const shown = state === "open" && lateUntilMs > nowMs ? "late" : state;

  write(silence, "NO DECISIONS", "The last decision has expired. Treat the beam as held.");
  if (state !== "open") showUntil(standing, standsMs, dryRun ? `${dryRun}: WOULD HOLD` : "BEAM HELD", words);
  else if (dryRun) showUntil(standing, standsMs, `${dryRun}: LATE`, "No fresh decision has reached this screen.");
  else showUntil(standing, standsMs, "NOT CONFIRMED", LATE);
  if (shown === "open") showUntil(decision, expiresMs, dryRun ? `${dryRun}: WOULD OPEN` : "GATE OPEN", words);
  else clear(decision);
  gate.classList.toggle("dry-run", Boolean(dryRun));
  setState(shown);
  // The compositor has taken the layer away by then. This takes its words away too.
  timer = setTimeout(showBanner, Math.ceil((shown === "open" ? expiresMs : standsMs) - nowMs), banner, expiresMs, patienceMs);
}

document.addEventListener("visibilitychange", () => showSilence("Waiting for the next decision."));
