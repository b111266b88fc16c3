// The banner comes as a stream of events. All else is asked for a few times a second.

import { drawCharts } from "./charts.js";
import { pageMs, synchronise } from "./clock.js";
import { changed, setText } from "./dom.js";
import { isSilent, showBanner, showSilence } from "./gate.js";
import { setViews, showAges, showPicture } from "./views.js";

const UPDATE_MS = 250;
const NO_COUCH = { moves: [], note: "Not known without decisions.", warn: false };
const byId = (id) => document.getElementById(id);
let serial = 0, session, setup, latest, samples = [], clockOffsetS = 0, reachable = false;

function element(tag, children, className = "") {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function fill(id, items, make) {
  if (changed(byId(id), items)) byId(id).replaceChildren(...items.map(make));
}

function entry({ label, value, note, warn }) {
  const figure = element("dd", note ? [value, element("small", [note])] : [value]);
  return element("div", [element("dt", [label]), figure], warn ? "warn" : "");
}

function faultLine({ words, first_s, lasted_s, times }) {
  const began = new Date(1000 * first_s), today = began.toDateString() === new Date().toDateString();
  const when = began.toLocaleTimeString("en-GB", today ? {} : { day: "numeric", month: "short" });
  const lasted = lasted_s < 120 ? `${lasted_s.toFixed(1)} s` : `${Math.round(lasted_s / 60)} min`;
  const what = times > 1 ? `${words}, ${times} times` : words;
  return element("li", [element("time", [lasted_s < 0.1 ? when : `${when}, ${lasted}`]), element("span", [what])]);
}

function showIdentity(identity) {
  const entries = identity ? { Patient: identity.patient_id, Plan: identity.plan, Target: identity.target } : { Patient: "" };
  fill("identity", Object.entries(entries).map(([label, value]) => ({ label, value: value || "–" })), entry);
}

function showStatus({ readouts, problem }) {
  fill("readouts", readouts, entry);
  setText(byId("problem"), problem && `The daemon reports: ${problem}`);
}

function showCouch({ moves, note, warn }) {
  fill("moves", moves, (move) => element("li", [move.replace(" mm ", " mm\n")]));
  setText(byId("couch-note"), note);
  byId("couch").classList.toggle("notable", warn);
}

function show(update) {
  if (update.session !== session) {
    [session, setup, samples] = [update.session, undefined, []];
    setViews({});
    setText(byId("log").firstElementChild, `Faults in ${session ? "this" : "the last"} session`);
    showStatus({ readouts: [], problem: "" });
  }
  if (update.setup && !setup) setViews((setup = update.setup).views);
  [serial, latest, clockOffsetS] = [update.serial, update, update.now_s - pageMs(update.clock_ms) / 1000];
  showIdentity(update.identity);
  setText(byId("setup"), setup?.words ?? "");
  if (update.readouts) showStatus(update);
  fill("faults", update.faults, faultLine);
  for (const [name, picture] of Object.entries(update.pictures ?? {})) showPicture(name, picture);
  samples = [...samples.filter((each) => Math.abs(update.now_s - each.time_s) < update.span_s + 1), ...update.samples];
}

function redraw() {
  const nowS = performance.now() / 1000 + clockOffsetS;
  document.body.classList.toggle("stale", isSilent());
  showCouch(isSilent() ? NO_COUCH : latest.couch);
  showAges(nowS);
  if (latest && !document.hidden) drawCharts(setup, samples, latest, nowS);
}

new EventSource("banners").onmessage = ({ data }) => {
  const { banner, session: whose, clock_ms, silence_ms } = JSON.parse(data);
  // A banner is never shown under another session's patient.
  if (reachable && whose === session) showBanner(banner, pageMs(clock_ms) + banner.good_for_ms, silence_ms);
};

for (;;) {
  const askedMs = performance.now(), overdue = setInterval(redraw, UPDATE_MS);
  try {
    const response = await fetch(`update?after=${serial}`, { signal: AbortSignal.timeout(2000) });
    if ((reachable = response.ok)) {
      const update = await response.json();
      synchronise(update.clock_ms, askedMs);
      show(update);
    } else showSilence("The monitor was restarted: open the new address that it printed.");
  } catch (error) {
    console.warn(error);
    reachable = false;
    showSilence("This page cannot reach `tidaltrack monitor`.");
  }
  clearInterval(overdue);
  redraw();
  await new Promise((resolve) => setTimeout(resolve, askedMs + UPDATE_MS - performance.now()));
}
