// Changes the page only where it differs, since each change costs a layout and a repaint.
// Text from the daemon only ever becomes textContent.

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setAttribute(element, name, value) {
  if (element.getAttribute(name) !== value) element.setAttribute(name, value);
}

// Whether `value` differs from the last one that was given for this element.
export function changed(element, value) {
  const before = element.shown;
  element.shown = JSON.stringify(value);
  return element.shown !== before;
}
