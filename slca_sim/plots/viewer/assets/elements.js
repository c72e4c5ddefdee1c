// The document and the numbers in it. A page's scripts are joined into one module, so they share their names.
// Text enters the document only as text, never as markup.

const byId = (id) => document.getElementById(id);
const page = JSON.parse(byId("data").textContent);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function setText(id, text) {
  byId(id).textContent = text;
}

function setShown(id, isShown) {
  byId(id).hidden = !isShown;
}

/** Each option's value is its index. */
function setOptions(id, names, chosen) {
  byId(id).replaceChildren(...names.map((name, index) => new Option(name, index)));
  byId(id).selectedIndex = chosen;
}

function number(value, digits = 3) {
  if (value === undefined || Number.isNaN(value)) return "–";
  if (!Number.isFinite(value)) return value > 0 ? "∞" : "−∞";
  const rounded = Number(value.toPrecision(digits));
  const isPlain = rounded === 0 || (Math.abs(rounded) >= 1e-3 && Math.abs(rounded) < 1e6);
  return isPlain ? String(rounded) : rounded.toExponential();
}

const percent = (share) => `${(100 * share).toFixed(1)}%`;
const range = (count) => Array.from({ length: count }, (_, index) => index);

/** The largest magnitude among the finite values. */
function peak(values) {
  let largest = 0;
  for (const value of values) {
    if (Number.isFinite(value)) largest = Math.max(largest, Math.abs(value));
  }
  return largest;
}

function setBusy(isBusy) {
  document.body.setAttribute("aria-busy", isBusy);
}

/** Run `open`, and say on the page if it fails. */
async function start(open) {
  try {
    await open();
    setShown("loading", false);
  } catch (error) {
    setText("loading", `This page could not be drawn: ${error}`);
    throw error;
  } finally {
    setBusy(false);
  }
}
