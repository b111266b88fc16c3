// Shows a decision until it expires, and never longer.

const TITLES = { open: "GATE OPEN", held: "BEAM HELD", fault: "BEAM HELD" };
const gate = document.getElementById("gate");
const [silence, decision] = gate.children;
let timer, fade;

function write(layer, title, words) {
  layer.firstElementChild.textContent = title;
  layer.lastElementChild.textContent = words;
}

export function showSilence(words) {
  clearTimeout(timer);
  fade?.cancel();
  gate.dataset.state = "silent";
  silence.ariaHidden = null;
  write(silence, "NO DECISIONS", `${words} Treat the beam as held.`);
  write(decision, "", "");
}

// `deadlineMs` is on the clock of performance.now().
export function showBanner({ state, words }, deadlineMs) {
  const leftMs = deadlineMs - performance.now();
  if (state === "silent") return showSilence(words);
  // A hidden page is not repainted, and would come back with an old decision on it.
  showSilence("The last decision has expired.");
  if (!(leftMs > 0) || document.hidden) return;
  gate.dataset.state = state;
  silence.ariaHidden = "true";
  write(decision, TITLES[state], words);
  timer = setTimeout(showSilence, leftMs, "The last decision has expired.");
  // The browser's compositor runs this by itself, so the decision goes even if this script hangs.
  fade = decision.animate({ opacity: [1, 0] }, { duration: leftMs, easing: "step-end", fill: "forwards" });
  fade.startTime = deadlineMs - leftMs;
}

document.addEventListener("visibilitychange", () => showSilence("Waiting for the next decision."));
