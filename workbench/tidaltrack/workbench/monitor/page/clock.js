// Relates the monitor's monotonic clock to this page's, erring so that a decision seems older and never younger.

const TRUSTED_MS = 2500; // without an answer for this long, the two clocks are no longer related
const DRIFT = 1e-3; // more than two machines' clocks differ in rate
let offsetMs = -Infinity, checkedMs = -Infinity;

// The monitor's clock read `monitorMs` at some moment between `askedMs` and now.
export function synchronise(monitorMs, askedMs) {
  const nowMs = performance.now(), earlierMs = offsetMs - DRIFT * (nowMs - checkedMs);
  offsetMs = Math.max(askedMs - monitorMs, earlierMs <= nowMs - monitorMs ? earlierMs : -Infinity);
  checkedMs = nowMs;
}

// The earliest time of performance.now() that this can be; -Infinity if that is not known.
export function pageMs(monitorMs) {
  const nowMs = performance.now();
  return nowMs - checkedMs < TRUSTED_MS ? Math.min(monitorMs + offsetMs, nowMs) : -Infinity;
}
