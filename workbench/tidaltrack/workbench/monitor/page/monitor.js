// Asks the monitor for news, again and again, and shows it. Text from the daemon only ever becomes textContent.

import { drawCharts } from "./charts.js";
import { showBanner, showSilence } from "./gate.js";
import { setViews, showAges, showPicture } from "./views.js";

const REDRAW_MS = 100;
const NO_COUCH = { moves: [], note: "Not known without decisions.", warn: false };
const byId = (id) => document.getElementById(id);
let serial = 0, session, setup, samples = [], spanS = 0, clockOffsetS = 0, liveUntilMs = -Infinity;

function element(tag, children, className = "") {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Replaces a list only when it changes, so that text can be selected.
function fill(id, items, make) {
  const list = byId(id), key = JSON.stringify(items);
  if (list.shown !== key) list.replaceChildren(...items.map(make));
  list.shown = key;
}

function entry({ label, value, note, warn }) {
  const figure = element("dd", note ? [value, element("small", [note])] : [value]);
  figure.title = note ? `${value}, ${note}` : value;
  return element("div", [element("dt", [label]), figure], warn ? "warn" : "");
}

function faultLine({ words, first_s, last_s }) {
  const began = new Date(1000 * first_s), lastedS = last_s - first_s;
  const today = began.toDateString() === new Date().toDateString();
  const when = began.toLocaleTimeString("en-GB", today ? {} : { day: "numeric", month: "short" });
  const lasted = lastedS < 120 ? `${lastedS.toFixed(1)} s` : `${Math.round(lastedS / 60)} min`;
  return element("li", [element("time", [lastedS < 0.1 ? when : `${when}, ${lasted}`]), element("span", [words])]);
}

function identityEntries({ identity, bundle }) {
  if (!identity) return [{ label: "Patient", value: "–" }];
  const entries = { Patient: identity.patient_id, Plan: identity.plan || "–", Target: identity.target };
  if (setup) {
    const { window_mm: mm, lead_s, delays_s } = setup;
    entries.Window = Array.isArray(mm) ? `Box, ${mm.map((each) => `±${each}`).join(" ")} mm` : `Sphere, radius ${mm} mm`;
    const ms = (seconds) => Math.round(1000 * seconds);
    if (delays_s.every((each) => each === lead_s)) entries.Lead = `${ms(lead_s)} ms`;
    else entries["Beam on / off"] = `${delays_s.map(ms).join(" / ")} ms`;
  }
  return Object.entries({ ...entries, Bundle: bundle }).map(([label, value]) => ({ label, value }));
}

function showStatus({ readouts, problem }) {
  fill("readouts", readouts, entry);
  const words = problem && `The daemon reports: ${problem}`;
  Object.assign(byId("problem"), { textContent: words, title: words });
}

function showCouch({ moves, note, warn }) {
  fill("moves", moves, (move) => element("li", [move.replace(" mm ", " mm\n")]));
  byId("couch-note").textContent = note;
  byId("couch").classList.toggle("notable", warn);
}

function show(news, askedMs) {
  if (news.session !== session) {
    [session, setup, samples] = [news.session, undefined, []];
    setViews({});
    fill("faults", [], faultLine); // they may be another patient's; the next status brings the right ones
    byId("log").firstElementChild.textContent = `Faults for ${session ? "this" : "the last"} patient`;
    showStatus({ readouts: [], problem: "" });
    redraw();
  }
  [serial, spanS] = [news.serial, news.span_s];
  if (news.setup && !setup) {
    setup = news.setup;
    setViews(setup.views);
  }
  fill("identity", identityEntries(news), entry);
  if (news.readouts) showStatus(news);
  if (news.faults) fill("faults", news.faults, faultLine);
  showCouch(news.banner.state === "silent" ? NO_COUCH : news.couch);
  for (const [name, picture] of Object.entries(news.pictures ?? {})) showPicture(name, picture);
  if (Object.keys(news.pictures ?? {}).length) showAges(news.now_s);
  samples = [...samples.filter((each) => Math.abs(news.now_s - each.time_s) < spanS + 1), ...news.samples];

  // The answer was true at some moment after this one, so no delay on its way can make a decision last longer.
  const answeredMs = askedMs + news.waited_ms;
  clockOffsetS = news.now_s - answeredMs / 1000;
  if (news.banner.state !== "silent") liveUntilMs = answeredMs + news.patience_ms;
  showBanner(news.banner, answeredMs + news.banner.good_for_ms, news.patience_ms);
}

function redraw() {
  const nowS = performance.now() / 1000 + clockOffsetS;
  const stale = performance.now() > liveUntilMs;
  document.body.classList.toggle("stale", stale);
  if (stale) showCouch(NO_COUCH);
  showAges(nowS);
  if (!document.hidden) drawCharts(setup, samples, nowS, spanS);
}

setInterval(redraw, REDRAW_MS);
for (;;) {
  const askedMs = performance.now();
  try {
    const response = await fetch(`news?after=${serial}`, { signal: AbortSignal.timeout(2000) });
    if (response.ok) {
      show(await response.json(), askedMs);
      continue;
    }
    showSilence("The monitor was restarted: open the new address that it printed.");
  } catch (error) {
    console.warn(error);
    showSilence("This page cannot reach `tidaltrack monitor`.");
  }
  await new Promise((resolve) => setTimeout(resolve, 500));
}
